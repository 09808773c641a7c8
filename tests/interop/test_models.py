"""Whole models: the user's own modules, checkpoints, and the rest of torch."""

import io
import itertools

import pytest
import torch
from escnn import nn as enn
from torch import nn

import sanain_fast as sf
from sanain_fast.nn.typed_tensors import call_on_tensor
from sanain_fast.ops.core import backends
from tests.harness import TOLERANCE, relative_error, running_on
from tests.interop.pairs import (
    accelerated,
    assert_same,
    assert_same_call,
    conv,
    fields,
    routes,
    shaken,
)
from tests.interop.peers import E2CNN


class Residual(nn.Module):
    """Takes a plain tensor, as the models in escnn's examples do."""

    def __init__(self, group="C4"):
        super().__init__()
        self.in_type, hidden = fields(group, "t"), fields(group, "rtr")
        self.stem = conv(self.in_type, hidden, padding=1)
        self.norm, self.relu = enn.InnerBatchNorm(hidden), enn.ReLU(hidden, inplace=True)
        self.branch = conv(hidden, hidden, padding=1, bias=False)
        self.up = enn.R2ConvTransposed(hidden, hidden, 1)
        self.pool = enn.GroupPooling(hidden)
        self.head = nn.Linear(3, 4)
        self.residual = lambda x: self.branch(self.relu(self.norm(x)))

    def forward(self, x):
        x = self.stem(self.in_type(x))
        x += self.residual(enn.GeometricTensor(x.tensor.clone(), x.type))
        return self.head(self.pool(self.up(x)).tensor.mean((2, 3)))


def sequential():
    image, hidden = fields("C4", "t"), fields("C4", "rr")
    norm, relu = enn.InnerBatchNorm(hidden), enn.ReLU(hidden)
    pools = enn.GroupPooling(hidden), enn.PointwiseAdaptiveAvgPool(fields("C4", "tt"), 1)
    return enn.SequentialModule(conv(image, hidden), norm, relu, *pools)


def saved(model):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()))


def images():
    return torch.randn(3, 1, 6, 6)


@pytest.mark.parametrize("group", ["C4", "D4"])
def test_the_users_own_module(group):
    model = Residual(
        group
    ).eval()  # its filters are now results of autograd, which deepcopy refuses
    fast, ran = accelerated(model, 5, 6)
    assert isinstance(fast, Residual) and isinstance(fast.stem, enn.R2Conv)
    assert (ran["steerable_conv"], ran["field_norm_act"], ran["_conv_transpose"]) == (2, 2, 1)
    assert [routes(fast)[index] for index in (1, 2, 5)] == ["kernel", "joins", "kernel"]
    table = str(fast.acceleration_report).splitlines()
    assert table[0].split() == ["name", "layer", "route", "note"]
    assert " ".join(table[6].split()) == "pool GroupPooling kernel"


def test_the_original_is_left_as_it_was():
    model = Residual()
    model.stem.bias.requires_grad_(False)
    before, fast = saved(model), sf.accelerate(model)
    assert [(name, p.requires_grad) for name, p in fast.named_parameters()] == [
        (name, p.requires_grad) for name, p in model.named_parameters()
    ]
    fast(images()).sum().backward()
    torch.optim.SGD(fast.parameters(), 1).step()
    fast.double()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    with backends.record() as calls:
        model(images())
    assert not calls


def test_accelerating_again_gives_another_copy():
    model = Residual()
    twice = sf.accelerate(sf.accelerate(model))
    with running_on("native"):
        assert_same(twice, model, images())


@pytest.mark.parametrize("into_fast", [True, False])
def test_checkpoints_load_both_ways_between_any_modes(into_fast):
    for modes in itertools.product([None, True, False], repeat=2):
        model = Residual()
        pair = [model, sf.accelerate(model)][:: 1 if into_fast else -1]
        for parameter in pair[0].parameters():
            parameter.data.mul_(1.3).add_(0.1)
        pair[0](images())
        for each, mode in zip(pair, modes, strict=True):
            if mode is not None:
                each.train(mode)
        pair[1].load_state_dict(saved(pair[0]))
        x = images()
        assert relative_error(pair[1].eval()(x), pair[0].eval()(x)) < 1e-5


@pytest.mark.parametrize("training", [True, False])
def test_a_checkpoint_loads_into_an_untouched_escnn_model(training):
    fast = shaken(sf.accelerate(sequential())).train(training)
    fast[0].weights.data.mul_(2)  # after `eval()`, where escnn's own filter would go stale
    other = sequential().train(training)
    other.load_state_dict(saved(fast))
    x = images()
    assert relative_error(call_on_tensor(fast, x), call_on_tensor(other, x)) < 1e-5


@pytest.mark.parametrize("equivariant", [True, False])
def test_a_checkpoint_brings_its_own_basis(equivariant):
    """escnn finds some bases numerically, so another machine's may be a rotation of this one's."""
    types = fields("C4", "r"), fields("C4", "r")
    fast, other = sf.accelerate(conv(*types)), conv(*types, recompute=True)
    basis = next(other.basisexpansion.buffers())
    basis.copy_(basis.flip(0) if equivariant else torch.randn_like(basis))
    fast.load_state_dict(saved(other))
    with backends.record() as calls:
        assert_same(fast, other, torch.randn(2, 4, 5, 5))
    assert bool(calls) == equivariant


@pytest.mark.parametrize("build", [sequential, lambda: nn.Sequential(*sequential()), Residual])
def test_sanain_takes_escnn_backbones_and_accelerated_ones(build):
    backbone, x, target = build(), images(), torch.tensor([0, 1, 1])
    slow = sf.SANAIN(backbone)
    eps = torch.rand(2, 3) * 2 - 1
    expected = slow(x, target, eps=eps).loss
    (slope,) = torch.autograd.grad(expected, slow.raw_theta)
    for fast in (sf.SANAIN(sf.accelerate(backbone)), sf.accelerate(slow)):
        with running_on("native") as calls:
            loss = fast(x, target, eps=eps).loss
        assert calls["steerable_conv", "native"]
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(torch.autograd.grad(loss, fast.raw_theta)[0], slope)


def test_an_e2cnn_backbone_keeps_its_checkpoints_and_goes_into_sanain():
    image, hidden = E2CNN.trivial(E2CNN.plane(4), 1), E2CNN.regular(E2CNN.plane(4), 2)

    def build():
        norm, pool = E2CNN.InnerBatchNorm(hidden), E2CNN.PointwiseAdaptiveAvgPool(hidden, 1)
        return E2CNN.SequentialModule(conv(image, hidden), norm, E2CNN.ReLU(hidden), pool).eval()

    fast, other, x = sf.accelerate(build()), build(), images()
    assert fast.acceleration_report[-1].route == "e2cnn"
    other.load_state_dict(saved(fast))
    torch.testing.assert_close(call_on_tensor(fast, x), call_on_tensor(other, x))
    fast.train().load_state_dict(saved(other := build()))
    eps = torch.rand(2, 3) * 2 - 1
    losses = [sf.SANAIN(each.train())(x, torch.arange(3), eps=eps).loss for each in (fast, other)]
    torch.testing.assert_close(*losses)


def test_float64_autocast_and_inference_mode():
    types = fields("C4", "rtr")
    layers = conv(types, types, recompute=True), enn.IIDBatchNorm2d(types), enn.ELU(types)
    model, x = shaken(enn.SequentialModule(*layers)), torch.randn(3, types.size, 6, 6)
    fast, expected = sf.accelerate(model), call_on_tensor(model, x)
    with running_on("native"):
        with torch.inference_mode():
            assert relative_error(call_on_tensor(fast, x), expected) < 1e-5
        with torch.autocast("cpu", torch.bfloat16):
            y = call_on_tensor(fast, x)
        y.sum().backward()
        assert y.dtype == torch.bfloat16 and fast[0].weights.grad.dtype == torch.float32
        assert relative_error(y, expected) < TOLERANCE[torch.bfloat16][0]
        assert_same_call(fast.double(), model.double(), x.double())


def test_escnns_methods_still_work():
    fast, x = sf.accelerate(sequential()).eval(), images()
    torch.testing.assert_close(fast.export()(x), call_on_tensor(fast, x))
    assert call_on_tensor(fast[:3], x).shape == (3, 8, 4, 4)
    with pytest.raises(AssertionError):  # as in escnn
        fast(fields("C8", "t")(x))


def test_what_is_not_an_escnn_model():
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, got OrderedDict"):
        sf.accelerate(sequential().state_dict())
    with pytest.warns(UserWarning, match="Linear holds no escnn layer"):
        assert isinstance(sf.accelerate(nn.Linear(1, 1)), nn.Linear)
