"""Proposition 1: every affine map is a product of rigid maps and uni-axial scalings."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor


def decompose_affine(matrix: ArrayLike | Tensor) -> list[Tensor]:
    """Split an invertible map [[A, t], [0, 1]] of n dimensions into 2n + 1 such matrices.

    Their product, from left to right, is `matrix`. Those at even places are rigid, and those
    between them are diag(σ, 1, ..., 1), with σ a singular value of A. All are float64.
    """
    matrix = torch.as_tensor(matrix, dtype=torch.float64)
    if matrix.ndim != 2 or not 2 <= len(matrix) == matrix.shape[1]:
        raise ValueError(f"matrix must have shape [n + 1, n + 1], got {list(matrix.shape)}")
    n = len(matrix) - 1
    identity = torch.eye(n + 1).to(matrix)
    if not matrix.isfinite().all():
        raise ValueError("matrix must be finite")
    if not torch.allclose(matrix[n], identity[n], atol=1e-6):
        raise ValueError(f"matrix must end in the row [0, ..., 0, 1], got {matrix[n].tolist()}")
    if torch.linalg.matrix_rank(matrix[:n, :n]) < n:
        raise ValueError("matrix must be invertible")

    u, singular_values, vt = torch.linalg.svd(matrix[:n, :n])
    rigid, last = (torch.block_diag(turn, identity[n, n]) for turn in (u, vt))
    rigid[:n, n] = matrix[:n, n]
    factors = []
    for axis, sigma in enumerate(singular_values):
        # A scaling of this axis is one of the first axis, between two cyclic shifts of the axes.
        shift = torch.block_diag(identity[:n, :n].roll(axis, 0), identity[n, n])
        scaling = identity.clone()
        scaling[0, 0] = sigma
        factors += [rigid @ shift, scaling]
        rigid = shift.T
    return [*factors, rigid @ last]
