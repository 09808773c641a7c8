"""A task is one class and one line in the table: the commands need nothing else."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sanain_fast as sf
from sanain_fast.tasks import TASKS
from sanain_fast.tasks.sections import Section, Table
from sanain_fast.tasks.task import Measure, Task
from tests.cli.runs import QUICK, fails, succeeds, write_npz


class Count(Task):
    """Takes the label for a number, which one output estimates. Its measure rises."""

    measure = Measure("closeness", rises=True)
    output_name = "value"
    outputs = 1
    columns = ("value",)

    def describe(self):
        return "one number"

    def strata(self, labels):
        return labels

    def adopt(self, labels, names):
        return labels

    def loss(self, outputs, target):
        return F.mse_loss(outputs[:, 0], target.float())

    def batch_score(self, outputs, target):
        return -self.keep(outputs, target).mean()

    def keep(self, outputs, target):
        return (outputs[:, 0] - target).abs()

    def scores(self, kept, labels):
        return {"closeness": -kept.mean().item(), "loss": kept.square().mean().item()}

    def rows(self, outputs, text):
        return ([f"{value:.4f}"] for value in outputs[:, 0].tolist())

    def sections(self, kept, split):
        return [Section("<Misses>", "<all>", [Table([("samples", len(kept))])])]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "count", f"{__name__}:Count")
    data = write_npz(tmp_path / "d.npz", 40)
    return ("train", "--task", "count", "--data", data, "--out", tmp_path / "run", *QUICK)


def test_it_goes_through_the_commands(train, tmp_path):
    run = tmp_path / "run"
    flags = "--epochs", 16, "--backbone", "net-k", "--learning-rate", 0.005
    out = succeeds(*train, *flags, "--seed", 2)  # with 0, the first epoch is the best by luck
    assert "one number" in out and "val closeness" in out and "error" not in out
    history = np.genfromtxt(run / "history.csv", delimiter=",", names=True)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["val_closeness"] == history["val_closeness"].max() > history["val_closeness"][0]
    assert metrics["test_closeness"] > -0.2
    found = json.loads(succeeds("eval", run))
    assert found["test_closeness"] == pytest.approx(metrics["test_closeness"])
    page = (run / "report.html").read_text("utf-8")
    assert "<h2>&lt;Misses&gt;</h2><p>&lt;all&gt;</p>" in page
    assert "Closeness under distortion" in page

    header, first, *_ = succeeds("predict", run, tmp_path / "d.npz", "--variance").splitlines()
    model = sf.load(run)
    value = model(model.preprocess(np.load(tmp_path / "d.npz")["x"][0])[None]).item()
    assert header == "path,value,variance"
    assert float(first.split(",")[1]) == pytest.approx(value, abs=1e-4)


def test_a_trial_gets_each_samples_loss_from_what_the_task_keeps():
    task, labels = Count(("0", "1")), np.array([0, 1, 1])
    kept = task.keep(torch.tensor([[0.5], [3.0], [1.0]]), torch.tensor(labels))
    assert task.sample_losses(kept, labels).tolist() == [0.25, 4, 0]


def test_a_method_that_only_classifies_refuses_it(train):
    assert "--method lila cannot learn --task count" in fails(*train, "--method", "lila")


def test_sanain_adds_its_two_terms_to_a_criterion():
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    x, target = torch.rand(5, 1, 4, 4), torch.rand(5, 3)
    model = sf.SANAIN(linear, range_weight=2, variance_weight=3, criterion=torch.nn.L1Loss()).eval()
    out = model(x, target)
    expected = (model(x) - target).abs().mean() - 2 * out.theta + 3 * out.variance
    torch.testing.assert_close(out.loss, expected)
    with pytest.raises(TypeError, match="criterion must be callable"):
        sf.SANAIN(linear, criterion="mse")


def test_a_split_may_have_no_score(train, tmp_path, monkeypatch):
    monkeypatch.setattr(Count, "scores", lambda _, kept, labels: {"loss": kept.mean().item()})
    out = succeeds(*train, "--epochs", 3, "--backbone", "net-k")
    assert "val closeness undefined" in out and "test closeness: undefined" in out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert not {"val_closeness", "test_closeness"} & metrics.keys()
    history = np.genfromtxt(tmp_path / "run/history.csv", delimiter=",", names=True)
    assert metrics["best_epoch"] == history["val_loss"].argmin() + 1
