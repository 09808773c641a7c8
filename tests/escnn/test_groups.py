"""Spaces, elements and fields have escnn's matrices, so that tensors mean the same in both."""

import pickle
from math import pi

import numpy as np
import pytest
import torch

from sanain_fast.escnn import group, gspaces
from tests.escnn.libraries import BOTH

full = pytest.mark.full
SPACES = [
    ("rot2dOnR2", 6),
    ("rot2dOnR2", -1),
    ("flipRot2dOnR2", 4),
    ("flipRot2dOnR2", 3),
    ("flipRot2dOnR2", 4, 6, 0.0),
    ("flipRot2dOnR2", -1),
    ("flipRot2dOnR2", -1, 6, 0.3),
    ("flip2dOnR2",),
    ("trivialOnR2",),
    ("rot3dOnR3",),
    ("flipRot3dOnR3",),
    ("octaOnR3",),
    ("rot2dOnR3", 4),
    ("rot2dOnR3", -1),
    ("dihedralOnR3", 3),
    ("dihedralOnR3", 1),
    ("conicalOnR3", 4),
    ("conicalOnR3", -1, 0.3),
    ("cylindricalOnR3", 3),
    ("mirOnR3",),
    ("invOnR3",),
    ("trivialOnR3",),
]
SLOW = [
    ("icoOnR3",),
    ("fullOctaOnR3",),
    ("fullIcoOnR3",),
    ("dihedralOnR3", -1),
    ("cylindricalOnR3", 2),
    ("cylindricalOnR3", -1),
    ("fullCylindricalOnR3", 4),
    ("fullCylindricalOnR3", 3, pi),
    ("fullCylindricalOnR3", -1),
]
every_space = pytest.mark.parametrize(
    "space", [*SPACES, *(pytest.param(each, marks=full) for each in SLOW)], ids=str
)
# escnn finds the bases of these irreps numerically, so only their traces are ours too.
NUMERICAL = {"Octahedral": [(-1,), (2,)], "Icosahedral": [(3,), (4,)]}


def spaces(name, *arguments):
    return [getattr(library.gspaces, name)(*arguments) for library in BOTH]


def elements(theirs, ours):
    """Return pairs of equal elements: all in their order, or some that escnn draws."""
    if theirs.order() > 0:
        return list(zip(theirs.elements, ours.elements, strict=True))
    np.random.seed(0)
    return [(each, ours.element(each.value)) for each in (theirs.sample() for _ in range(8))]


def assert_same_field(theirs, ours):
    assert sorted(theirs.irreps) == sorted(ours.irreps)
    assert ours.supported_nonlinearities == theirs.supported_nonlinearities - {
        "concatenated",
        "vectorfield",
    }
    for a, b in elements(theirs.group, ours.group):
        np.testing.assert_allclose(ours(b), theirs(a), atol=1e-7)
    blocks = [torch.tensor(ours.group.irrep(*id)(b)) for id in ours.irreps]
    rebuilt = ours.change_of_basis @ torch.block_diag(*blocks).numpy() @ ours.change_of_basis_inv
    np.testing.assert_allclose(rebuilt, ours(b), atol=1e-9)


@every_space
def test_elements_move_space_alike(space):
    theirs, ours = spaces(*space)
    action = ours.basespace_action
    for a, b in elements(theirs.fibergroup, ours.fibergroup):
        np.testing.assert_allclose(action(b), theirs.basespace_action(a), atol=1e-7)
        assert ours.fibergroup.element(a.value) == ours.fibergroup.element(b.value) == b
        assert b @ ~b == ours.fibergroup.identity
    assert pickle.loads(pickle.dumps(ours)) == ours


@every_space
def test_irreps_and_the_regular_field(space):
    theirs, ours = (each.fibergroup for each in spaces(*space))
    numerical = NUMERICAL.get(theirs.name.removeprefix("Full"), [])
    for irrep in ours.irreps():
        other = theirs.irrep(*irrep.id)
        if irrep.id in numerical or irrep.id[1:2] in [(id,) for id in numerical]:
            for a, b in elements(theirs, ours):
                assert irrep.character(b) == pytest.approx(other.character(a), abs=1e-6)
        else:
            for a, b in elements(theirs, ours):
                np.testing.assert_allclose(irrep(b), other(a), atol=1e-7)
        assert irrep.type == other.type
    if theirs.order() > 0:
        assert [each.id for each in ours.irreps()] == [each.id for each in theirs.irreps()]
        assert_same_field(theirs.regular_representation, ours.regular_representation)


@pytest.mark.parametrize(
    "space, ids",
    [
        (("rot2dOnR2", 8), [4, 2]),
        (("rot2dOnR2", -1), [4]),
        (("flipRot2dOnR2", 8), [(0, 4), (0, 1), 1]),
        (("flipRot2dOnR2", 8), [(2, 4), (None, 2)]),
        (("flipRot2dOnR2", -1), [(pi, 2)]),
        (("flipRot2dOnR2", -1), [(None, -1), 3]),
        (("rot3dOnR3",), [(False, -1)]),
        (("rot3dOnR3",), [(False, 4)]),
        (("rot3dOnR3",), [(True, 4)]),
        (("rot3dOnR3",), ["octa"]),
        (("flipRot3dOnR3",), [("cone", 4)]),
    ],
    ids=str,
)
def test_restriction(space, ids):
    both = spaces(*space)
    fields = [each.basespace_action + each.trivial_repr for each in both]
    for id in ids:
        both = [each.restrict(id)[0] for each in both]
        fields = [each.restrict(id) for each in fields]
        for a, b in elements(*(each.fibergroup for each in both)):
            np.testing.assert_allclose(fields[1](b), fields[0](a), atol=1e-7)
            moved = [each.basespace_action(g) for each, g in zip(both, (a, b), strict=True)]
            np.testing.assert_allclose(*moved, atol=1e-7)


def test_a_restricted_space_equals_the_one_built_directly():
    assert gspaces.flipRot2dOnR2(8).restrict((0, 4))[0] == gspaces.flipRot2dOnR2(4)
    assert gspaces.flipRot2dOnR2(8).restrict((0, 1))[0] == gspaces.flip2dOnR2()
    assert gspaces.flipRot2dOnR2(4, axis=0) != gspaces.flipRot2dOnR2(4)
    assert gspaces.flip2dOnR2() != gspaces.rot2dOnR2(2)


FIELDS = {
    "quotient": lambda g: g.dihedral_group(4).quotient_representation((1, 1)),
    "cyclic quotient": lambda g: g.cyclic_group(8).quotient_representation(2),
    "cube quotient": lambda g: g.octa_group().quotient_representation((False, 4)),
    "induced": lambda g: g.dihedral_group(4).induced_representation(
        (None, 4), g.cyclic_group(4).irrep(1)
    ),
    "induced to O(2)": lambda g: g.o2_group().induced_representation(
        (None, -1), g.so2_group().irrep(2)
    ),
    "product": lambda g: (v := g.so3_group().standard_representation()).tensor(v),
    "sum": lambda g: g.directsum([g.so2_group().irrep(m) for m in (2, 0, 1)]),
    "O(2) functions": lambda g: g.o2_group().bl_regular_representation(2),
    "SO(3) functions": lambda g: g.so3_group().bl_regular_representation(2),
    "O(3) functions": lambda g: g.o3_group().bl_regular_representation(1),
    "sphere": lambda g: g.so3_group().bl_sphere_representation(2),
    "O(3) sphere": lambda g: g.o3_group().bl_sphere_representation(2),
    "spectral": lambda g: g.dihedral_group(4).spectral_regular_representation((0, 0), (1, 1)),
    "disentangled": lambda g: g.disentangle(
        (g.dihedral_group(8).irrep(1, 2) + g.dihedral_group(8).regular_representation).restrict(
            (0, 2)
        )
    )[1][2],
}


@pytest.mark.parametrize("name", FIELDS)
def test_fields(name):
    assert_same_field(*(FIELDS[name](library.group) for library in BOTH))


@pytest.mark.parametrize(
    "space", [("flipRot2dOnR2", 4), ("octaOnR3",), ("conicalOnR3", 2)], ids=str
)
def test_transform(space):
    both = spaces(*space)
    types = [each.type(each.regular_repr, each.basespace_action) for each in both]
    x = torch.randn(2, types[0].size, *[5] * both[0].dimensionality)
    for a, b in elements(*(each.fibergroup for each in both)):
        moved = types[0](x).transform(a).tensor, types[1](x).transform(b).tensor
        torch.testing.assert_close(*moved, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "grid, count",
    [
        (lambda g: g.grid("thomson_cube", N=2), 48),
        (lambda g: g.grid("thomson", N=30), 30),
        (lambda g: g.grid("ico"), 60),
        (lambda g: g.grid("tetra"), 12),
        (lambda g: g.grid("rand", N=7, seed=1), 7),
        (lambda g: g.sphere_grid("thomson_cube", N=1), 24),
        (lambda g: g.sphere_grid("thomson", N=9), 9),
        (lambda g: g.sphere_grid("ico"), 30),
    ],
)
def test_a_grid_has_as_many_rotations_as_escnns(grid, count):
    motions = np.array([each.to("MAT") for each in grid(group.so3_group())])
    assert len(np.unique(motions.round(6), axis=0)) == count
    np.testing.assert_allclose(np.linalg.det(motions), 1)
    np.testing.assert_allclose(motions @ motions.swapaxes(1, 2) - np.eye(3), 0, atol=1e-12)
