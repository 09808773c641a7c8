"""Where an input's main object lies, and how far it spreads.

1. The background is the median of the corners. A pixel's ink is how far it differs from that,
   beyond the noise.
2. The search starts from the densest ink.
3. A window around what was found keeps that object's ink, and drops what lies far from it. The
   moments of the kept ink give the next window.

Each step treats all axes and both of their ends alike, so a quarter turn changes nothing else.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast import ops
from sanain_fast.nn.frame import matrices
from sanain_fast.reference._tensors import constant

_CORNER = {2: 4, 3: 2}  # the side of a corner in pixels, by the number of axes
_CELLS = {2: 64, 3: 24}  # a longer side is measured in cells of several pixels
_FAINT = 0.07  # ink below this share of the strongest is background
_NOISE = 3.0  # and so is ink below this many times the corners' mean
_FULL = 0.5  # more ink than this share counts for no more, so that faint parts count too
_BLUR = 0.08  # the deviation of the blur that shows where ink is dense, as a share of the side
_WINDOWS = 3
_INSIDE, _OUTSIDE = 2.8, 3.8  # deviations from the centre, between which a window fades
_LEAST_VARIANCE = 0.25  # in square cells for a window, and in square pixels for the result
_THINNEST = 0.002  # the least variance along an axis, as a share of their sum


class Located(NamedTuple):
    """An object in a grid of cells, whose centre is the input's.

    Attributes:
        weights: its ink, [batch, *cells], which sums to 1.
        centre: [batch, axes, 1], as an offset from the grid's centre.
        covariance: [batch, axes, axes].
        cell: a cell's side in pixels.
    """

    weights: Tensor
    centre: Tensor
    covariance: Tensor
    cell: int


def sides_of(x: Tensor, first: int) -> list[int]:
    """Return the sizes from an axis on. The tables are made for them, so an export fixes them."""
    return [int(side) for side in x.shape[first:]]


def _offsets(side: int) -> NDArray[np.float64]:
    return np.arange(side) - (side - 1) / 2


def points(*sides: int) -> NDArray[np.float64]:
    """Return each cell's offset from the grid's centre, as [axes, cells]."""
    grids = np.meshgrid(*map(_offsets, sides), indexing="ij")
    return np.stack([grid.reshape(-1) for grid in grids])


def _monomials(*sides: int) -> NDArray[np.float64]:
    """Return the rows p·pᵀ, -2p and 1, from which a squared distance to any centre is summed."""
    p = points(*sides)
    return np.concatenate([(p[:, None] * p).reshape(len(p) ** 2, -1), -2 * p, np.ones_like(p[:1])])


def _corners(*sides: int) -> NDArray[np.int64]:
    index = np.zeros(1, np.int64)
    for side in sides:
        near = np.arange(max(min(_CORNER[len(sides)], side // 4), 1))
        index = (index[:, None] * side + np.concatenate([near, side - 1 - near])).reshape(-1)
    return index


def _shares(side: int, cell: int) -> NDArray[np.float64]:
    """Share each pixel between its two nearest cells, which keeps the ink's centre in its place."""
    cells = _offsets((side + cell - 1) // cell + 1)
    return np.maximum(1 - np.abs(_offsets(side)[:, None] / cell - cells), 0) / cell


def _gaussian(side: int, longest: int) -> NDArray[np.float64]:
    distances = (_offsets(side)[:, None] - _offsets(side)) / (_BLUR * longest)
    return np.exp(-(distances**2) / 2) * (np.abs(distances) < 4)


def _filtered(x: Tensor, tables: list[Tensor]) -> Tensor:
    """Multiply each of the last axes by its table, [old side, new side]."""
    x = tables[-2].transpose(-1, -2) @ (x @ tables[-1])
    if len(tables) == 2:
        return x
    return (tables[0].transpose(-1, -2) @ x.flatten(-2)).reshape(*x.shape[:-3], -1, *x.shape[-2:])


def _at_corners(x: Tensor) -> Tensor:
    return x.flatten(2).index_select(2, constant(x, _corners, *sides_of(x, 2)))


def without_background(x: Tensor) -> Tensor:
    ordered = _at_corners(x).sort(2).values
    half = ordered.shape[2] // 2
    median = ordered[..., half - 1 : half + 1].mean(2)
    return x - median.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def _cell(x: Tensor) -> int:
    return math.ceil(max(sides_of(x, 2)) / _CELLS[x.ndim - 2])


def strength(x: Tensor) -> Tensor:
    """Return how far each cell is from 0, as [batch, *cells]."""
    if (cell := _cell(x)) > 1:
        x = _filtered(x, [constant(x, _shares, side, cell) for side in sides_of(x, 2)])
    return x.abs().sum(1)


def _ink(strengths: Tensor) -> Tensor:
    """Return weights from 0 to 1. Those of an empty input are all alike."""
    axes = tuple(range(1, strengths.ndim))
    shares = strengths / strengths.amax(axes, keepdim=True).clamp_min(1e-12)
    noise = _at_corners(shares[:, None]).mean(2).reshape(-1, *[1] * len(axes))
    return ((shares - (_NOISE * noise).clamp(_FAINT, 0.5)) / _FULL).clamp(1e-9, 1.0)


def _moments(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mass, the centre and the covariance."""
    mass, first, second = ops.spatial_moments(weights)
    mass = mass[:, None, None]
    centre = first[..., None] / mass
    return mass, centre, torch.baddbmm(second / mass, centre, centre.transpose(-1, -2), alpha=-1)


def _with_floor(covariance: Tensor, cell: int = 1) -> Tensor:
    floor = _LEAST_VARIANCE / cell**2 + _THINNEST * matrices.trace(covariance)
    return torch.addcmul(covariance, floor, matrices.identity(covariance))


def _window(centre: Tensor, covariance: Tensor, sides: list[int]) -> Tensor:
    """Return 1 near the centre and 0 far from it, as [batch, *cells]."""
    precision = matrices.inverse(covariance)
    pull = precision @ centre
    terms = [precision.flatten(1), pull.flatten(1), (centre * pull).sum(1) - _OUTSIDE**2]
    scaled = torch.cat(terms, 1) / (_INSIDE**2 - _OUTSIDE**2)
    return (scaled @ constant(centre, _monomials, *sides)).clamp(0, 1).reshape(-1, *sides)


def located(x: Tensor) -> Located:
    """Find the main object of each input, whose background is 0."""
    ink = _ink(strength(x))
    sides = sides_of(ink, 1)
    density = _filtered(ink, [constant(ink, _gaussian, side, max(sides)) for side in sides])
    density = density / density.amax(tuple(range(1, ink.ndim)), keepdim=True)
    weights = ink * density.clamp_min(1e-3).square().square()  # which singles out the densest part
    mass, centre, covariance = _moments(weights)
    for _ in range(_WINDOWS):
        weights = ink * _window(centre, _with_floor(covariance), sides)
        mass, centre, covariance = _moments(weights)
    weights = weights / mass.reshape(-1, *[1] * len(sides))
    return Located(weights, centre, _with_floor(covariance, _cell(x)), _cell(x))


def outline(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each main object's centre and covariance in pixels. An empty input's are NaN.

    Unlike those of `located`, they are measured at full resolution, and have no floor under them.
    """
    x = without_background(x)
    found, ink = located(x), _ink(x.abs().sum(1))
    centre, covariance = found.centre * found.cell, found.covariance * found.cell**2
    _, centre, covariance = _moments(ink * _window(centre, covariance, sides_of(x, 2)))
    covariance = covariance + matrices.identity(covariance) / 12  # a pixel's own
    empty = ~x.flatten(1).any(1)[:, None, None]
    return centre.masked_fill(empty, torch.nan)[..., 0], covariance.masked_fill(empty, torch.nan)
