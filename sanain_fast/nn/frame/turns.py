"""The turns within a frame, as matrices on offsets in the order of a tensor's axes.

Once its stretch is gone, an object can only be turned. A steerable backbone ignores the turns of
the grid exactly, so what counts is the angle that lies between those. The fourth moments show it:
a square or a cube is at its narrowest along its own axes.
"""

from itertools import permutations, product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.reference._tensors import constant

Matrices = NDArray[np.float64]

_STEPS = 12  # of the candidates' lattice, which are then about 9° apart
_BLENDED = 8  # of the best candidates
_NEAR = 2.7  # the least trace of the turn between two that are blended, for about 30°


def _lattice(line: NDArray[np.float64], ndim: int) -> NDArray[np.float64]:
    return np.stack([grid.reshape(-1) for grid in np.meshgrid(*[line] * ndim, indexing="ij")], 1)


def _from_tangents(tangents: NDArray[np.float64]) -> Matrices:
    """Each row is a turn's axis times the tangent of half its angle. In 2D it has one entry."""
    if tangents.shape[1] == 1:
        skew = tangents[..., None] * np.array([[0.0, -1], [1, 0]])
    else:
        skew = np.cross(np.eye(3), tangents[:, None])
    factors = 2 / (1 + (tangents**2).sum(1))
    return np.eye(skew.shape[1]) + factors[:, None, None] * (skew + skew @ skew)


def _of_the_grid(ndim: int) -> Matrices:
    """Return the 4 turns of a square, or the 24 of a cube."""
    orders, signs = permutations(range(ndim)), product((1, -1), repeat=ndim)
    moves = [np.eye(ndim)[list(order)] * sign for order, sign in product(orders, signs)]
    return np.stack([move for move in moves if np.linalg.det(move) > 0])


def _nearest_to_identity() -> Matrices:
    """Return a lattice of the turns that no turn of the cube brings nearer to the identity."""
    most = round(_STEPS * np.tan(np.pi / 8))
    lattice = _lattice(np.arange(-most, most + 1.0), 3)
    return _from_tangents(lattice[np.abs(lattice).sum(1) <= _STEPS] / _STEPS)


# These pick their entries by value, which `torch.compile` could not follow in a call.
_OF_THE_GRID = {ndim: _of_the_grid(ndim) for ndim in (2, 3)}
_CANDIDATES = _nearest_to_identity()


def to_draw_from(ndim: int, angle: float, with_the_grids: bool, mirrors: bool) -> Matrices:
    """Return a dense, even choice of the turns by up to `angle` about each axis.

    If asked, each comes with every turn of the grid, and with its mirror image.
    """
    ends = np.tan(np.linspace(-angle, angle, 101 if ndim == 2 else 7) / 2)
    small = _from_tangents(_lattice(ends, 1 if ndim == 2 else 3))
    exact = _OF_THE_GRID[ndim] if with_the_grids else np.eye(ndim)[None]
    if mirrors:
        exact = np.concatenate([exact, exact * np.array([1] * (ndim - 1) + [-1])])
    return (small[:, None] @ exact).reshape(-1, ndim, ndim)


def spread(ndim: int, angle: float, copies: int) -> Matrices:
    """Return a turn by up to `angle` for each copy. A turn of the grid only reorders them.

    In 3D that takes six at a time, one each way about each axis. The others stay unturned.
    """
    count = copies if ndim == 2 else 2 * (copies // 6)
    tangents = np.tan(angle * ((2 * np.arange(count) + 1) / max(count, 1) - 1) / 2)[:, None]
    if ndim == 3:
        tangents = np.concatenate(
            [(tangents[:, None] * np.eye(3)).reshape(3 * count, 3), np.zeros((copies % 6, 3))]
        )
    return _from_tangents(tangents)


def _candidates() -> Matrices:
    return _CANDIDATES


def _fourth_powers() -> NDArray[np.float64]:
    """Return what takes the 81 fourth moments to their sum along each candidate's three axes."""
    pairs = (_CANDIDATES[:, :, None] * _CANDIDATES[:, None]).reshape(-1, 9, 3)
    return (pairs @ pairs.swapaxes(1, 2)).reshape(-1, 81).T


def _in_the_plane(fourth: Tensor) -> Tensor:
    """The real and the imaginary part are those of the mean of -(u₀ + i·u₁)⁴."""
    real = 6 * fourth[:, 3] - fourth[:, 0] - fourth[:, 15]
    imaginary = 4 * (fourth[:, 7] - fourth[:, 1])
    angle = torch.atan2(imaginary, torch.where(real == 0, 1e-30, real)) / 4
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)


def _in_space(fourth: Tensor) -> Tensor:
    """Blend the best candidates, so that the result does not jump from one to its neighbour."""
    sums, best = (fourth @ constant(fourth, _fourth_powers)).topk(_BLENDED, largest=False)
    candidates = constant(fourth, _candidates)[best]
    between = candidates.transpose(-1, -2) @ candidates[:, :1]
    of_the_cube = between.round()  # which brings each to the first, if they are neighbours
    closeness = ((between * of_the_cube).sum((2, 3)) - _NEAR).relu()
    is_a_turn = (of_the_cube.abs().sum((2, 3)) == 3).to(sums.dtype)
    weights = (sums[:, -1:] - sums + 1e-9) * closeness * is_a_turn
    blend = ((candidates @ of_the_cube) * weights[..., None, None]).sum(1)
    blend = blend / weights.sum(1)[:, None, None]
    return torch.baddbmm(
        blend, blend @ blend.transpose(-1, -2), blend, beta=1.5, alpha=-0.5
    )  # a turn again


def squaring(offsets: Tensor, weights: Tensor) -> Tensor:
    """Return the turn whose columns are the axes along which the fourth moments are least.

    Args:
        offsets: [batch, axes, points], from an object's centre, in its own deviations.
        weights: [batch, points].
    """
    pairs = (offsets[:, :, None] * offsets[:, None]).flatten(1, 2)
    fourth = ((pairs * weights[:, None]) @ pairs.transpose(-1, -2)).flatten(1)
    return _in_the_plane(fourth) if offsets.shape[1] == 2 else _in_space(fourth)
