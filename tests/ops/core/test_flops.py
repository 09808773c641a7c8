"""torch's `FlopCounterMode` counts the convolutions that run."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.nn import FieldType, SteerableConv, SteerableConvTranspose
from sanain_fast.ops.steerable_conv import OP
from sanain_fast.ops.steerable_conv import SteerableConv as Call
from tests.harness import device_for, running_on

C4 = FieldType("C4", 2)


def flops(function, *args):
    with FlopCounterMode(display=False) as counter:
        function(*args)
    return counter.get_total_flops()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_count_by_hand(mode):
    """Between scalars, a 3×3 filter of C4 is a sum of two stencils: the centre and a ring."""
    layer = SteerableConv(FieldType("C4", 5, "trivial"), FieldType("C4", 7, "trivial"), 3)
    net, x = sf.nn.Sequential(layer), torch.randn(3, 5, 6, 6)
    assert layer.weight.shape[2] == 2
    a_sample = 36 * 5 + 16 * (5 * 2 * 9 + 7 * 5 * 2 + 7)
    with mode(), running_on("native"):
        assert flops(net, x) == 2 * 3 * a_sample


def test_a_wide_layer_costs_little_more_than_its_products():
    fields = FieldType("C8", 128)
    net, x = sf.nn.Sequential(SteerableConv(fields, fields, 3)), torch.randn(1, 1024, 4, 4)
    summary = sf.models.summary(net, x.shape[1:])
    with running_on("native"):
        assert 2 * summary.harmonic < flops(net, x) < 2.2 * summary.harmonic < summary.dense


@pytest.mark.parametrize("input_too", [False, True])
@pytest.mark.parametrize("kind", [SteerableConv, SteerableConvTranspose])
def test_each_gradient_costs_a_forward_pass(kind, input_too):
    layer, x = kind(C4, C4, 3, stride=2), torch.randn(2, 8, 7, 7, requires_grad=input_too)
    with running_on("native"):
        assert flops(layer(x).sum().backward) == (1 + input_too) * flops(layer, x) > 0


def test_a_fused_norm_changes_nothing():
    conv, x = SteerableConv(C4, C4, 3), torch.randn(2, 8, 7, 7)
    gain = torch.ones(2, requires_grad=True)
    tensors = x, gain, None, None, None, conv.weight, None
    with FlopCounterMode(display=False) as counter:
        ops.norm_conv(*tensors, 1e-5, "relu", *conv._options())[0].sum().backward()
    assert torch.ops.sanain_fast._norm_conv_native in counter.get_flop_counts()["Global"]
    assert counter.get_total_flops() == 3 * flops(conv, x)


@pytest.mark.parametrize(
    "route", [r for r in OP.routes if r.backend != "reference"], ids=lambda r: r.title
)
def test_every_route_counts_its_own_method(route):
    layer = SteerableConv(C4, C4, 3).to(device := device_for(route.backend))
    x = torch.randn(1, 8, 5, 5, device=device)
    call = Call.parse(x, layer.weight, None, *layer._options())
    if route.name == "registers":  # which takes only half precision
        call = Call.parse(x.half(), layer.weight, None, *layer._options())
    if route.name in ("dense", "patches"):
        expected = flops(torch.conv2d, x, x.new_ones(8, 8, 3, 3))
    else:
        expected = flops(SteerableConv(C4, C4, 3), x.cpu())
    assert flops(route.run, call) == expected > 0
