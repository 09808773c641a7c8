"""The groups of the plane: C_N, D_N, SO(2) and O(2)."""

from typing import Any

import numpy as np

from sanain_fast._checks import whole_number
from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn.group.base import Group, GroupElement, Subgroup
from sanain_fast.escnn.group.representation import Id, Representation
from sanain_fast.steerable.group import Array

FLIP = np.diag([-1.0, 1.0, -1.0])
Seed = int | np.random.RandomState | None


def turn(angle: float) -> Array:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def with_flips_moved(motions: Array, by: Array) -> Array:
    """Return the rotations as they are, and each flip followed by another motion."""
    return np.where(motions[:, 2:, 2:] < 0, by @ motions, motions)


def generator(seed: Seed) -> Any:
    """Without a seed, `np.random.seed` decides."""
    return np.random.RandomState(seed) if isinstance(seed, int) else seed or np.random


def rotations(turns: int, maximum_frequency: int) -> "Planar":
    return SO2(maximum_frequency) if turns == -1 else CyclicGroup(turns)


def with_flip(turns: int, maximum_frequency: int, by: Array) -> Subgroup:
    """Return so many rotations with the flip `by @ FLIP`. A flip by itself counts as C2."""
    if turns == 1:
        flip = by @ FLIP
        return Subgroup(CyclicGroup(2), lambda m: np.where(m[:, :1, :1] < 0, flip, np.eye(3)))
    group = O2(maximum_frequency) if turns == -1 else DihedralGroup(turns)
    return Subgroup(group, lambda motions: with_flips_moved(motions, by))


class Planar(Group):
    """An element is a rotation, or a pair of 0 or 1 flips and the rotation after them."""

    def __init__(self, name: str, turns: int, flips: bool, argument: int) -> None:
        infinite, finite = ("O2", f"D{turns}") if flips else ("SO2", f"C{turns}")
        super().__init__(name, f"{infinite if turns == -1 else finite}z", argument)
        self.rotation_order = turns
        self.PARAMETRIZATIONS = ["radians"] if turns == -1 else ["int", "radians"]
        self.PARAM = self.PARAMETRIZATIONS[0]
        self.subgroup_trivial_id = (None, 1) if flips else 1
        self._flips = flips
        self._maximum_frequency = argument if turns == -1 else 0

    def _angle(self, rotation: float, param: str) -> float:
        return 2 * np.pi * rotation / self.rotation_order if param == "int" else rotation

    def _motion(self, value: Any, param: str) -> Array:
        flip, rotation = value if self._flips else (0, value)
        return turn(self._angle(rotation, param)) @ (FLIP if flip % 2 else np.eye(3))

    def _value(self, motion: Array, param: str) -> Any:
        rotation = float(np.arctan2(-motion[0, 1], motion[1, 1]) % (2 * np.pi))
        if param == "int":
            rotation = round(rotation / self._angle(1, param)) % self.rotation_order
        return (int(motion[2, 2] < 0), rotation) if self._flips else rotation

    def _ids(self) -> dict[Id, Any]:
        waves = self._motions.irreps()
        if not self._flips:
            return {(wave.frequency,): wave for wave in waves}
        ids = {(int(wave.axes != (1,)), wave.frequency): wave for wave in waves}
        return {id: ids[id] for id in sorted(ids, key=lambda id: (id[1], id[1] and -id[0]))}

    def _highest(self) -> float:
        return self._maximum_frequency

    def _subgroup(self, id: Id) -> Subgroup:
        if isinstance(id, tuple) != self._flips:
            form = "(flip or None, rotations)" if self._flips else "a number of rotations"
            raise ValueError(f"a subgroup of {self.name} is named by {form}, got {id!r}")
        flip, turns = id if self._flips else (None, id)
        if turns != self.rotation_order:
            self._check_divides(turns)
        if flip is None:
            return Subgroup(rotations(turns, self._maximum_frequency))
        return with_flip(turns, self._maximum_frequency, turn(self._angle(flip, self.PARAM)))

    def _check_divides(self, turns: int) -> None:
        whole_number("the number of rotations", turns, 1)
        if not self.continuous and self.rotation_order % turns:
            raise ValueError(f"{self.name} has no subgroup of {turns} rotations")

    def _grid(self, type: str, count: int, seed: Seed = None) -> list[GroupElement]:
        if type == "regular":
            self._check_divides(count)
            turns = np.array([turn(2 * np.pi * n / count) for n in range(count)])
            return self._elements(np.concatenate([turns, turns @ FLIP]) if self._flips else turns)
        if type != "rand":
            raise lacks(f"the grid {type!r} on {self.name}")
        if not self.continuous:
            return [self.sample() for _ in range(count)]
        flips, angles = generator(seed).random((2, count))
        turns = np.array([turn(2 * np.pi * angle) for angle in angles])
        flipped = self._flips & (flips < 0.5)
        return self._elements(np.where(flipped[:, None, None], turns @ FLIP, turns))


class CyclicGroup(Planar):
    """N equal rotations."""

    def __init__(self, N: int) -> None:
        super().__init__(f"C{N}", whole_number("N", N, 1), False, N)
        self.N = N

    def grid(self, type: str, N: int) -> list[GroupElement]:
        return self._grid(type, N)


class DihedralGroup(Planar):
    """N equal rotations, with and without a flip."""

    def __init__(self, N: int) -> None:
        super().__init__(f"D{N}", whole_number("N", N, 1), True, N)
        self.reflection = self.element((1, 0))

    def grid(self, type: str, N: int) -> list[GroupElement]:
        return self._grid(type, N)


class SO2(Planar):
    """All rotations of the plane."""

    def __init__(self, maximum_frequency: int = 6) -> None:
        super().__init__("SO(2)", -1, False, maximum_frequency)

    def grid(self, N: int, type: str = "regular", seed: Seed = None) -> list[GroupElement]:
        return self._grid(type, N, seed)

    def standard_representation(self) -> Representation:
        return self.irrep(1)


class O2(Planar):
    """All rotations and reflections of the plane."""

    def __init__(self, maximum_frequency: int = 6) -> None:
        super().__init__("O(2)", -1, True, maximum_frequency)
        self.reflection = self.element((1, 0.0))

    def grid(self, N: int, type: str = "regular", seed: Seed = None) -> list[GroupElement]:
        return self._grid(type, N, seed)

    def standard_representation(self) -> Representation:
        return self.irrep(1, 1)

    def _coset_leaders(self, id: Id) -> list[GroupElement]:
        return [self.identity, self.reflection] if id == (None, -1) else super()._coset_leaders(id)
