"""No command replaces a file unasked, or before it has a result."""

import csv
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock

import sanain_fast as sf
from sanain_fast.runs import exporting, run_folder
from sanain_fast.runs.methods import Sanain
from sanain_fast.training.planning import new_run
from tests.cli.runs import FIXTURES, QUICK, call, contents, fails, succeeds, write_folder, write_npz
from tests.papers.paper_files import write_mnist

SPOTS = FIXTURES / "spots.npz"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "format2", tmp_path / "run")


@pytest.fixture
def train(tmp_path, no_reports):
    data = write_npz(tmp_path / "d.npz")
    return ("train", "--data", data, "--epochs", 1, "--width", 0.25, *QUICK, "--out")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("table.csv", ("predict", "run", SPOTS, "--out", "table.csv")),
        ("x.npy", ("predict", "run", SPOTS, "--embeddings", "x.npy")),
        ("model.pt2", ("export", "run", "--format", "torch", "--out", ".")),
        ("run/model.pt2", ("export", "run", "--format", "torch")),
        ("run/invariance.png", ("invariance", "run", "--data", SPOTS, "--samples", 1)),
    ],
)
def test_a_file_is_replaced_only_when_asked(run, tmp_path, monkeypatch, name, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exporting, "trace", lambda *_: None)  # for speed
    monkeypatch.setattr(exporting, "as_torch", lambda *_: b"a program")
    (mine := tmp_path / name).write_bytes(b"mine")
    with monkeypatch.context() as patch:
        patch.delattr(run_folder, "load")  # so the refusal comes before any work
        assert f"{name} exists; give --overwrite" in fails(*command)
    assert mine.read_bytes() == b"mine"
    succeeds(*command, "--overwrite")
    assert mine.read_bytes() != b"mine"


def test_export_refreshes_its_own_file_until_that_is_edited(run, monkeypatch):
    programs = iter([b"first", b"second"])
    monkeypatch.setattr(exporting, "trace", lambda *_: None)
    monkeypatch.setattr(exporting, "as_torch", lambda *_: next(programs))
    for _ in range(2):
        succeeds("export", run, "--format", "torch")
    assert (run / "model.pt2").read_bytes() == b"second"
    (run / "model.pt2").write_bytes(b"quantised")
    assert "exists" in fails("export", run, "--format", "torch")


def test_without_a_result_nothing_is_written(run, tmp_path):
    (table := tmp_path / "table.csv").write_text("mine")
    flags = "--out", table, "--embeddings", tmp_path / "x.npy", "--overwrite"
    assert "No such file" in fails("predict", run, tmp_path / "mistyped", *flags)
    assert table.read_text() == "mine" and not (tmp_path / "x.npy").exists()


def test_predictions_never_replace_an_input_or_the_runs_labels(train, tmp_path):
    files = sorted(write_folder(tmp_path / "images").rglob("*.png"))
    rows = [("path", "label"), *((file, file.parent.name) for file in files)]
    for name in ("labels.csv", "new.csv"):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    before = (tmp_path / "labels.csv").read_bytes()
    succeeds(*train, tmp_path / "run", "--data", tmp_path / "labels.csv")
    predict = "predict", tmp_path / "run", tmp_path / "new.csv", "--overwrite", "--out"
    assert "the run's own labels" in fails(*predict, tmp_path / "labels.csv")
    assert "one of the inputs" in fails(*predict, tmp_path / "new.csv")
    assert (tmp_path / "labels.csv").read_bytes() == (tmp_path / "new.csv").read_bytes() == before


def test_shifts_spares_a_table_that_it_did_not_write(tmp_path):
    (tmp_path / "tables.md").write_text("mine")
    data = write_mnist(tmp_path / "mnist", 12)
    assert "tables.md exists" in fails("shifts", "--data", data, "--out", tmp_path)
    assert (tmp_path / "tables.md").read_text() == "mine"
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize("name", ["config.json", "report.html", "folds/1/metrics.json"])
@pytest.mark.parametrize("flags", [(), ("--resume",)])
def test_train_spares_other_files_with_the_names_of_a_runs(train, tmp_path, name, flags):
    (mine := tmp_path / "project" / name).parent.mkdir(parents=True)
    mine.write_text("{}")
    assert f"holds no run, but has {name}" in fails(*train, tmp_path / "project", *flags)
    assert [path for path in (tmp_path / "project").rglob("*") if path.is_file()] == [mine]


def test_train_never_replaces_its_own_table(train, tmp_path):
    (table := tmp_path / "history.csv").write_text("path,label\n")
    assert "would replace --data" in fails(*train, tmp_path, "--data", table, "--overwrite")


@pytest.mark.parametrize("flags", [(), ("--resume",), ("--overwrite",)])
def test_a_run_that_ends_while_another_reads_its_data_is_kept(train, tmp_path, monkeypatch, flags):
    folder, new = tmp_path / "run", new_run.planned

    def overtaken(*arguments):
        shutil.copytree(FIXTURES / "format2", folder)
        return new(*arguments)

    monkeypatch.setattr(new_run, "planned", overtaken)
    assert "another process wrote a run here" in fails(*train, folder, *flags)
    assert contents(folder) == contents(FIXTURES / "format2")


def test_a_run_is_not_read_before_it_is_locked(run, monkeypatch):
    monkeypatch.delattr(run_folder, "read_config")
    with FileLock(run / ".lock"):
        assert "another process is training" in fails("train", "--resume", "--out", run)


@pytest.mark.parametrize("flags", [(), ("--folds", 2)])
def test_a_run_stays_until_its_replacement_has_an_epoch(train, run, monkeypatch, flags):
    forward = Sanain.forward
    monkeypatch.setattr(Sanain, "forward", lambda *args: [y * torch.nan for y in forward(*args)])
    status, _, err = call(*train, run, "--overwrite", *flags)
    assert status == 1 and "loss became nan" in err
    assert contents(run) == contents(FIXTURES / "format2")


@pytest.mark.parametrize(
    "names", [["config.json"], ["model.safetensors"], ["config.json", "model.safetensors"]]
)
@pytest.mark.parametrize("shared_run", [False, True])
def test_save_replaces_nothing_but_a_save(tmp_path, names, shared_run):
    for name in names:
        content = (FIXTURES / "format2" / name).read_bytes() if shared_run else np.ones(9).tobytes()
        (tmp_path / name).write_bytes(content)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="save into another folder"):
        sf.save(sf.models.create("small", width=0.2), tmp_path)
    assert contents(tmp_path) == before
