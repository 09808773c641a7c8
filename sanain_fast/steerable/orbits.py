"""Filters of the icosahedron's rotations whose rings are replaced by Gaussian bumps.

The bumps lie on one orbit of the group: the solid's 12 corners, or the middles of its 20 faces or
30 edges. Such filters have no frequency cut-off.
"""

from functools import cache

import numpy as np

from sanain_fast.steerable.basis import Basis, Ring, coupled, register, tap_positions
from sanain_fast.steerable.decomposition import split
from sanain_fast.steerable.group import Array, Stencils
from sanain_fast.steerable.representation import Representation

_FIRST_POINTS = {12: (0, 1, (1 + 5**0.5) / 2), 20: (1, 1, 1), 30: (0, 0, 1)}


def _orbit(motions: Array, count: int) -> Array:
    """Return one point of each opposite pair."""
    points = motions @ _FIRST_POINTS[count] / np.linalg.norm(_FIRST_POINTS[count])
    firsts = (np.abs(points @ points.T) > 1 - 1e-9).argmax(1)
    return points[np.unique(firsts)]


@cache
def orbit_basis(
    source: Representation,
    target: Representation,
    kernel_size: int,
    dilation: int,
    rings: tuple[Ring, ...],
    count: int,
) -> Basis:
    """Return the basis, which the ops then know by the names of its own two fields."""
    group, shape = source.group, (kernel_size,) * 3
    motions, taps = group.quadrature()[0], tap_positions(shape, dilation).T
    points = _orbit(motions, count)
    overlaps = points @ motions @ points.T
    moves = np.trunc(overlaps * (1 + 1e-9))  # ±1 where a point goes to another or its opposite
    stencils: Stencils = []
    for radius, width, _ in rings:
        near, far = (
            np.exp(-0.5 * np.square(taps - side * radius * points[:, None]).sum(2) / width**2)
            for side in (1, -1)
        )
        # Even and odd functions are split apart, so that each stencil is one or the other.
        for action, bumps in (np.abs(moves), near + far), (moves, near - far):
            for irrep, rows in split(group, action):
                if (energy := np.sum((rows @ bumps) ** 2) / len(rows)) > 1e-15:
                    stencils.append((irrep, rows @ bumps / np.sqrt(energy)))
    mark = f" on {count} points {kernel_size, dilation, [ring[:2] for ring in rings]}"
    source, target = (
        Representation(field.name + mark, group, field.irreps, field.to_irreps, field.pointwise)
        for field in (source, target)
    )
    register(basis := coupled(source, target, stencils, shape, dilation, ()))
    return basis
