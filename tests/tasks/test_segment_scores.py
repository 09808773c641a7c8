"""A segmenter's figures: which classes and pixels count, and when there is no score."""

import json

import numpy as np
import pytest
import torch

from sanain_fast.data.dataset import Data, Split
from sanain_fast.data.masks.patches import one_hot
from sanain_fast.data.splits.splitting import fold_numbers
from sanain_fast.runs import folds, migrations
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.segment import Segment
from tests.cli.runs import succeeds
from tests.tasks.shapes import TINY, write_pairs


def figures(task, true, said):
    count = len(task.names)
    kept = task.keep(3 * one_hot(torch.tensor(said), count), one_hot(torch.tensor(true), count))
    scores = {f"test_{key}": value for key, value in task.scores(kept, None).items()}
    return scores | task.details(kept, None) | {"val_dice": 0.5}


def test_without_a_background_every_class_is_scored():
    task = Segment(("1", "2", "3"), {"legend": {"kind": "classes", "background": False}})
    found = figures(task, [[[0, 0, 0, 1, 2]]], [[[0, 1, 1, 1, 2]]])
    assert found["class_dice"] == pytest.approx({"1": 1 / 2, "2": 1 / 2, "3": 1})
    assert found["test_dice"] == pytest.approx(2 / 3)
    assert task.columns == ["share_1", "share_2", "share_3"]
    assert [*task.rows(torch.tensor([[0.5, 0.25, 0.25]]), str)] == [["0.5", "0.25", "0.25"]]


def test_the_headline_gives_the_share_that_was_scored():
    task = Segment(("0", "1"))
    found = figures(task, [[[0, 1, 255, 255, 255]]], [[[0, 1, 1, 1, 0]]])
    assert found["scored_share"] == 0.4 and found["test_dice"] == 1
    assert "on the 40% of the pixels" in task.summary(found, False)[0]
    assert "%" not in task.summary(figures(task, [[[0, 1]]], [[[0, 1]]]), False)[0]


@pytest.mark.parametrize("said", [0, 2])
def test_a_class_that_no_mask_has_is_not_scored(said):
    task = Segment(("0", "a", "b"))
    found = figures(task, [[[0, 1]]], [[[said, 1]]])
    assert found["class_dice"] == {"a": 1} and found["test_dice"] == 1
    assert "no Dice for b, which the test masks lack" in task.summary(found, False)
    assert not {"test_dice", "test_iou", "pooled_dice"} & {*figures(task, [[[0]]], [[[said]]])}


def test_splits_without_objects_have_no_dice(tmp_path):
    write_pairs(tmp_path / "data/train")
    for split, seeds in (("val", (6, 7)), ("test", (8, 9))):
        write_pairs(tmp_path / "data" / split, seeds=seeds, encode=np.zeros_like)
    run = tmp_path / "run"
    out = succeeds("train", "--data", tmp_path / "data", "--out", run, "--epochs", 3, *TINY)
    assert "no test Dice, since the test masks hold no object" in out
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["best_epoch"] == 3 and not {"test_dice", "val_dice"} & metrics.keys()
    found = json.loads(succeeds("eval", run))
    assert "test_dice" not in found and found["absent_classes"] == ["255"]


def test_every_fold_gets_its_share_of_the_objects_but_in_an_older_run():
    labels = np.column_stack([np.ones(100, int), np.arange(100) < 8])
    splits = {"train": Split(np.arange(100), labels, float)}

    def tested(legend, seed, fold):
        data = Data(splits, ("0", "1"), None, facts={"legend": legend})
        settings = Settings(task="segment", folds=4, seed=seed)
        task = migrations.task("segment", data.classes, data.facts)
        return folds.cut(data, settings, fold, task).splits["test"]

    for seed in range(5):
        counts = [
            tested({"kind": "classes"}, seed, fold).labels[:, 1].sum() for fold in range(1, 5)
        ]
        assert counts == [2] * 4
        unbalanced = fold_numbers(np.zeros(100, int), None, 4, seed)
        assert np.array_equal(tested({}, seed, 1).items, np.flatnonzero(unbalanced == 0))
