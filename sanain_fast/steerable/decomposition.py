"""Splitting a group's action into irreps.

Everything is a projection followed by Gram-Schmidt in a fixed order. An eigensolver would leave
signs and rotations to the platform, and checkpoints depend on them.
"""

from typing import Any

import numpy as np

from sanain_fast.steerable.group import Array, Group

Parts = list[tuple[Any, Array]]  # each irrep with the rows [irrep size, channels] that extract it
Quadrature = tuple[Array, Array]  # motions and their weights


def tidy(values: Array) -> Array:
    """Make what should be 0 or ±1 exactly so, since the kernels skip identities and zeros."""
    return np.where(np.abs(values - values.round()) < 1e-13, values.round(), values) + 0.0


def orthonormal(vectors: Array) -> Array:
    """Return an orthonormal basis of the span of a projector's rows, as rows."""
    found = np.empty((0, vectors.shape[1]))
    for vector in vectors:
        vector = vector - found @ vector @ found
        if (norm := np.linalg.norm(vector)) > 1e-3:
            found = np.vstack([found, vector / norm])
    return tidy(found)


def split(group: Group[Any], action: Array, quadrature: Quadrature | None = None) -> Parts:
    """Return the irreps in an action, given at the group's quadrature or at another one.

    Trivial ones come first.
    """
    size, (motions, weights) = action.shape[1], quadrature or group.quadrature()
    parts, found = [], np.empty((0, size))
    for irrep in group.irreps():
        first_rows = group.matrices(irrep, motions)[:, 0].T * weights
        for rows in np.tensordot(len(first_rows) * first_rows, action, 1).swapaxes(0, 1):
            rows = rows - rows @ found.T @ found
            if (norm := np.linalg.norm(rows[0])) > 1e-3:
                found = np.vstack([found, rows / norm])
                parts.append((irrep, tidy(rows / norm)))
        if len(found) >= size:
            break
    some = slice(None, None, len(motions) // 5 + 1)
    if len(found) != size or not np.allclose(
        joined(group, parts, motions[some]), action[some], atol=1e-4
    ):
        raise ValueError(f"a field holds frequencies past our limit for {group.name}")
    return parts


def pulled_back(
    parts: Parts,
    group: Group[Any],
    images: Array,
    other: Group[Any],
    quadrature: Quadrature | None = None,
) -> Parts:
    """Return the same channels under another group, whose quadrature acts as these `images`."""
    irreps = {irrep for irrep, _ in parts}
    pieces = {irrep: split(other, group.matrices(irrep, images), quadrature) for irrep in irreps}
    return [(piece, tidy(cut @ rows)) for irrep, rows in parts for piece, cut in pieces[irrep]]


def joined(group: Group[Any], parts: Parts, motions: Array) -> Array:
    """Return the action that has these parts, as [motion, channels, channels]."""
    matrices = {irrep: group.matrices(irrep, motions) for irrep in {irrep for irrep, _ in parts}}
    to_irreps = np.concatenate([rows for _, rows in parts])
    return to_irreps.T @ np.concatenate([matrices[irrep] @ rows for irrep, rows in parts], 1)
