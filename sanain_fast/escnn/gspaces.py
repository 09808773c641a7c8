"""The spaces of `escnn.gspaces`: a group, and how it moves the plane or space."""

from collections.abc import Callable, Iterator
from functools import cache
from math import pi
from typing import TYPE_CHECKING, Any

import numpy as np

from sanain_fast.escnn._lacking import lacks, missing_names, refuse
from sanain_fast.escnn._value import Value, digest
from sanain_fast.escnn.group import O2, O3, Group, GroupElement, planar
from sanain_fast.escnn.group.representation import Id, IrreducibleRepresentation, Representation
from sanain_fast.steerable import representation as steerable
from sanain_fast.steerable.decomposition import pulled_back, split
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.groups import group_with

if TYPE_CHECKING:
    from sanain_fast.escnn.nn import FieldType

__all__ = [
    "GSpace",
    "GSpace0D",
    "GSpace2D",
    "GSpace3D",
    "conicalOnR3",
    "cylindricalOnR3",
    "dihedralOnR3",
    "flip2dOnR2",
    "flipRot2dOnR2",
    "flipRot3dOnR3",
    "fullCylindricalOnR3",
    "fullIcoOnR3",
    "fullOctaOnR3",
    "icoOnR3",
    "invOnR3",
    "mirOnR3",
    "no_base_space",
    "octaOnR3",
    "rot2dOnR2",
    "rot2dOnR3",
    "rot3dOnR3",
    "trivialOnR2",
    "trivialOnR3",
]
__getattr__ = missing_names(__name__)


class GSpace(Value):
    """A group that moves an image or a volume. Take it from a function of this module."""

    dimensionality: int

    def __init__(self, whole: Group, ids: tuple[Id, ...]) -> None:
        """The group is reached from `whole` by these subgroups, each within the one before."""
        self._whole, self._ids, self._inclusions = whole, ids, []
        self.fibergroup = whole
        for id in ids:
            self.fibergroup, include = self.fibergroup._subgroup(id)
            self._inclusions.append(include)
        motions = self._moves(self.fibergroup._motions.probes())
        self.name = f"{self.fibergroup.name}_on_R{self.dimensionality}"
        found = group_with(motions, finite=not self.fibergroup.continuous)
        if found is None:
            raise lacks(
                f"{self.name} with its axes where {' and '.join(map(repr, ids))} puts them. "
                "Its mirrors or half turns must include the one about the vertical, axis=pi/2"
            )
        self._group = found
        self._key = digest(self.name, self.fibergroup._key, (motions.round(6) + 0.0).tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return _space, (type(self), self._whole, self._ids)

    def __repr__(self) -> str:
        return self.name

    def _moves(self, motions: Array) -> Array:
        """Return how elements of the fibre group move the space."""
        for include in reversed(self._inclusions):
            motions = include(motions)
        return motions

    def _field(self, field: Representation) -> steerable.Representation:
        """Return a kind of field as the ops know it, with the same channels."""
        return _field(self, field)

    def type(self, *representations: Representation) -> "FieldType":
        from sanain_fast.escnn.nn import FieldType  # which imports torch

        return FieldType(self, representations)

    def restrict(
        self, id: Id
    ) -> tuple[
        "GSpace",
        Callable[[GroupElement], GroupElement],
        Callable[[GroupElement], GroupElement | None],
    ]:
        _, inclusion, restriction = self.fibergroup.subgroup(id)
        return _space(type(self), self._whole, (*self._ids, id)), inclusion, restriction

    @property
    def basespace_action(self) -> Representation | None:
        if not self.dimensionality:
            return None
        group = self.fibergroup._motions
        parts = split(group, self._moves(group.quadrature()[0]))
        return Representation(
            self.fibergroup, "basespace", parts=parts, supports=("norm", "gated"), made_of=self._key
        )

    @property
    def irreps(self) -> list[IrreducibleRepresentation]:
        return self.fibergroup.irreps()

    @property
    def representations(self) -> dict[str, Representation]:
        return self.fibergroup.representations

    @property
    def trivial_repr(self) -> Representation:
        return self.fibergroup.trivial_representation

    @property
    def regular_repr(self) -> Representation:
        return self.fibergroup.regular_representation

    @property
    def testing_elements(self) -> Iterator[GroupElement]:
        return self.fibergroup.testing_elements()

    def irrep(self, *id: Id) -> IrreducibleRepresentation:
        return self.fibergroup.irrep(*id)

    def quotient_repr(self, subgroup_id: Id) -> Representation:
        return self.fibergroup.quotient_representation(subgroup_id)

    def induced_repr(self, subgroup_id: Id, repr: Representation) -> Representation:
        return self.fibergroup.induced_representation(subgroup_id, repr)


def _space(kind: type[GSpace], whole: Group, ids: tuple[Id, ...]) -> GSpace:
    space = object.__new__(kind)
    GSpace.__init__(space, whole, ids)
    return space


@cache
def _field(space: GSpace, field: Representation) -> steerable.Representation:
    own = space.fibergroup._motions
    motions, weights = own.quadrature()
    parts = pulled_back(field._parts, own, motions, space._group, (space._moves(motions), weights))
    return steerable.from_parts(space._group, parts, digest(space._key, field._key))


class GSpace0D(GSpace):
    """A group that only mixes the channels of [batch, channels]."""

    dimensionality = 0

    def __init__(self, G: Group) -> None:
        super().__init__(G, ())


class GSpace2D(GSpace):
    """A subgroup of O(2) that moves an image."""

    dimensionality = 2

    def __init__(self, sg_id: Id, maximum_frequency: int = 6) -> None:
        super().__init__(O2(maximum_frequency), (sg_id,))

    def _moves(self, motions: Array) -> Array:
        """escnn's O(2) flips y."""
        return planar.with_flips_moved(super()._moves(motions), -np.eye(3))[:, :2, :2]

    @property
    def flips_order(self) -> int:
        return int((np.linalg.det(self._group.probes()) < 0).any())

    @property
    def rotations_order(self) -> int:
        return self.fibergroup.order() // (1 + self.flips_order)


class GSpace3D(GSpace):
    """A subgroup of O(3) that moves a volume."""

    dimensionality = 3

    def __init__(self, sg_id: Id, maximum_frequency: int = 2) -> None:
        super().__init__(O3(maximum_frequency), (sg_id,))


def no_base_space(G: Group) -> GSpace0D:
    """The space of features without pixels, as `Linear` takes them."""
    return GSpace0D(G)


def rot2dOnR2(N: int = -1, maximum_frequency: int = 6) -> GSpace2D:
    """N equal rotations of an image, or all of them for -1."""
    return GSpace2D((None, N), maximum_frequency)


def flipRot2dOnR2(N: int = -1, maximum_frequency: int = 6, axis: float = pi / 2) -> GSpace2D:
    """The same, with the mirror whose line lies at the angle `axis`."""
    return GSpace2D((2.0 * axis, N), maximum_frequency)


def flip2dOnR2(axis: float = pi / 2) -> GSpace2D:
    """The plane under one mirror."""
    return flipRot2dOnR2(1, axis=axis)


def trivialOnR2() -> GSpace2D:
    """The plane without a symmetry."""
    return rot2dOnR2(1)


def flipRot3dOnR3(maximum_frequency: int = 2) -> GSpace3D:
    """Space under all rotations and mirrors."""
    return GSpace3D("o3", maximum_frequency)


def rot3dOnR3(maximum_frequency: int = 2) -> GSpace3D:
    """Space under all rotations."""
    return GSpace3D("so3", maximum_frequency)


def icoOnR3() -> GSpace3D:
    """Space under the icosahedron's 60 rotations."""
    return GSpace3D((False, "ico"))


def fullIcoOnR3() -> GSpace3D:
    """Those of `icoOnR3`, with the inversion."""
    return GSpace3D((True, "ico"))


def octaOnR3() -> GSpace3D:
    """Space under the cube's 24 rotations."""
    return GSpace3D((False, "octa"))


def fullOctaOnR3() -> GSpace3D:
    """Those of `octaOnR3`, with the inversion."""
    return GSpace3D((True, "octa"))


def rot2dOnR3(n: int = -1, adjoint: None = None, maximum_frequency: int = 2) -> GSpace3D:
    """Rotations of a volume about its first axis."""
    refuse(adjoint=adjoint)
    return GSpace3D((False, False, n), maximum_frequency)


def dihedralOnR3(
    n: int = -1, axis: float = pi / 2, adjoint: None = None, maximum_frequency: int = 2
) -> GSpace3D:
    """Those of `rot2dOnR3`, with a half turn that overturns the first axis."""
    refuse(adjoint=adjoint)
    return GSpace3D((False, 2.0 * axis, n), maximum_frequency)


def conicalOnR3(
    n: int = -1, axis: float = pi / 2, adjoint: None = None, maximum_frequency: int = 2
) -> GSpace3D:
    """Those of `rot2dOnR3`, with a mirror that keeps the first axis."""
    refuse(adjoint=adjoint)
    return GSpace3D(("cone", 2.0 * axis, n), maximum_frequency)


def cylindricalOnR3(n: int = -1, adjoint: None = None, maximum_frequency: int = 2) -> GSpace3D:
    """Those of `rot2dOnR3`, with the inversion."""
    refuse(adjoint=adjoint)
    return GSpace3D((True, False, n), maximum_frequency)


def fullCylindricalOnR3(
    n: int = -1, axis: float = pi / 2, adjoint: None = None, maximum_frequency: int = 2
) -> GSpace3D:
    """Those of `dihedralOnR3` for half of this `axis`, with the inversion."""
    refuse(adjoint=adjoint)
    return GSpace3D((True, float(axis), n), maximum_frequency)


def mirOnR3(axis: float = pi / 2, adjoint: None = None) -> GSpace3D:
    """Space under one mirror, which keeps the first axis."""
    return conicalOnR3(1, axis, adjoint)


def invOnR3() -> GSpace3D:
    """Space under the inversion."""
    return cylindricalOnR3(1)


def trivialOnR3() -> GSpace3D:
    """Space without a symmetry."""
    return rot2dOnR3(1)
