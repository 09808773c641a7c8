"""The fused norm and convolution. `tests/rehearsal` covers when a GPU chooses it."""

from dataclasses import replace

import pytest
import torch

from sanain_fast.ops.gpu.norm_conv import ROUTE
from sanain_fast.ops.norm_conv import NormConv
from sanain_fast.steerable.basis import filter_basis
from tests.harness import device_for, poisoned
from tests.rehearsal.calls import assert_matches_reference

DEVICE = device_for("triton")


def leaf(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def call(source, target, kernel, activation, stride=1):
    basis = filter_basis(source, target, kernel, 1)
    x = (2 * leaf(2, 3 * basis.source.size, 3, 5) + 1).detach().half().requires_grad_()
    tensors = x, leaf(3), leaf(3), None, None, leaf(2, 3, len(basis)), leaf(2)
    return NormConv(*tensors, 1e-5, activation, basis, [stride] * 2, [kernel // 2] * 2)


def check(spec):
    assert not ROUTE.obstacle(spec)
    with poisoned():
        assert_matches_reference(ROUTE, spec)


@pytest.mark.parametrize(
    "layer",
    [
        ("C2.regular", "C2.trivial", 1, "relu"),
        ("C1.trivial", "C1.trivial", 3, "elu", 2),
        pytest.param(("C8.regular", "C8.regular", 3, "relu"), marks=pytest.mark.full),
        pytest.param(("D4.regular", "D4.regular", 1, "none"), marks=pytest.mark.full),
    ],
)
def test_with_batch_statistics(layer):
    check(call(*layer))


def test_with_given_statistics_and_only_the_gain_learning():
    spec = call("C2.regular", "C2.trivial", 1, "elu")
    frozen = {name: t.detach() for name, t in spec.tensors().items() if name != "gain"}
    given = {"mean": leaf(3).detach(), "variance": leaf(3).detach().exp(), "shift": None}
    check(replace(spec, **frozen | given))


def test_with_only_the_convolution_learning():
    spec = call("C2.regular", "C2.trivial", 1, "leaky_relu(0.2)")
    check(replace(spec, x=spec.x.detach(), gain=None, shift=None))


def test_it_refuses_fields_with_channels_that_take_no_shift():
    assert "channels alike" in ROUTE.obstacle(call("SO2.regular1", "SO2.regular1", 1, "none"))
