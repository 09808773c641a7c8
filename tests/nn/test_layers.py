import numpy as np
import pytest
import torch
from escnn import nn as enn

from sanain_fast.nn import (
    Downsample,
    FieldActivation,
    FieldBatchNorm,
    FieldType,
    InvariantPool,
    Sequential,
    SteerableConv,
)
from tests.escnn_twin import field_type, twin
from tests.harness import relative_error, running_on

C8, D4, SO2 = FieldType("C8", 3), FieldType("D4", 2), FieldType("SO2", 3, max_frequency=3)
LAYERS = {
    "conv": lambda fields: SteerableConv(fields, fields, 5, padding=2),
    "dilated": lambda fields: SteerableConv(fields, fields, 3, dilation=2),
    "norm": lambda fields: FieldBatchNorm(fields, activation="elu", pool="avg"),
    "relu": FieldActivation,
    "downsample": Downsample,
    "invariant max": InvariantPool,
    "invariant avg": lambda fields: InvariantPool(fields, "avg"),
}


def randomised(layer):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def grid_symmetries(fields):
    group = field_type(fields).fibergroup
    turns = [np.pi / 2, np.pi]
    elements = [(flip, t) for flip in (0, 1) for t in turns] if fields.group[0] == "D" else turns
    return [group.element(element, "radians") for element in elements]


def transformed(x, fields, element):
    """Turn and reflect the pixels, and let escnn say what that does to the channels."""
    (a, b), (c, d) = field_type(fields).gspace.basespace_action(element).round()
    x = enn.GeometricTensor(x, field_type(fields)).transform_fibers(element).tensor
    if a * d - b * c < 0:
        x, a, c = x.flip(-1), -a, -c
    return x.rot90(round(np.arctan2(c, a) / (np.pi / 2)), (2, 3))


@pytest.mark.parametrize("fields", [C8, D4, SO2], ids=lambda fields: fields.group)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_commute_with_the_grids_symmetries(fields, name):
    layer, x = randomised(LAYERS[name](fields)), torch.randn(2, fields.channels, 9, 12)
    for element in grid_symmetries(fields):
        expected = transformed(layer(x), layer.out_type, element)
        assert relative_error(layer(transformed(x, fields, element)), expected) < 1e-5


@pytest.mark.parametrize("size", [1, 2, 32, 33, 40, 96, 224])
@pytest.mark.parametrize("pool", ["avg", "max"])
def test_downsampling_is_symmetric_at_any_size(size, pool):
    layer, x = Downsample(FieldType("C4", 1, "trivial"), pool), torch.randn(1, 1, size, size)
    assert layer(x).shape[-1] == max(size // 2, 1)
    assert relative_error(layer(x.rot90(1, (2, 3))), layer(x).rot90(1, (2, 3))) < 1e-6


@pytest.mark.parametrize("fields", [C8, D4, SO2], ids=lambda fields: fields.group)
def test_a_block_gives_escnns_numbers(fields):
    conv = SteerableConv(fields, fields, 5, stride=2, padding=1)
    ours = randomised(Sequential(conv, FieldBatchNorm(fields, activation="elu", pool="avg")))
    x = torch.randn(3, fields.channels, 13, 17, requires_grad=True)
    ours(x)
    theirs = twin(ours.eval())
    with running_on("native"):
        y = ours(x)
    assert relative_error(y, theirs(x)) < 1e-5
    grads = [torch.autograd.grad(out.square().sum(), x)[0] for out in (y, theirs(x))]
    assert relative_error(*grads) < 1e-4


@pytest.mark.parametrize("momentum", [0.3, None])
def test_running_statistics_follow_torchs(momentum):
    ours, theirs = FieldBatchNorm(C8, momentum=momentum), torch.nn.BatchNorm1d(3, momentum=momentum)
    for training in (True, True, False):
        x = 3 * torch.randn(2, 24, 3, 3) + 1
        expected = theirs.train(training)(x.view(2, 3, -1)).view(x.shape)
        assert relative_error(ours.train(training)(x), expected) < 1e-5
    torch.testing.assert_close(ours.norm.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("fields", [FieldType("C8", 32), FieldType("SO2", 32, max_frequency=3)])
def test_a_new_convolution_keeps_the_variance(fields):
    y = SteerableConv(fields, fields, 5)(torch.randn(2, fields.channels, 16, 16))
    assert y.var().item() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FieldType("E2", 1), "group must be"),
        (lambda: FieldType("C1000", 1), "group must have at most 128"),
        (lambda: FieldType("C8", 0), "count must be at least 1"),
        (lambda: FieldType("C8", 1, "spinor"), "kind must be"),
        (lambda: FieldType("SO2", 1), "max_frequency is needed"),
        (lambda: SteerableConv(8, C8, 3), "in_type must be"),
        (lambda: SteerableConv(C8, D4, 3), "must share a group"),
        (lambda: SteerableConv(C8, C8, 2, frequency_cutoff=1), "Use an odd kernel_size"),
        (lambda: SteerableConv(C8, C8, 3, padding="full"), "padding must"),
        (lambda: FieldBatchNorm(8), "in_type must be"),
        (lambda: FieldActivation(C8, "mish"), "activation must be"),
        (lambda: Downsample(SO2, "max"), "not equivariant"),
        (lambda: FieldActivation(C8)(torch.zeros(1, 16, 4, 4)), "x must have 24 channels"),
        (lambda: InvariantPool(C8)(torch.zeros(24, 4, 4)), "x must have shape"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
