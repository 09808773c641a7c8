import json

import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.data.sources import catalogue
from sanain_fast.data.sources.distortions import shifted
from sanain_fast.papers.shift_study import _Study
from sanain_fast.papers.shift_tables import markdown
from sanain_fast.runs import run_folder
from sanain_fast.runs.settings import Settings
from sanain_fast.training import augment
from tests.cli.runs import QUICK, checkpoint, fails, succeeds, without_report, write_npz
from tests.papers.paper_files import some_digits, write_mnist


def test_shifts_move_whole_pixels_and_bring_in_zeros():
    x = torch.rand(2, 3, 4, 5)
    expected = torch.zeros_like(x)
    expected[0, :, 1:, :-2] = x[0, :, :-1, 2:]
    assert shifted(x, torch.tensor([[1, -2], [0, 9]])).equal(expected)


def test_the_improvement_is_the_papers():
    table = markdown({"Net-1": {"alone": [1.98, 42.55, 1], "fused": [1.66, 25.59, 0]}})
    assert "| fused | 1.66 (+19%) | 25.59 (+66%) | 0.00 |" in table


@pytest.mark.full
def test_the_recipe_pads_its_digits_and_those_it_is_later_given(tmp_path):
    data, run = write_mnist(tmp_path / "mnist", 300), tmp_path / "run"
    flags = ("--recipe", "spectrum", "--fusion", "concat", "--epochs", 60, "--device", "cpu")
    assert "batches of 270, rmsprop at 0.001" in succeeds(
        "train", *flags, "--data", data, "--out", run
    )
    error = json.loads((run / "metrics.json").read_text())["test_error"]
    assert error < 50
    assert json.loads(succeeds("eval", run, "--data", f"mnist:{data}/."))["test_error"] == error

    digit = some_digits(1, seed=1)[0][0]  # the first of the test split
    x = sf.load(run).preprocess(digit)
    assert_close(x[0], torch.from_numpy(np.pad(digit, 5)) / 255)
    assert run_folder.read_config(run).split("test")[0].batch([0])[0][0].equal(x)


@without_report()
def test_micro_batches_take_the_same_steps(tmp_path):
    flags = ("--data", write_npz(tmp_path / "a.npz", 40), "--method", "backbone", *QUICK)
    flags += ("--backbone", "net-k", "--optimizer", "sgd", "--epochs", 2)
    for size in (0, 3):
        succeeds("train", *flags, "--micro-batch", size, "--out", tmp_path / str(size))
    assert_close(checkpoint(tmp_path / "3"), checkpoint(tmp_path / "0"))


@without_report()
def test_augmentation_stays_within_its_reach(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(augment, "shifted", lambda x, offsets: seen.append(offsets) or x)
    flags = ("--data", write_npz(tmp_path / "a.npz", 40), "--backbone", "net-k", *QUICK)
    succeeds("train", *flags, "--max-shift", 2, "--epochs", 2, "--out", tmp_path / "run")
    assert len(torch.cat(seen)) == 2 * 32  # the training samples alone
    assert torch.cat(seen).unique().tolist() == [-2, -1, 0, 1, 2]


@pytest.mark.full
@pytest.mark.parametrize("spectrum", ["log", "mellin"])
@without_report()
def test_sanain_with_a_spectrum_trains_and_exports(tmp_path, spectrum):
    data, run = write_npz(tmp_path / "a.npz", side=10), tmp_path / "run"
    flags = ("--fusion", "add", "--spectrum", spectrum, "--backbone", "net-k", "--epochs", 1)
    succeeds("train", "--data", data, *flags, *QUICK, "--out", run)
    succeeds("export", run)
    model, x = sf.load(run), torch.rand(3, 1, 10, 10)
    assert isinstance(model, sf.SANAIN) and model.backbone.mode == "add"
    assert_close(torch.export.load(run / "model.pt2").module()(x), model(x))
    (logits,) = onnxruntime.InferenceSession(run / "model.onnx").run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(logits), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--backbone net-k --depth 4", "the most is 3"),
        ("--backbone net-k --kernel-size 9", "kernel_size 9 is too large"),
        ("--fusion add --method cnn", "need --method sanain or backbone"),
        ("--spectrum mellin", "needs images, and a --fusion"),
        ("--margin 600", "--margin 600 takes the input over the limit"),
    ],
)
def test_bad_flags(tmp_path, flags, cause):
    data = write_npz(tmp_path / "a.npz")
    assert cause in fails("train", "--data", data, *flags.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_one_command_makes_the_tables_and_the_plot_and_goes_on(tmp_path, monkeypatch):
    data, out = write_mnist(tmp_path / "mnist", 12), tmp_path / "out"
    command = ("shifts", "--data", data, "--out", out, "--epochs", 1, "--device", "cpu")
    assert "the most is 4" in fails(*command, "--max-pool", "--depths", 5)
    assert not out.exists()

    succeeds(*command, "--no-sanain", "--depths", 1, 2, "--kernel-sizes")
    first = json.loads((out / "results.json").read_text())
    printed = succeeds(*command, "--depths", 1, 2, "--kernel-sizes", 3, 37)
    results = json.loads((out / "results.json").read_text())
    assert len(first) == 13 and len(results) == 16 and results[:13] == first
    table = (out / "tables.md").read_text()
    assert table in printed and len(table.splitlines()) == 2 + 14
    assert all(title in table for title in ("Net-1, 3×3", "Net-8, 3×3", "Net-1, 15×15", "SANAIN"))
    assert (out / "sweeps.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_a_shift_hurts_net_k_unless_it_trained_on_shifts(tmp_path):
    data = catalogue.canonical(str(write_mnist(tmp_path / "mnist", 1200)))
    options = {"data": data, "margin": 5, "method": "backbone", "backbone": "net-k", "epochs": 8}
    study = _Study(Settings(**options), tmp_path, torch.device("cpu"))
    plain, augmented = (study.errors("", Settings(**options, max_shift=each)) for each in (0, 3))
    assert plain[0] < 25 and plain[3] > 60
    assert augmented[3] < plain[3] - 15
