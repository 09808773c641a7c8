"""Sets of rotations of space, at which a function on them or on the sphere is evaluated."""

from functools import cache
from typing import Any

import numpy as np

from sanain_fast.steerable.group import Array, Group
from sanain_fast.steerable.quotients import Fourier


def from_quaternions(quaternions: Array) -> Array:
    """Return the rotations of [n, 4] quaternions of any length, whose real parts come last."""
    units = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    cross = np.cross(np.eye(3), units[:, None, :3])  # the matrices of v ↦ axis × v
    return np.eye(3) + 2 * units[:, 3, None, None] * cross + 2 * cross @ cross


def quaternion(rotation: Array) -> Array:
    """Undo `from_quaternions`. The largest entry of the result is positive."""
    trace = np.trace(rotation)
    outer = np.empty((4, 4))  # four times the quaternion's product with itself
    outer[:3, :3] = rotation + rotation.T + (1 - trace) * np.eye(3)
    outer[3, :3] = outer[:3, 3] = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    outer[3, 3] = 1 + trace
    row = outer[outer.diagonal().argmax()]
    return row / np.linalg.norm(row)


def spiral(count: int) -> Array:
    """Return rotations that take the pole to points which cover the sphere evenly."""
    steps = np.arange(count) + 0.5
    half_tilts, angles = np.arccos(1 - 2 * steps / count) / 2, np.pi * (1 + 5**0.5) * steps
    axes = np.stack([np.cos(angles), np.sin(angles), np.zeros(count)], 1)
    return from_quaternions(np.c_[axes * np.sin(half_tilts)[:, None], np.cos(half_tilts)])


@cache
def spread(group: Group[Any], subgroup: Group[Any] | None, count: int) -> Array:
    """Return elements that are far apart for the richest functions that so many can hold.

    With a subgroup, those are functions on its cosets.
    """
    fourier = Fourier.on(group, subgroup, 1)
    for frequency in range(2, max(map(group.frequency, group.irreps())) + 1):
        if (richer := Fourier.on(group, subgroup, frequency)).size > count:
            break
        fourier = richer
    return group.spread(count, fourier.values_at)
