"""The groups and representations of `escnn.group`, as far as models use them."""

from sanain_fast.escnn._lacking import missing_names
from sanain_fast.escnn.group.base import Group, GroupElement
from sanain_fast.escnn.group.planar import O2, SO2, CyclicGroup, DihedralGroup
from sanain_fast.escnn.group.representation import (
    IrreducibleRepresentation,
    Representation,
    change_basis,
    directsum,
    disentangle,
)
from sanain_fast.escnn.group.spatial import O3, SO3, Icosahedral, Octahedral, inverted

__all__ = [
    "O2",
    "O3",
    "SO2",
    "SO3",
    "CyclicGroup",
    "DihedralGroup",
    "Group",
    "GroupElement",
    "Icosahedral",
    "IrreducibleRepresentation",
    "Octahedral",
    "Representation",
    "change_basis",
    "cyclic_group",
    "dihedral_group",
    "directsum",
    "disentangle",
    "full_ico_group",
    "full_octa_group",
    "ico_group",
    "o2_group",
    "o3_group",
    "octa_group",
    "so2_group",
    "so3_group",
    "trivial_group",
]
__getattr__ = missing_names(__name__)


def trivial_group() -> CyclicGroup:
    """The group of one element."""
    return CyclicGroup(1)


def cyclic_group(N: int) -> CyclicGroup:
    """The `N` rotations of a regular polygon."""
    return CyclicGroup(N)


def dihedral_group(N: int) -> DihedralGroup:
    """The `N` rotations and `N` mirrors of a regular polygon."""
    return DihedralGroup(N)


def so2_group(maximum_frequency: int = 3) -> SO2:
    """All rotations of the plane."""
    return SO2(maximum_frequency)


def o2_group(maximum_frequency: int = 3) -> O2:
    """All rotations and mirrors of the plane."""
    return O2(maximum_frequency)


def so3_group(maximum_frequency: int = 2) -> SO3:
    """All rotations of space."""
    return SO3(maximum_frequency)


def o3_group(maximum_frequency: int = 2) -> O3:
    """All rotations and mirrors of space."""
    return O3(maximum_frequency)


def octa_group() -> Octahedral:
    """The cube's 24 rotations."""
    return Octahedral()


def ico_group() -> Icosahedral:
    """The icosahedron's 60 rotations."""
    return Icosahedral()


def full_octa_group() -> Group:
    """The cube's rotations, with the inversion."""
    return inverted(Octahedral())


def full_ico_group() -> Group:
    """The icosahedron's rotations, with the inversion."""
    return inverted(Icosahedral())
