import numpy as np
import pytest
import torch

from sanain_fast.evaluation.saliency import saliency
from sanain_fast.runs.calibration import applied
from sanain_fast.tasks import class_scores, intervals
from sanain_fast.tasks.classify import Classify
from tests.cli.runs import QUICK, TWO_CLASSES, spots, succeeds

PRIOR = torch.tensor([0.9, 0.1])


def test_the_figures_of_a_case_worked_by_hand():
    logits = torch.tensor([[0, score] for score in (-2.0, -1, 1, -3, 1, -1.5)])
    labels = np.array([0, 0, 0, 0, 1, 1])
    scores, details = TWO_CLASSES.scores(logits, labels), TWO_CLASSES.details(logits, labels)
    assert (scores["auc"], scores["balanced_error"]) == pytest.approx((5.5 / 8, 37.5))
    assert details["class_precision"] == details["class_recall"] == {"0": 0.75, "1": 0.5}
    pair = class_scores.one_against_rest(logits, torch.tensor(labels))[1]
    assert class_scores.roc(*pair, torch.tensor([0, 0.25, 0.5, 1])) == [0, 0.5, 1, 1]
    assert intervals.wilson(10, 100) == pytest.approx([5.523, 17.437], abs=1e-3)


def test_a_split_of_one_class_has_no_auc():
    scores = Classify(("a", "b", "c")).scores(torch.eye(3)[[0, 0, 1]], np.zeros(3, int))
    assert "auc" not in scores and scores["balanced_error"] == pytest.approx(100 / 3)


def balanced_logits(apart, count=20_000):
    """Return the true logits of two classes that lie so many deviations apart, were they even."""
    target = torch.multinomial(PRIOR, count, True)
    evidence = apart * (torch.randn(count) + apart * target) - apart**2 / 2
    return torch.stack([torch.zeros_like(evidence), evidence], 1), target


def test_calibration_recovers_true_probabilities_from_timid_balanced_logits():
    logits, target = balanced_logits(4.5)
    found = TWO_CLASSES.probabilities(
        applied(class_scores.fit_calibration(logits / 2, target), logits / 2)
    )
    assert (found - (logits + PRIOR.log()).softmax(1)).abs().max() < 0.04
    assert class_scores.fit_calibration(torch.eye(2), torch.arange(2))["scale"] < 10


@pytest.mark.parametrize(("apart", "count"), [(1, 20_000), (2, 20_000), (4.5, 40)])
def test_calibration_changes_no_label_if_that_could_lose_a_rare_class(apart, count):
    fit = class_scores.fit_calibration(*balanced_logits(apart, count))
    logits, target = balanced_logits(apart)
    confidence, labels = TWO_CLASSES.probabilities(applied(fit, logits)).max(1)
    assert labels.equal(logits.argmax(1))
    assert abs(confidence.mean() - (labels == target).float().mean()) < 0.03


def test_a_rare_class_changes_which_epoch_is_best():
    blind, seeing = ({"val_error": e, "val_auc": a, "val_loss": 1} for e, a in [(5, 0.5), (9, 0.9)])
    assert TWO_CLASSES.rank(blind, False) < TWO_CLASSES.rank(seeing, False)
    assert TWO_CLASSES.rank(blind, True) > TWO_CLASSES.rank(seeing, True)


def test_the_saliency_lies_where_the_model_reads():
    model = torch.nn.Sequential(torch.nn.ZeroPad2d((0, -24, 0, -24)), torch.nn.Flatten())
    x = torch.zeros(1, 1, 32, 32)
    x[0, 0, 3, 5] = x[0, 0, 20, 20] = 1
    assert saliency(model, x)[0, 0].nonzero().float().mean(0).tolist() == [3, 5]


def test_an_imbalanced_run_leads_with_the_auc(tmp_path):
    x, y = spots(120)
    kept = (y == 0) | (np.arange(120) < 24)
    np.savez(data := tmp_path / "d.npz", x=x[kept], y=y[kept])
    flags = "--data", data, "--out", (run := tmp_path / "run"), "--epochs", 2, "--width", 0.25
    lines = [line for line in succeeds("train", *flags, *QUICK).splitlines() if line[:5] == "test "]
    assert lines[0].startswith("test AUC") and "95% interval" in lines[1]
    report = (run / "report.html").read_text()
    assert report.index("Test AUC") < report.index("Test error") < report.index("ROC")
