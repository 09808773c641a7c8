"""A classifier's error as its inputs are rotated, stretched and sheared."""

import math

import torch
from torch import Tensor, nn

from sanain_fast.evaluation.scores import logits_of, scores
from sanain_fast.models.affine import warp

AMOUNTS = {
    "rotation": (-180, -135, -90, -60, -45, -30, -15, 0, 15, 30, 45, 60, 90, 135, 180),
    "stretch": (0.5, 0.67, 0.8, 1, 1.25, 1.5, 2),
    "shear": (-0.6, -0.4, -0.2, 0, 0.2, 0.4, 0.6),
}


def distort(x: Tensor, kind: str, amount: float) -> Tensor:
    """Rotate by degrees, or stretch or shear along the width, in the plane of the last two axes."""
    inverse = torch.eye(x.ndim - 1)
    if kind == "rotation":
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        inverse[:2, :2] = torch.tensor([[cos, -sin], [sin, cos]])
    elif kind == "stretch":
        inverse[0, 0] = 1 / amount
    else:
        inverse[0, 1] = -amount
    return warp(x, inverse.to(x.device).expand(len(x), -1, -1))


def error_curves(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> dict[str, list[float]]:
    """Return the error in percent at each of the `AMOUNTS`."""
    labels = torch.cat([target for _, target in batches]).cpu()

    def error(kind: str, amount: float) -> float:
        logits = logits_of(model, ((distort(x, kind, amount), target) for x, target in batches))
        return scores(logits, labels, "test")["test_error"]

    return {kind: [error(kind, amount) for amount in amounts] for kind, amounts in AMOUNTS.items()}
