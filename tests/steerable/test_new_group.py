"""A group is one new file: the layers and kernels take it with no other change."""

import sys

import pytest
import torch

import sanain_fast as sf
from sanain_fast.nn import FieldBatchNorm, FieldType, Sequential, SteerableConv
from sanain_fast.ops.core import backends
from sanain_fast.ops.native import steerable_conv as native
from sanain_fast.ops.steerable_conv import SteerableConv as Call
from sanain_fast.steerable import groups
from sanain_fast.steerable.basis import filter_basis
from tests.harness import assert_matches_reference, leaf

# The group of a brick's three half turns, and that of a mirror in the diagonal of a square.
FILE = """
import numpy as np
from sanain_fast.steerable.group import Group

class Brick(Group):
    spellings = ("Brick",)
    name, ndim, finite, trivial, max_kernel_size = "Brick", 3, True, 0, 3
    table = np.array([[1.0, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    motions = np.array([np.diag(signs) for signs in table[1:].T])

    @classmethod
    def named(cls, name):
        return cls() if name == cls.name else None

    def irreps(self):
        return list(range(len(self.table)))

    def matrices(self, irrep, motions):
        elements = np.einsum("gij,hij->gh", motions, self.motions).argmax(1)
        return self.table[irrep, elements, None, None]

    def quadrature(self):
        return self.motions, np.full(len(self.motions), 1 / len(self.motions))

    def regular(self):
        return [(i, row[None] / len(row) ** 0.5) for i, row in enumerate(self.table)]

    def highest_frequency(self, radius, kernel_size):
        return radius

    def harmonics(self, frequency, directions):
        if frequency == 0:
            return [(0, np.ones_like(directions[:1]))]
        return [(axis + 1, line[None]) for axis, line in enumerate(directions)]

    def couplings(self, target, source, stencil):
        return [np.ones((1, 1, 1))] if target == source ^ stencil else []

class Diagonal(Brick):
    spellings = ("Diagonal",)
    name, ndim = "Diagonal", 2
    table = np.array([[1.0, 1], [1, -1]])
    motions = np.array([np.eye(2), np.eye(2)[::-1]])

    def harmonics(self, frequency, directions):
        x, y = directions[:, None]
        return [(0, x + y), (1, x - y)] if frequency else [(0, np.ones_like(x))]
"""


@pytest.fixture(scope="module", autouse=True)
def new_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    (folder / "added.py").write_text(FILE)
    groups.__path__.append(str(folder))
    yield
    groups.__path__.remove(str(folder))
    del sys.modules[f"{groups.__name__}.added"]


def network(group):
    image, hidden = FieldType(group, 2, "trivial"), FieldType(group, 3)
    norm = FieldBatchNorm(hidden, activation="relu")
    return Sequential(SteerableConv(image, hidden, 3), norm, SteerableConv(hidden, hidden, 3))


@pytest.mark.parametrize(
    ("group", "size", "route"),
    [("Brick", (5, 6, 7), "harmonic (native)"), ("Diagonal", (6, 7), "reference")],
)
def test_its_layers_are_equivariant(group, size, route):
    with backends.record(routes=True) as calls:
        errors = sf.check_equivariance(network(group), torch.randn(2, 2, *size))
    assert len(errors) == FieldType(group, 1).channels and max(errors.values()) < 1e-5
    assert {title for op, title in calls if op == "steerable_conv"} == {route}


@pytest.mark.parametrize("backend", ["native", "triton"])
def test_the_kernels_take_it(backend):
    field, op = "Brick.regular", torch.ops.sanain_fast.steerable_conv
    tensors = leaf(1, 8, 3, 4, 3), leaf(3, 2, len(filter_basis(field, field, 3, 1))), leaf(3)
    assert_matches_reference(backend, op, *tensors, field, field, 3, [1] * 3, [1] * 3, 1)


def test_the_native_kernel_refuses_stencils_that_it_cannot_fold():
    with sf.use_backend("native"), pytest.raises(RuntimeError, match="neither even nor odd"):
        network("Diagonal")(torch.randn(1, 2, 6, 6))
    basis = filter_basis("Diagonal.regular", "Diagonal.regular", 3, 1)
    call = Call(torch.randn(1, 2, 4, 4), torch.randn(1, 1, len(basis)), None, basis, [1, 1], [0, 0])
    with pytest.raises(ValueError, match="neither even nor odd"):
        native.forward(call)
