"""The flags that steer a run's fit."""

import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sanain_fast as sf
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import Settings
from sanain_fast.training.loop import Trainer
from tests.cli.runs import (
    QUICK,
    TWO_CLASSES,
    checkpoint,
    fails,
    succeeds,
    write_folder,
    write_npz,
)


def history(folder):
    return list(csv.DictReader((folder / "history.csv").open()))


def test_label_smoothing_is_torchs():
    settings = Settings(backbone="compact64", width=0.1, label_smoothing=0.2)
    method, target = BackboneAlone(settings, (1, 8, 8), TWO_CLASSES, 4), torch.tensor([0, 1, 1])
    loss, logits = method(torch.randn(3, 1, 8, 8), target)
    torch.testing.assert_close(loss, F.cross_entropy(logits, target, label_smoothing=0.2))


def test_the_default_model_ignores_quarter_turns_and_mirrors_if_asked(tmp_path):
    data, run = write_folder(tmp_path / "data"), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, "--mirrors", *QUICK)
    model, x = sf.load(run), torch.randn(3, 1, 8, 8)
    for moved in (x.rot90(1, (2, 3)), x.flip(2)):
        torch.testing.assert_close(model(moved), model(x), atol=1e-4, rtol=1e-4)
    header, row = succeeds("predict", run, data / "spot" / "00.png", "--pose").splitlines()
    assert header.endswith(",pose") and float(row.split(",")[-1].removesuffix("°")) % 45 == 0


def test_a_model_without_a_pose_says_so(tmp_path):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, "--backbone", "net-k", *QUICK)
    assert "--pose needs" in fails("predict", run, data, "--pose")


def test_patience_stops_a_run_for_good(tmp_path, monkeypatch):
    flat = {"error": 1, "loss": 1, "balanced_error": 1}
    monkeypatch.setattr(type(TWO_CLASSES), "scores", lambda *args: flat)
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    for _ in range(2):
        flags = "--epochs", 9, "--patience", 2, "--width", 0.1, "--resume"
        assert "stopping early" in succeeds("train", "--data", data, "--out", run, *flags, *QUICK)
        assert len(history(run)) == 3


def test_averaging_keeps_the_mean_and_trains_on_from_the_last_step(tmp_path, monkeypatch):
    seen, add = [], Trainer._add_to_means

    def spy(self, count):
        seen.append(self.method.model.raw_theta.item())
        add(self, count)

    monkeypatch.setattr(Trainer, "_add_to_means", spy)
    data, run = write_npz(tmp_path / "data.npz", 40), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, "--average", *QUICK)
    assert len(set(seen)) == 4
    assert sf.load(run).raw_theta.item() == pytest.approx(np.mean(seen))
    assert checkpoint(run)["last/model.raw_theta"].item() == seen[-1]
