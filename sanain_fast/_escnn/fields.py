"""From escnn's representations to the names by which our ops know fields.

Elements are matched by how they move space, and a representation is split into our irreps by
averaging over the group. So nothing here depends on how escnn names or orders either.
"""

from functools import cache
from typing import Any

import numpy as np

from sanain_fast._escnn.layer import Unsupported
from sanain_fast.steerable.fields import MAX_FIELD_SIZE, describe, group_named, representation
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.octahedral import ROTATIONS

_ANGLES = 64  # a mean over this many equal turns is one over SO(2), at the frequencies that fit


def _holds(motions: Array, motion: Array) -> bool:
    return bool(np.isclose(motions, motion, atol=1e-6).all((1, 2)).any())


@cache
def _subgroup(space: Any) -> tuple[str, list[Any], Array]:
    """Return the largest of our groups within a space's, with its elements and their matrices.

    A filter that is steerable under a group is so under each subgroup.
    """
    group, planar = space.fibergroup, space.dimensionality == 2
    if group.order() > 0:
        elements = group.elements
    elif planar:
        elements = group.grid(type="regular", N=_ANGLES * (1 + space.flips_order))
    else:
        raise Unsupported(f"there is no harmonic form for {group} in 3D")
    motions = np.array([space.basespace_action(element) for element in elements])

    if planar:
        turns = space.rotations_order
        mirrored = 0 < 2 * turns <= MAX_FIELD_SIZE and _holds(motions, np.diag([-1.0, 1.0]))
        name = "SO2" if turns < 0 else f"{'D' if mirrored else 'C'}{turns}"
        kept = np.flatnonzero(mirrored | (np.linalg.det(motions) > 0)).tolist()
    else:
        name, kept = "O", [i for i, motion in enumerate(motions) if _holds(ROTATIONS, motion)]
    if (planar and turns > MAX_FIELD_SIZE) or (not planar and len(kept) != len(ROTATIONS)):
        raise Unsupported(f"there is no harmonic form for {group} in {space.dimensionality}D")
    return name, [elements[i] for i in kept], motions[kept]


def _decompose(action: Array, irreps: dict[str, Array]) -> tuple[list[str], Array]:
    """Return the irreps in a representation, and the orthonormal rows that extract them."""
    labels, found = [], np.empty((0, action.shape[1]))
    for label, matrices in irreps.items():
        for rows in np.einsum("ga,gjc->jac", matrices[:, 0], action) / len(action):
            rows = rows - rows @ found.T @ found
            if (norm := np.linalg.norm(rows[0])) > 1e-3:
                labels.append(label)
                found = np.vstack([found, rows / norm])
    return labels, found.round(14) + 0.0  # exact zeros, of one sign


def _is_named(name: str, action: Array, motions: Array) -> bool:
    ours, group = representation(name), group_named(name.partition(".")[0])
    parts = [(group.matrices(irrep, motions), ours.to_irreps[rows]) for irrep, rows in ours.irreps]
    return ours.size == action.shape[1] and all(
        np.allclose(rows @ action, matrices @ rows) for matrices, rows in parts
    )


def _check_size(size: int) -> None:
    if size > MAX_FIELD_SIZE:
        raise Unsupported(f"a field has {size} channels, and our limit is {MAX_FIELD_SIZE}")


@cache
def field_name(space: Any, field: Any) -> str:
    """Return our name for one field, with its channels in escnn's order."""
    _check_size(field.size)
    name, elements, motions = _subgroup(space)
    group: Any = group_named(name)
    action = np.array([field(element) for element in elements])
    regular = "regular" if group.finite else f"regular{(field.size - 1) // 2}"
    for public in (f"{name}.trivial", f"{name}.{regular}"):
        if _is_named(public, action, motions):
            return public

    irreps = {label: group.matrices(irrep, motions) for label, irrep in group.irreps().items()}
    labels, to_irreps = _decompose(action, irreps)
    if len(to_irreps) != field.size:
        raise Unsupported(f"the field {field.name} holds frequencies past our limit")
    return describe(name, labels, to_irreps, np.allclose(action, action**2, atol=1e-6))


def scalars_name(ndim: int, size: int) -> str:
    """Return a name for `size` channels that share a norm's statistics, whatever their group."""
    _check_size(size)
    if ndim not in (2, 3):
        raise Unsupported("it is not on images or volumes")
    group, trivial = ("C1", "0") if ndim == 2 else ("O", "A1")
    return describe(group, [trivial] * size, np.eye(size), permutes=True)
