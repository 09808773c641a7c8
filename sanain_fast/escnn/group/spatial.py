"""The groups of space: SO(3), the rotations of a cube and an icosahedron, and their inversions."""

from functools import cache
from typing import Any

import numpy as np

from sanain_fast._checks import whole_number
from sanain_fast.escnn._lacking import lacks, refuse
from sanain_fast.escnn.group import planar
from sanain_fast.escnn.group.base import Group, GroupElement, Subgroup
from sanain_fast.escnn.group.representation import Id, Representation, change_basis
from sanain_fast.steerable import grids
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.groups.inversion import Signed

_FROM_YZX = np.eye(3)[[2, 0, 1]]  # escnn's first irrep lists y, z and x
# Where escnn's elements stand among those of `steerable`.
_CUBE_ORDER = "1 2 3 0 19 15 13 16 14 17 18 12 5 20 10 9 22 4 6 7 21 23 8 11"
_ICOSAHEDRON_ORDER = """
    1 2 3 0 11 7 5 8 6 9 10 4 20 31 33 14 41 59 46 50 39 16 27 54 56 42 52 37 23 28 25 18 51 32 15
    47 45 49 17 26 13 34 55 38 29 57 43 22 24 36 53 19 12 48 44 35 40 30 21 58
"""


@cache
def _by_signed_order(degree: int) -> Array:
    """Return the matrix from our spherical harmonics to the usual real ones, of order -l to l."""
    matrix = np.zeros((2 * degree + 1,) * 2)
    matrix[degree, 0] = 1
    for m in range(1, degree + 1):
        wave = 1j**m * np.array([1, 1j])  # our angles start at y, and theirs at x
        matrix[degree + m, 2 * m - 1 : 2 * m + 1] = wave.real
        matrix[degree - m, 2 * m - 1 : 2 * m + 1] = wave.imag
    return matrix + 0.0


def _signs(motions: Array) -> Array:
    return np.sign(np.linalg.det(motions))[..., None, None]


class Rotations(Group):
    """An element is a quaternion with its real part last ("Q"), or a matrix ("MAT")."""

    PARAM = "Q"
    PARAMETRIZATIONS = ("Q", "MAT")
    subgroup_trivial_id = (False, 1)
    _maximum_frequency = 0

    def _motion(self, value: Any, param: str) -> Array:
        values = np.asarray(value, float)
        if values.shape != (shape := (4,) if param == "Q" else (3, 3)):
            raise ValueError(f"an element as {param!r} has the shape {shape}, got {values.shape}")
        return grids.from_quaternions(values[None])[0] if param == "Q" else values

    def _value(self, motion: Array, param: str) -> Any:
        return grids.quaternion(motion) if param == "Q" else motion.copy()

    def _subgroup(self, id: Id) -> Subgroup:
        match id if isinstance(id, tuple) else (id,):
            case ("so3",):
                found = Subgroup(SO3(self._maximum_frequency))
            case ("octa",):
                found = Subgroup(Octahedral())
            case ("ico",):
                found = Subgroup(Icosahedral())
            case (False, int(turns)):
                found = Subgroup(planar.rotations(turns, self._maximum_frequency))
            case (True | float() as flip, int(turns)):  # twice the angle of a half turn's axis
                by = planar.turn((0.0 if flip is True else flip) - np.pi)
                found = planar.with_flip(turns, self._maximum_frequency, by)
            case _:
                return super()._subgroup(id)
        if not self._motions.contains(found.include(found.group._motions.probes())):
            return super()._subgroup(id)
        return found

    def _standard(self) -> Representation:
        return change_basis(self.irrep(1), _FROM_YZX, "standard")


class SO3(Rotations):
    """All rotations of space."""

    def __init__(self, maximum_frequency: int = 2) -> None:
        super().__init__("SO(3)", "SO3", maximum_frequency)
        self._maximum_frequency = maximum_frequency

    def _ids(self) -> dict[Id, Any]:
        return {(degree,): degree for degree in self._motions.irreps()}

    def _channels(self, irrep: Any) -> Array:
        return _by_signed_order(irrep)

    def _highest(self) -> float:
        return self._maximum_frequency

    def standard_representation(self) -> Representation:
        return self._standard()

    def bl_sphere_representation(self, L: int) -> Representation:
        return self.bl_quotient_representation(L, (False, -1))

    def grid(
        self, type: str, N: int | None = None, seed: planar.Seed = None, *, adj: None = None
    ) -> list[GroupElement]:
        """Return well-spread rotations. "thomson" gives N, and "thomson_cube" 24·N."""
        refuse(adj=adj)
        solids = {"tetra": (Octahedral, 12), "cube": (Octahedral, 24), "ico": (Icosahedral, 60)}
        if type in solids:
            solid, count = solids[type]
            return self._elements(solid()._motions.quadrature()[0][solid()._order()[:count]])
        if type not in ("rand", "thomson", "thomson_cube"):
            raise lacks(f"the grid {type!r} on {self.name}")
        count = whole_number("N", N, 1) * (24 if type == "thomson_cube" else 1)
        if type == "rand":
            return self._elements(grids.from_quaternions(planar.generator(seed).randn(count, 4)))
        return self._elements(grids.spread(self._motions, None, count))

    def sphere_grid(
        self, type: str, N: int | None = None, seed: planar.Seed = None, *, adj: None = None
    ) -> list[GroupElement]:
        """Return rotations that take the pole to well-spread points."""
        refuse(adj=adj)
        if type in ("tetra", "cube", "ico"):
            motions = self._motions_of(self.grid(type))
            _, firsts = np.unique(motions[:, :, 2].round(6) + 0.0, axis=0, return_index=True)
            return self._elements(motions[firsts])
        if type == "rand":
            return self.grid(type, N, seed)
        if type in ("thomson", "fibonacci"):
            return self._elements(grids.spiral(whole_number("N", N, 1)))
        if type != "thomson_cube":
            raise lacks(f"the grid {type!r} on the sphere")
        count = 24 * whole_number("N", N, 1)
        return self._elements(grids.spread(self._motions, group_named("SO2z"), count))


class Octahedral(Rotations):
    """The 24 rotations of a cube."""

    def __init__(self) -> None:
        super().__init__("Octahedral", "O")

    def _ids(self) -> dict[Id, Any]:
        return {(0,): "A1", (1,): "T1", (-1,): "T2", (2,): "E", (3,): "A2"}

    def _channels(self, irrep: Any) -> Array:
        return _FROM_YZX.T if irrep == "T1" else super()._channels(irrep)

    def _attributes(self, id: Id) -> dict[str, int]:
        raise lacks(f"frequencies of the irreps of {self.name}")

    def _order(self) -> list[int]:
        return list(map(int, _CUBE_ORDER.split()))

    @property
    def standard_representation(self) -> Representation:
        return self._standard()


class Icosahedral(Rotations):
    """The 60 rotations of an icosahedron."""

    def __init__(self) -> None:
        super().__init__("Icosahedral", "I")

    def _ids(self) -> dict[Id, Any]:
        return {(0,): "A", (1,): "T1", (2,): "H", (3,): "T2", (4,): "G"}

    def _channels(self, irrep: Any) -> Array:
        degree = {"T1": 1, "H": 2}.get(irrep)
        return _by_signed_order(degree) if degree else super()._channels(irrep)

    def _order(self) -> list[int]:
        return list(map(int, _ICOSAHEDRON_ORDER.split()))

    @property
    def standard_representation(self) -> Representation:
        return self._standard()


class WithInversion(Group):
    """A group of rotations, times the inversion p → -p.

    An element is a pair of 0 or 1 inversions and a rotation.
    """

    def __init__(self, rotations: Group, name: str) -> None:
        inner = rotations._motions.name
        motions = {"SO3": "O3", "O": "Oh", "I": "Ih"}.get(inner, f"{inner}i")
        super().__init__(name, motions, rotations, name)
        self.PARAM, self.PARAMETRIZATIONS = rotations.PARAM, rotations.PARAMETRIZATIONS
        self.subgroup_trivial_id = "trivial"
        self.inversion = GroupElement(self, -np.eye(3))
        self._rotations = rotations

    def _motion(self, value: Any, param: str) -> Array:
        inverts, rotation = value
        return (-1) ** inverts * self._rotations._motion(rotation, param)

    def _value(self, motion: Array, param: str) -> Any:
        sign = _signs(motion)
        return int(sign.item() < 0), self._rotations._value(sign * motion, param)

    def _ids(self) -> dict[Id, Any]:
        inner = self._rotations._by_id.items()
        return {((odd,), id, 0): Signed(irrep, odd) for odd in (0, 1) for id, irrep in inner}

    def irrep(self, *id: Id) -> Any:
        is_short = len(id) == 2 and isinstance(id[0], tuple)
        return super().irrep(*id, 0) if is_short else super().irrep(*id)

    def _channels(self, irrep: Any) -> Array:
        return self._rotations._channels(irrep.irrep)

    def _attributes(self, id: Id) -> dict[str, int]:
        raise lacks(f"frequencies of the irreps of {self.name}")

    def _order(self) -> list[int]:
        inner = self._rotations._order()
        return inner + [len(inner) + place for place in inner]

    def _highest(self) -> float:
        return self._rotations._highest()

    def _subgroup(self, id: Id) -> Subgroup:
        return Subgroup(planar.CyclicGroup(1)) if id == "trivial" else super()._subgroup(id)


class O3(WithInversion):
    """All rotations and reflections of space. The irrep (j, l) is odd under inversion if j is 1."""

    _rotations: SO3

    def __init__(self, maximum_frequency: int = 3) -> None:
        super().__init__(SO3(maximum_frequency), "O(3)")
        self._arguments = (maximum_frequency,)
        self.subgroup_trivial_id = (False, False, 1)

    def _ids(self) -> dict[Id, Any]:
        return dict(sorted(((irrep.odd, irrep.irrep), irrep) for irrep in self._motions.irreps()))

    def _attributes(self, id: Id) -> dict[str, int]:
        return {"inv_frequency": id[0], "frequency": id[1]}

    def _subgroup(self, id: Id) -> Subgroup:
        match id if isinstance(id, tuple) else (id,):
            case ("o3",) | (True, "so3"):
                return Subgroup(self)
            case ("so3",):
                return Subgroup(self._rotations)
            case (False, *inner):
                return self._rotations._subgroup(tuple(inner))
            case (True, False, 1):
                return Subgroup(planar.CyclicGroup(2), lambda m: m[:, :1, :1] * np.eye(3))
            case (True, *inner):
                rotations, include = self._rotations._subgroup(tuple(inner))
                return Subgroup(inverted(rotations), lambda m: _signs(m) * include(_signs(m) * m))
            case ("cone", int(turns)):
                return self._subgroup(("cone", 0.0, turns))
            case ("cone", float(angle), int(turns)):
                mirror = planar.turn(-angle - np.pi) @ np.diag([1, 1, -1])
                return planar.with_flip(turns, self._rotations._maximum_frequency, mirror)
        raise lacks(f"the subgroup {id!r} of {self.name}")

    def standard_representation(self) -> Representation:
        return change_basis(self.irrep(1, 1), _FROM_YZX, "standard")

    def bl_sphere_representation(self, L: int) -> Representation:
        return self.bl_quotient_representation(L, ("cone", -1))

    def grid(
        self, type: str, N: int | None = None, seed: planar.Seed = None, *, adj: None = None
    ) -> list[GroupElement]:
        """Return a grid of SO(3) and then its inversion, or for "rand" N elements."""
        draws = planar.generator(seed)
        motions = self._rotations._motions_of(self._rotations.grid(type, N, draws, adj=adj))
        if type == "rand":
            return self._elements(motions * draws.choice([-1, 1], (len(motions), 1, 1)))
        return self._elements(np.concatenate([motions, -motions]))

    def sphere_grid(
        self, type: str, N: int | None = None, seed: planar.Seed = None, *, adj: None = None
    ) -> list[GroupElement]:
        rotations = self._rotations.sphere_grid(type, N, seed, adj=adj)
        return self._elements(self._rotations._motions_of(rotations))


def inverted(rotations: Group) -> Group:
    if not isinstance(rotations, planar.Planar):
        return WithInversion(rotations, f"Full{rotations.name}")
    name = "FullCylindrical" if rotations._flips else "Cylindrical"
    return WithInversion(rotations, name if rotations.continuous else f"{name}Discrete")
