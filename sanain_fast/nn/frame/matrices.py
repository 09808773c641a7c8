"""Batches of small symmetric matrices with positive eigenvalues, as [batch, axes, axes].

torch's own inverse and `eigh` wait for the GPU and do not export, and the gradient of `eigh` is
infinite for a round object. These are closed forms and a fixed iteration.
"""

import numpy as np
import torch
from torch import Tensor

from sanain_fast.reference._tensors import constant

_ROOT_STEPS = 12  # enough if no eigenvalue is under a thousandth of their sum


def identity(like: Tensor) -> Tensor:
    return constant(like, np.eye, int(like.shape[-1]))


def trace(matrices: Tensor) -> Tensor:
    """Return it as [batch, 1, 1]."""
    return (matrices * identity(matrices)).sum((1, 2), keepdim=True)


def adjugate(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the inverse times the determinant, and the determinant as [batch, 1, 1]."""
    eye = identity(matrices)
    result = trace(matrices) * eye - matrices
    if matrices.shape[-1] == 3:
        product = matrices @ result
        result = trace(product) / 2 * eye - product
    return result, (matrices * result).sum((1, 2), keepdim=True) / matrices.shape[-1]


def inverse(matrices: Tensor) -> Tensor:
    scaled, determinant = adjugate(matrices)
    return scaled / determinant


def root(matrices: Tensor) -> Tensor:
    """Return the symmetric square root."""
    eye, total = identity(matrices), trace(matrices)
    if matrices.shape[-1] == 2:
        area = adjugate(matrices)[1].sqrt()
        return (matrices + area * eye) / (total + 2 * area).sqrt()
    found, inverted = matrices / total, eye.expand_as(matrices)
    for _ in range(_ROOT_STEPS):  # Newton and Schulz's
        step = torch.baddbmm(eye, inverted, found, beta=1.5, alpha=-0.5)
        found, inverted = found @ step, step @ inverted
    return found * total.sqrt()
