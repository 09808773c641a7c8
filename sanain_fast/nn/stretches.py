"""What `SANAIN` and `StretchedConv` share: the learned range, its axes and the loss's terms."""

import math
import threading
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast._checks import number

SCALINGS = ("uniaxial", "isotropic", "crossed")


def raw_theta(init_range: float, learn_range: bool) -> Tensor:
    """Return the parameter or buffer whose softplus is θ."""
    theta = max(math.log(number("init_range", init_range, 1)), 1e-20)  # softplus is never 0
    raw = torch.tensor(math.log(math.expm1(theta)))
    return nn.Parameter(raw) if learn_range else nn.Buffer(raw)


def scale_range(raw: Tensor) -> tuple[float, float]:
    theta = F.softplus(raw.detach()).item()
    return math.exp(-theta), math.exp(theta)


def along_axes(log_scale: Tensor, ndim: int, scaling: str) -> Tensor:
    """Spread log σ, [copies, batch], over the axes that each copy stretches."""
    if scaling == "isotropic":
        return log_scale[..., None].expand(-1, -1, ndim)
    if scaling == "uniaxial":
        return F.pad(log_scale[..., None], (ndim - 1, 0))
    turns = torch.eye(ndim, dtype=log_scale.dtype, device=log_scale.device).flip(1)
    return log_scale[..., None] * turns.repeat(log_scale.shape[0] // ndim, 1)[:, None]


class Terms(NamedTuple):
    theta: Tensor
    variance: Tensor


class _Loss(threading.local):
    def __init__(self) -> None:
        self.terms: list[Terms] | None = None


LOSS = _Loss()  # while SANAIN computes a loss, its backbone's layers add their terms to this


class Collecting:
    """Gives the list of the terms that layers add in its block."""

    def __enter__(self) -> list[Terms]:
        self.outer = LOSS.terms
        terms: list[Terms] = []
        LOSS.terms = terms
        return terms

    def __exit__(self, *error: object) -> None:
        LOSS.terms = self.outer
