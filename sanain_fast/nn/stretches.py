"""What `SANAIN` and `StretchedConv` share: the learned range, its draws and the loss's terms."""

import math
import threading
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from sanain_fast._checks import number
from sanain_fast.reference._tensors import constant, wide


def raw_theta(init_range: float, learn_range: bool) -> Tensor:
    """Return the parameter or buffer whose softplus is θ."""
    theta = max(math.log(number("init_range", init_range, 1)), 1e-20)  # softplus is never 0
    raw = torch.tensor(math.log(math.expm1(theta)))
    return nn.Parameter(raw) if learn_range else nn.Buffer(raw)


def scale_range(raw: Tensor) -> tuple[float, float]:
    theta = F.softplus(raw.detach()).item()
    return math.exp(-theta), math.exp(theta)


def _midpoints(rows: int, instead_of_0: float) -> NDArray[np.float64]:
    spread = (2 * np.arange(rows) + 1) / rows - 1
    return spread[:, None] + (instead_of_0 if rows == 1 else 0)


def draw(x: Tensor, copies: int, scaling: str, random: bool, squeezes: bool = False) -> Tensor:
    """Return ε as `ops.copy_scales` takes it. Crossed copies share a row, one along each axis.

    Their only midpoint, 0, would make them equal. They take 0.5 or, with `squeezes`, -0.5.
    """
    members, precise = x.ndim - 2 if scaling == "crossed" else 1, wide(x.dtype)
    if random:
        return 2 * torch.rand(copies // members, x.shape[0], dtype=precise, device=x.device) - 1
    instead_of_0 = 0 if members == 1 else -0.5 if squeezes else 0.5
    like = x if x.dtype is precise else x.new_empty(0, dtype=precise)
    return constant(like, _midpoints, copies // members, instead_of_0)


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
