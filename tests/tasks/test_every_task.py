"""Resuming, --minutes, --folds, --init and several processes work whatever the task."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sanain_fast.runs.checkpoint import State
from tests.cli.runs import call, checkpoint, succeeds, without_report
from tests.tasks.shapes import TINY, blocks
from tests.training.test_devices import two_processes

X, MASKS = map(np.stack, zip(*(blocks(seed, (8, 8)) for seed in range(24)), strict=True))
TARGETS = {
    "regress": (X.mean((1, 2)) + 0.1, "test_mae"),
    "multilabel": (np.stack([MASKS[:, :4].any((1, 2)), MASKS[:, 3:].any((1, 2))], 1), "test_f1"),
    "segment": (MASKS, "test_dice"),
    "objects": (MASKS, "test_f1"),
}


@pytest.fixture(autouse=True)
def no_report():
    with without_report():
        yield


@pytest.fixture(params=TARGETS)
def task(request):
    return request.param


@pytest.fixture
def train(task, tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=TARGETS[task][0])
    named = ("--task", task) if task == "objects" else ()  # its masks have one value
    return ("train", "--data", tmp_path / "d.npz", *named, "--batch-size", 16, *TINY, "--out")


def test_a_resumed_run_ends_as_an_unbroken_one(train, task, tmp_path, monkeypatch):
    assert f"task: {task}" in succeeds(*train, tmp_path / "whole", "--epochs", 2)
    save = State.save

    def interrupted(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(State, "save", interrupted)
        assert call(*train, tmp_path / "broken", "--epochs", 2)[0] == 130
    assert "resuming after epoch 1" in succeeds("train", "--resume", "--out", tmp_path / "broken")
    torch.testing.assert_close(
        *(checkpoint(tmp_path / n) for n in ("whole", "broken")), atol=0, rtol=0
    )


@pytest.mark.full
def test_folds_within_minutes(train, task, tmp_path):
    succeeds(*train, tmp_path / "run", "--folds", 2, "--minutes", 0.01, "--epochs", 1)
    key, metrics = TARGETS[task][1], json.loads((tmp_path / "run/metrics.json").read_text())
    second = json.loads(succeeds("eval", tmp_path / "run/folds/2"))
    assert second["samples"] == 12
    assert metrics["cross_validation"][key]["folds"][1] == pytest.approx(second[key], rel=1e-4)


def test_init_takes_the_weights_for_other_targets(train, task, tmp_path):
    masks = {"segment": MASKS * (1 + np.arange(24) % 2)[:, None, None], "objects": MASKS}
    other, own = masks.get(task, np.arange(24) % 3), ["--task", "segment"] * (task == "objects")
    np.savez(tmp_path / "other.npz", x=X, y=other)
    succeeds(*train, tmp_path / "first", "--epochs", 1, "--data", tmp_path / "other.npz", *own)
    frozen = ("--epochs", 1, "--learning-rate", 0, "--seed", 1)
    succeeds(*train, tmp_path / "second", "--init", tmp_path / "first", *frozen)
    first, second = (
        load_file(tmp_path / name / "model.safetensors") for name in ("first", "second")
    )
    key = max(first, key=lambda key: first[key].numel())
    assert second[
        "backbone.unscaled." + key.removeprefix("backbone.") if task == "regress" else key
    ].equal(first[key])


@pytest.mark.parametrize(
    "task", [pytest.param(t, marks=[] if t == "segment" else pytest.mark.full) for t in TARGETS]
)
def test_two_processes(train, task, tmp_path):
    two_processes(*train, tmp_path / "run", "--epochs", 1)
    key, metrics = TARGETS[task][1], json.loads((tmp_path / "run/metrics.json").read_text())
    found = json.loads(succeeds("eval", tmp_path / "run"))
    assert [found[key], found["test_loss"]] == pytest.approx(
        [metrics[key], metrics["test_loss"]], 1e-4
    )
