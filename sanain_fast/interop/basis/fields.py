"""From the peers' representations to ours.

Elements are matched by how they move space, so nothing here depends on how a peer names or orders
its elements and irreps.
"""

from functools import cache
from typing import Any

import numpy as np

from sanain_fast.interop import peers
from sanain_fast.interop.types import Element, Field, Space
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.steerable.group import Array, Group
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.representation import Representation, from_action


def _group_like(space: Space) -> Group[Any]:
    """Return the one of our groups that a space's may be."""
    theirs = space.fibergroup
    if space.dimensionality == 3:
        return group_named("O")
    if theirs.order() < 0:
        return group_named("SO2")
    mirrors = hasattr(space, "axis") if peers.name_of(space) == "e2cnn" else space.flips_order
    return group_named(f"D{theirs.order() // 2}" if mirrors else f"C{theirs.order()}")


def _e2cnn_motion(space: Space, element: Element) -> Array:
    """An element is a number of turns, or of reflections, or a pair of both."""
    order, axis = space.fibergroup.order(), getattr(space, "axis", None)
    numbers = np.atleast_1d(np.asarray(element, float))
    if axis is None:
        mirrors, angle = 0, numbers[0] if order < 0 else 2 * np.pi * numbers[0] / order
    else:
        mirrors, turns = int(numbers[0]), numbers[1:].sum()
        angle = 4 * np.pi * turns / order + 2 * axis * mirrors
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin], [sin, cos]]) * [1, (-1) ** mirrors]


@cache
def _same_group(space: Space) -> tuple[Group[Any], list[Element]]:
    """Return a space's group as ours, and its quadrature as the peer's elements."""
    theirs, group = space.fibergroup, _group_like(space)
    ours, _ = group.quadrature()
    e2cnn = peers.name_of(space) == "e2cnn"
    if theirs.order() > 0:
        elements = theirs.elements
    elif theirs.name != "SO(2)" or space.dimensionality == 3:
        elements = []
    elif e2cnn:
        elements = np.linspace(0, 2 * np.pi, len(ours), endpoint=False).tolist()
    else:
        elements = theirs.grid(type="regular", N=len(ours))
    if len(elements) == len(ours):
        motions = [
            _e2cnn_motion(space, g) if e2cnn else space.basespace_action(g) for g in elements
        ]
        same = np.isclose(ours[:, None], np.array(motions), atol=1e-6).all((2, 3))
        if same.any(1).all():
            return group, [elements[index] for index in same.argmax(1)]
    raise ValueError(f"{theirs} is not {group.name}")


@cache
def translated(space: Space, field: Field) -> Representation:
    """Return one of a peer's fields as ours, in the peer's channels, or raise `ValueError`."""
    group, elements = _same_group(space)
    return from_action(group, np.array([field.representation(element) for element in elements]))


def any_group(ndim: int) -> Group[Any]:
    """Return a group to name where an op needs only the number of axes."""
    if ndim not in (2, 3):
        raise Unsupported("it is not on images or volumes")
    return group_named("C1" if ndim == 2 else "O")


@cache
def scalars_name(ndim: int, size: int) -> str:
    """Return a name for `size` channels that share a norm's statistics, whatever their group."""
    group = any_group(ndim)
    try:
        return from_action(group, np.tile(np.eye(size), (len(group.quadrature()[0]), 1, 1))).name
    except ValueError as limit:
        raise Unsupported(str(limit)) from None
