"""A model's score as its inputs are rotated, stretched and sheared."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sanain_fast.data.dataset import Indices, Split
from sanain_fast.models.affine import warp
from sanain_fast.tasks import intervals
from sanain_fast.tasks.task import Task, outputs_of

AMOUNTS = {
    "rotation": (-180, -135, -90, -60, -45, -30, -15, 0, 15, 30, 45, 60, 90, 135, 180),
    "stretch": (0.5, 0.67, 0.8, 1, 1.25, 1.5, 2),
    "shear": (-0.6, -0.4, -0.2, 0, 0.2, 0.4, 0.6),
}
POINTS = sum(map(len, AMOUNTS.values()))  # on all the curves, each of which runs the model once
ENOUGH = 100  # samples for a curve on a part of a split
_FEWEST = 50  # for one on a whole split, which meets the split's own score at no distortion
_MOST = 1000


class Point(NamedTuple):
    """A score and the ends of its 95% interval."""

    score: float
    low: float
    high: float


def chosen(split: Split, affordable: int) -> Indices | None:
    """Choose the samples to distort, or None if they would be too few to say anything."""
    indices = np.random.default_rng(0).permutation(len(split))[: min(affordable, _MOST)]
    groups = indices if split.groups is None else np.unique(split.groups[indices])
    needed = np.clip(len(split), _FEWEST, ENOUGH)
    return indices if len(indices) >= needed and len(groups) >= intervals.PARTS else None


def distort(x: Tensor, kind: str, amount: float, fill: str = "zeros") -> Tensor:
    """Rotate by degrees, or stretch or shear along the width, in the plane of the last two axes."""
    inverse = torch.eye(x.ndim - 1)
    if kind == "rotation":
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        inverse[:2, :2] = torch.tensor([[cos, -sin], [sin, cos]])
    elif kind == "stretch":
        inverse[0, 0] = 1 / amount
    else:
        inverse[0, 1] = -amount
    return warp(x, inverse.to(x.device).expand(len(x), -1, -1), fill)


def _point(task: Task, kept: Tensor, split: Split) -> Point:
    def score(marks: NDArray[np.bool_]) -> float:
        found = task.scores(kept[torch.from_numpy(marks)], split.labels[marks])
        return found.get(task.measure.key, math.nan)

    interval = task.interval(kept, split.labels, split.groups)
    interval = interval or intervals.jackknife(score, split.groups, len(split))
    return Point(score(np.ones(len(split), bool)), *interval)


def curves(
    model: nn.Module, task: Task, split: Split, batch_size: int, fill: str
) -> dict[str, list[Point]]:
    """Return the task's measure at each of the `AMOUNTS`."""
    kept: dict[tuple[str, float], list[Tensor]] = {
        (kind, amount): [] for kind, amounts in AMOUNTS.items() for amount in amounts
    }
    for x, target in split.batches(batch_size, next(model.parameters()).device, workers=0):
        for (kind, amount), parts in kept.items():
            move = partial(distort, kind=kind, amount=amount, fill=fill)
            parts.append(outputs_of(model, task, [(move(x), task.moved(target, move))]))
    return {
        kind: [_point(task, torch.cat(kept[kind, amount]), split) for amount in amounts]
        for kind, amounts in AMOUNTS.items()
    }
