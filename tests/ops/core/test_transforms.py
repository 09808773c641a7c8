"""Batched gradients, forward mode and vmap, through a model that calls every op."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.nn import FieldBatchNorm, FieldType, SteerableConv
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.registry import OPS
from tests.harness import relative_error

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def case():
    """A function, a point, and the Jacobian there from the native kernels."""
    fields = FieldType("C4", 2)
    layers = sf.nn.Sequential(
        SteerableConv(FieldType("C4", 1, "trivial"), fields, 3),
        FieldBatchNorm(fields, activation="elu"),
        SteerableConv(fields, fields, 3, padding=1),
        FieldBatchNorm(fields, activation="elu", pool="avg"),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
    )
    model, x = sf.SANAIN(layers).eval(), torch.randn(1, 1, 6, 7)

    def function(x):
        return model(ops.warp_copies(x, torch.full((1, 1, 2), 0.9), "reflect")[0])[0]

    with backends.record() as calls:
        expected = jacobian(function, x)
    assert {name for _, name in calls} == {"native"} and len(calls) == 5
    return function, x, expected


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorised_jacobian(case, strategy):
    function, x, expected = case
    assert relative_error(jacobian(function, x, vectorize=True, strategy=strategy), expected) < 1e-5


def test_batched_gradients(case):
    function, x, expected = case
    y, seeds = function(x.requires_grad_()), torch.eye(8)
    mapped = torch.vmap(lambda seed: torch.autograd.grad(y, x, seed, retain_graph=True))(seeds)
    for (found,) in (mapped, torch.autograd.grad(y, x, seeds, is_grads_batched=True)):
        assert relative_error(found, expected) < 1e-5 and not found.requires_grad


def test_forward_mode(case):
    function, x, expected = case
    tangent = torch.randn_like(x)
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent
    assert relative_error(found, expected.flatten(1) @ tangent.flatten()) < 1e-5


def test_vmap_runs_each_op_once_for_the_whole_batch(case):
    function, x, _ = case
    batch = torch.randn(3, *x.shape)
    with backends.record() as calls:
        found = torch.vmap(function)(batch)
    assert calls["warp_conv", "reference"] == 1 and {op for op, _ in calls} <= set(OPS)
    assert relative_error(found, torch.stack(list(map(function, batch)))) < 1e-5
