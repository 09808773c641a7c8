"""Intervals count groups, and a curve has its interval or is not drawn."""

import json

import numpy as np
import pytest
import torch

from sanain_fast.data.dataset import Split
from sanain_fast.evaluation import figures, robustness
from sanain_fast.evaluation.scores import details
from sanain_fast.tasks import intervals
from sanain_fast.tasks.regress import Regress
from tests.cli.runs import QUICK, TWO_CLASSES, spots, succeeds


@pytest.mark.parametrize("wrong_groups", [0, 1, 4])
def test_copies_within_a_group_add_nothing(wrong_groups):
    groups = np.arange(100) // 25
    found = intervals.of_error(groups < wrong_groups, groups)
    assert found == pytest.approx(intervals.wilson(wrong_groups, 4))


def test_intervals_cover_the_truth_when_uneven_groups_err_together():
    rng, covered = np.random.default_rng(0), []
    groups = np.repeat(np.arange(8), [60, 30, 10, 5, 5, 2, 1, 1])
    for _ in range(400):
        low, high = intervals.of_error((rng.random(8) < 0.3)[groups], groups)
        covered.append(low <= 30 <= high)
    assert np.mean(covered) > 0.93


def auc_interval(scores, labels, groups=None):
    logits = torch.tensor(np.stack([0 * scores, scores], 1))
    split = Split(None, labels, torch.as_tensor, groups=groups)
    return details(TWO_CLASSES, logits, split).get("auc_interval")


@pytest.mark.parametrize(("gap", "true"), [(1, 0.7602), (2.5, 0.9615)])
def test_the_aucs_interval_covers_the_truth_with_few_groups(gap, true):
    rng, groups = np.random.default_rng(0), np.arange(24).repeat(5)
    labels, ends = (groups < 8).astype(int), []
    for _ in range(200):
        scores = gap * labels + 0.8 * rng.normal(size=24)[groups] + 0.6 * rng.normal(size=120)

        def area(marks, scores=scores):
            own, others = (scores[marks & (labels == each)] for each in (1, 0))
            return {"auc": (own[:, None] > others).mean()}

        ends.append(intervals.of_shares(area, groups, labels > 0)["auc"])
    low, high = np.transpose(ends)
    assert np.mean((low <= true) & (true <= high)) > 0.92
    assert np.median(high - low) < 0.45 and low.min() >= 0 and high.max() <= 1


def test_the_aucs_interval_counts_groups_and_is_never_a_point():
    labels = np.arange(16) % 2
    scores = labels + np.random.default_rng(0).normal(size=16)
    repeated = [each.repeat(30) for each in (scores, labels, np.arange(16))]
    low, high = auc_interval(*repeated)
    assert [low, high] == pytest.approx(auc_interval(scores, labels))
    assert np.ptp(auc_interval(*repeated[:2])) < (high - low) / 3
    assert auc_interval(labels * 1.0, labels) == pytest.approx([0.6756, 1], abs=1e-4)
    assert auc_interval(scores, labels, np.arange(16) // 8) is None


def test_the_jackknife_of_a_mean_is_students_interval_over_the_groups():
    values, groups = np.arange(10.0).repeat(7), np.arange(10).repeat(7)
    found = intervals.jackknife(lambda marks: values[marks].mean(), groups, 70)
    assert found == pytest.approx([2.334, 6.666], abs=1e-3)


@pytest.mark.parametrize(
    ("samples", "groups", "affordable", "used"),
    [
        (49, 49, 999, 0),
        (60, 60, 999, 60),
        (500, 500, 99, 0),
        (500, 500, 120, 120),
        (500, 9, 999, 0),
    ],
)
def test_a_curve_needs_enough_samples_and_groups(samples, groups, affordable, used):
    split = Split(None, np.zeros(samples), torch.as_tensor, groups=np.arange(samples) % groups)
    chosen = robustness.chosen(split, affordable)
    assert (0 if chosen is None else len(chosen)) == used


def test_a_regressions_curve_has_the_interval_of_its_errors():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 1, bias=False))
    labels = np.arange(10, dtype=np.float32).repeat(6)[:, None]
    split = Split(torch.zeros(60, 1, 4, 4), labels, torch.as_tensor, groups=labels[:, 0])
    task = Regress(("a",), {"centre": [0], "spread": [1]})
    point = robustness.curves(model, task, split, 32, "zeros")["shear"][0]
    assert point == pytest.approx((4.5, 2.334, 6.666), abs=1e-3)


def test_train_eval_and_the_report_count_the_groups(tmp_path, monkeypatch):
    (x, y), (x_test, y_test) = spots(400), spots(60)
    groups = np.argsort(np.argsort(y_test, kind="stable")) // 5
    y_test[groups < 3] = 1  # so three of the twelve groups are all wrong
    test = {"x_test": x_test, "y_test": y_test, "groups_test": 1000 + groups}
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, groups_train=np.arange(400), **test)
    charts = {}
    monkeypatch.setattr(figures, "chart", lambda title, *a, **k: charts.update({title: k}) or "")
    flags = "--backbone", "net-k", "--method", "backbone", "--epochs", 9, *QUICK, "--batch-size", 40
    out = succeeds("train", "--data", tmp_path / "d.npz", "--out", run := tmp_path / "run", *flags)

    right = pytest.approx(intervals.wilson(3, 12))
    assert json.loads((run / "metrics.json").read_text())["error_interval"] == right
    assert json.loads(succeeds("eval", run))["error_interval"] == right
    unturned = robustness.AMOUNTS["rotation"].index(0)
    assert charts["Error against rotation, %"]["band"][unturned] == right
    line = "25.00%, 95% interval 8.9 to 53.2% from 12 groups"
    assert line in out and line in (run / "report.html").read_text("utf-8")
