"""Stencils that span a whole kernel, corners included, as a patch embedding needs.

The turns and mirrors of the grid sort the taps into orbits. Each orbit takes the harmonics in order
of frequency, less what the earlier ones hold already, until it has as many as it has taps. So the
filters are all those that commute with the group's elements that keep the grid.
"""

from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from sanain_fast.steerable.decomposition import Parts, split
from sanain_fast.steerable.group import Array, Group, Stencils


def whole_kernel(group: Group[Any], points: Array) -> Stencils:
    """`points` holds the taps' places as [axis of space, tap]."""
    orbits = np.unique(np.sort(np.abs(points), axis=0), axis=1, return_inverse=True)[1].ravel()
    stencils = []
    for orbit in range(orbits.max() + 1):
        taps = np.flatnonzero(orbits == orbit)
        directions = points[:, taps] / (np.linalg.norm(points[:, taps[0]]) or 1)
        for irrep, values in _on_orbit(group, directions):
            stencils.append((irrep, np.zeros((len(values), points.shape[1]))))
            stencils[-1][1][:, taps] = values
    return stencils


def _on_orbit(group: Group[Any], directions: Array) -> Iterator[tuple[Any, Array]]:
    taps = directions.shape[1]
    found = np.empty((0, taps))  # an orthonormal basis of the stencils so far
    for frequency in count():
        for harmonic, angular in group.harmonics(frequency, directions):
            for irrep, rows in _irreps_in(group, harmonic):
                values = rows @ angular
                rest = values - values @ found.T @ found
                left, lengths, right = np.linalg.svd(rest, full_matrices=False)
                if (new := lengths > 1e-8).any():
                    found = np.vstack([found, right[new]])
                    # Unlike either factor, their product does not depend on the platform.
                    even = left[:, new] @ right[new]
                    yield irrep, np.where(np.abs(even) < 1e-11, 0, even)
        if len(found) == taps:
            return


@cache
def _irreps_in(group: Group[Any], harmonic: Any) -> Parts:
    """A finite group may split a harmonic, of which an orbit may then hold only one part."""
    action = group.matrices(harmonic, group.quadrature()[0])
    return split(group, action) if group.finite else [(harmonic, np.eye(action.shape[1]))]
