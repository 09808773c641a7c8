"""What goes wrong in a command ends in one message that names the cause."""

import shutil
import sys
from dataclasses import fields

import numpy as np
import pytest
import torch

import sanain_fast as sf
from sanain_fast.nn import SANAIN
from sanain_fast.runs import run_folder
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.settings import Settings, flag
from tests.cli.runs import FIXTURES, QUICK, call, fails, succeeds, write_folder, write_npz

SPOTS = FIXTURES / "spots.npz"
NUMBERS = [each.name for each in fields(Settings) if each.metadata["least"] is not None]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "format1", tmp_path / "run")


@pytest.fixture
def train(tmp_path, narrow, no_reports):
    return ("train", "--data", write_npz(tmp_path / "d.npz"), "--out", tmp_path / "new", *QUICK)


def test_exports_last_only_as_long_as_their_model(train, tmp_path, monkeypatch):
    derived = [tmp_path / "new" / name for name in run_folder.DERIVED]

    def export():
        for path in derived:
            path.write_text("of the model so far")

    def resume(epochs):
        out = succeeds(*train, "--resume", "--epochs", epochs)
        assert {path.exists() for path in derived} == {"model.onnx" not in out}
        return derived[0].exists()

    succeeds(*train, "--epochs", 1)
    export()
    assert resume(1)
    assert not resume(2)

    record = State.record  # an export while the run goes on, and then a better model
    monkeypatch.setattr(State, "best_row", property(lambda state: state.history[-1]))
    monkeypatch.setattr(State, "record", lambda *arguments: (export(), record(*arguments)))
    assert not resume(3)


@pytest.mark.parametrize("out", [None, "data", "data/runs/1", "link/run"])
def test_a_run_folder_inside_the_data_is_refused(tmp_path, monkeypatch, out):
    monkeypatch.chdir(data := write_folder(tmp_path / "data"))
    (tmp_path / "link").symlink_to(data)
    before = set(data.rglob("*"))
    assert "inside --data" in fails("train", "--data", ".", *["--out", f"../{out}"] * bool(out))
    assert set(data.rglob("*")) == before


@pytest.mark.parametrize("empty", [torch.empty, np.empty])
def test_running_out_of_memory(train, tmp_path, monkeypatch, empty):
    succeeds(*train, "--epochs", 1)
    monkeypatch.setattr(SANAIN, "forward", lambda *_: empty(2**58))
    message = fails(*train, "--overwrite")
    assert "out of memory; try a lower --batch-size or --micro-batch or --size" in message
    assert fails("predict", tmp_path / "new", SPOTS).endswith(
        "out of memory; try a lower --batch-size\n"
    )


def test_a_defect_is_not_taken_for_lack_of_memory(run, monkeypatch):
    monkeypatch.setattr(SANAIN, "forward", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        call("predict", run, SPOTS)


@pytest.mark.parametrize(
    "name", [name for name in NUMBERS if name not in ("seed", "decay_at", "no_data")]
)
def test_a_huge_number(name):
    assert f"{flag(name)} must be at most" in fails("train", flag(name), 10**39)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--schedule step --decay-every 1 --decay-factor 100", "--decay-factor 100 would"),
        (
            "--recipe paper --backbone net-k --copies 1 --batch-size 32 --learning-rate 1e3 "
            "--epochs 1",
            "range became inf",
        ),
    ],
)
def test_a_number_that_grows_huge(train, flags, cause):
    assert cause in fails(*train, *flags.split())


def test_a_stored_run_may_hold_a_huge_number(run):
    config = run / "config.json"
    config.write_text(config.read_text().replace('"decay_factor": 0.1', '"decay_factor": 1e300'))
    assert run_folder.read_config(run).settings.decay_factor == 1e300


def test_a_model_whose_output_is_nan(run):
    weights = sf.load(run).state_dict()
    weights["backbone.classifier.bias"][0] = torch.nan
    run_folder.write_state(run / run_folder.WEIGHTS, weights)
    status, out, err = call("eval", run, "--data", SPOTS)
    assert (status, out) == (1, "") and "output is NaN" in err
    assert "output is NaN" in fails("invariance", run, "--data", SPOTS, "--samples", 1)
    assert "classifier.bias is NaN" in fails("export", run, "--format", "torch")
    assert not any((run / name).exists() for name in run_folder.DERIVED)


def test_predict_leaves_out_only_the_samples_whose_output_is_nan(run, tmp_path, monkeypatch):
    logits = torch.tensor([[0, 9], [torch.nan, 0], [torch.inf, 0], [9, 0]])
    monkeypatch.setattr(SANAIN, "forward", lambda *_: logits)
    status, out, err = call("predict", run, write_npz(tmp_path / "d.npz", 4))
    assert status == 1
    assert [row.split(":")[-1] for row in out.splitlines()[1:]] == [
        "x[0],1,0.9999",
        "x[3],0,0.9999",
    ]
    assert err.count("\n") == 2 and "x[1]: the model's output is NaN" in err


def test_a_missing_package_is_named_with_its_extra(run, monkeypatch):
    for package, extra, command in (
        ("onnxscript", "onnx", ("export", run)),
        ("tensorboard", "tensorboard", ("train", "--tensorboard")),
    ):
        monkeypatch.setitem(sys.modules, package, None)
        assert f'{package}: pip install "sanain-fast[{extra}]"' in fails(*command)
