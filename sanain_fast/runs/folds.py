"""Cross-validation: the data of each fold, and the summary of their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sanain_fast.data.dataset import Data
from sanain_fast.data.splits.splitting import fold_numbers
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.task import Task, task_named


def cut(found: Data, settings: Settings, fold: int | None, task: Task | None = None) -> Data:
    """Make fold number `fold`, from 1, of the training samples the test split.

    A test split that came with the data is left out. Without `fold`, only check that it can be cut.
    A stored run gives its `task`.
    """
    if settings.folds is None or "train" not in found.splits:
        return found
    whole = found.splits["train"]
    task = task or task_named(settings.task)(found.classes, found.facts)
    strata = task.strata(whole.labels)
    numbers = fold_numbers(strata, whole.units(), settings.folds, settings.seed) + 1
    if fold is None:
        return found
    train, test = (
        whole.subset(np.flatnonzero(each)) for each in (numbers != fold, numbers == fold)
    )
    return replace(found, splits={**found.splits, "train": train, "test": test})


def summary(metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return each test score of the folds' `metrics`, with its mean and standard deviation.

    A fold that lacks a score has None. A score that fewer than two folds have is left out.
    """
    found = {}
    for key in dict.fromkeys(key for each in metrics for key in each if key.startswith("test_")):
        scores = [each[key] for each in metrics if key in each]
        if len(scores) > 1:
            mean, deviation = float(np.mean(scores)), float(np.std(scores, ddof=1))
            folds = [each.get(key) for each in metrics]
            found[key] = {"mean": mean, "std": deviation, "folds": folds}
    return found
