"""Seeded convolutions between random fields of every group."""

from random import Random

import pytest
import torch

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.ops.core import backends
from sanain_fast.steerable.basis import filter_basis
from sanain_fast.steerable.groups import group_named
from tests.harness import assert_matches_reference, leaf
from tests.steerable import drawn


@pytest.mark.parametrize("name", drawn.GROUPS)
def test_the_native_kernel_matches_the_reference(name):
    random, ndim = Random(name), group_named(name).ndim
    source, target = drawn.fields(random, name), drawn.fields(random, name)
    size = random.choice([1, 3, 4, 5] if ndim == 2 else [3])
    filters = len(filter_basis(source.field, target.field, size, 1))
    x = leaf(2, source.channels, *(random.randint(4, 7) for _ in range(ndim)))
    geometry = [random.randint(1, 2) for _ in range(ndim)], [size // 2] * ndim
    options = None, source.field, target.field, size, *geometry, 1
    op = torch.ops.sanain_fast.steerable_conv
    assert_matches_reference("native", op, x, leaf(target.count, source.count, filters), *options)


@pytest.mark.parametrize(
    ("name", "shape"), [("SO3", [7, 7, 7]), ("I", [7, 7, 7]), ("D4z", [2, 5, 5]), ("D2", [1, 7])]
)
def test_the_native_kernel_takes_degree_three_and_uneven_sides(name, shape):
    field = FieldType(name, 1, "trivial+vector")
    weight = leaf(2, 1, len(filter_basis(field.field, field.field, shape, 1)))
    x, ones = leaf(1, field.channels, *(side + 1 for side in shape)), [1] * len(shape)
    options = None, field.field, field.field, shape, ones, ones, 1
    assert_matches_reference("native", ops.steerable_conv, x, weight, *options)


@pytest.mark.parametrize("name", drawn.GROUPS)
def test_a_trained_convolution_is_equivariant_on_the_harmonic_route(name):
    random, ndim = Random(f"trained {name}"), group_named(name).ndim
    source, target = drawn.fields(random, name), drawn.fields(random, name)
    conv = SteerableConv(source, target, 3, padding=1).double()
    x = torch.randn(1, source.channels, *[2, 3, 4][-ndim:], dtype=torch.float64)
    with backends.record(routes=True) as calls:
        goal, optimizer = torch.rand_like(conv(x)), torch.optim.Adam(conv.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (conv(x) - goal).square().mean().backward()
            optimizer.step()
        assert conv.bias.abs().min() > 0
        drawn.assert_equivariant(conv, x, name)
    assert {title for op, title in calls if op != "affine_warp"} == {"harmonic (native)"}


@pytest.mark.parametrize("name", ["O2", "SO3", "SO2z"])
def test_turns_off_the_grid_are_close_on_a_smooth_input(name):
    group = group_named(name)
    image, flow = FieldType(name, 1, "trivial"), FieldType(name, 1, "vector")
    conv = SteerableConv(image, flow, 3, padding=1, bias=False)
    axes = torch.meshgrid([torch.linspace(-1, 1, 21)] * group.ndim, indexing="ij")
    x = torch.exp(-6 * sum((axis - 0.1 * n) ** 2 for n, axis in enumerate(axes)))[None, None]
    assert 1e-4 < max(sf.check_equivariance(conv, x).values()) < 0.1
    scalars = FieldType(name, group.ndim, "trivial")
    assert max(sf.check_equivariance(conv, x, out_type=scalars).values()) > 0.3
