"""A model's outputs on a split, and its task's scores of them."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast import ops
from sanain_fast.data.dataset import Split
from sanain_fast.tasks import intervals
from sanain_fast.tasks.task import Task


def with_variance(model: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a SANAIN's outputs, and each sample's mean variance of them over the copies."""
    mean, variance, _ = ops.copy_moments(model._copies(x)[0], None)
    return mean, variance.mean(1)


def scores(task: Task, kept: Tensor, split: Split, name: str) -> dict[str, float]:
    """Return the task's scores, each with the split's `name` before its own."""
    found = task.scores(kept, split.labels)
    if not math.isfinite(found["loss"]):
        raise FloatingPointError(f"the model's output is NaN or infinite on the {name} split")
    return {f"{name}_{key}": value for key, value in found.items()}


def details(task: Task, kept: Tensor, split: Split) -> dict[str, Any]:
    """Return the task's details, after the number of groups and the scores' intervals."""
    found: dict[str, Any] = {}
    if split.groups is not None:
        found["groups"] = len(set(split.groups))
    if interval := task.interval(kept, split.labels, split.groups):
        found[f"{task.measure.key}_interval"] = interval

    def shares(marks: NDArray[np.bool_]) -> dict[str, float]:
        every = task.scores(kept[torch.from_numpy(marks)], split.labels[marks])
        return {key: every[key] for key in task.shares if key in every}

    if task.shares:
        ends = intervals.of_shares(shares, split.groups, task.telling(split.labels))
        found |= {f"{key}_interval": interval for key, interval in ends.items()}
    return found | task.details(kept, split.labels)


def contests(kept: Tensor, split: Split) -> dict[str, Any]:
    """Return the results that a public data set's own rules add."""
    return split.contests(kept, split.labels) if split.contests else {}
