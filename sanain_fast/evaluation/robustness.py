"""A model's score as its inputs are rotated, stretched and sheared."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from sanain_fast.models.affine import warp
from sanain_fast.tasks.task import Labels, Task, outputs_of

AMOUNTS = {
    "rotation": (-180, -135, -90, -60, -45, -30, -15, 0, 15, 30, 45, 60, 90, 135, 180),
    "stretch": (0.5, 0.67, 0.8, 1, 1.25, 1.5, 2),
    "shear": (-0.6, -0.4, -0.2, 0, 0.2, 0.4, 0.6),
}
PASSES = sum(map(len, AMOUNTS.values()))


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


def curves(
    model: nn.Module, task: Task, batches: list[tuple[Tensor, Tensor]], labels: Labels, fill: str
) -> dict[str, list[float]]:
    """Return the task's measure at each of the `AMOUNTS`. `labels` are those of the batches."""

    def score(kind: str, amount: float) -> float:
        move = partial(distort, kind=kind, amount=amount, fill=fill)
        moved = ((move(x), task.moved(target, move)) for x, target in batches)
        return task.scores(outputs_of(model, task, moved), labels).get(task.measure.key, math.nan)

    return {kind: [score(kind, amount) for amount in amounts] for kind, amounts in AMOUNTS.items()}
