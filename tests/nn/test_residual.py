import copy

import pytest
import torch
from torch import nn

from sanain_fast.nn import (
    Downsample,
    FieldActivation,
    FieldBatchNorm,
    FieldType,
    Residual,
    Sequential,
    SteerableConv,
    Upsample,
)
from sanain_fast.ops.core import backends
from tests.fusion.networks import trained
from tests.harness import relative_error

C8 = FieldType("C8", 2)


def conv(target=C8):
    return SteerableConv(C8, target, 3, padding=1)


def norm():
    return FieldBatchNorm(C8, activation="relu")


CASES = {
    "plain": (lambda: Residual(conv()), lambda m, x: m.branch(x) + x),
    "shortcut": (lambda: Residual(conv(), conv()), lambda m, x: m.branch(x) + m.shortcut(x)),
    "entry": (lambda: Residual(conv(), entry=norm()), lambda m, x: m.branch(m.entry(x)) + x),
    "entry and shortcut": (
        lambda: Residual(conv(), conv(), entry=norm()),
        lambda m, x: m.branch(y := m.entry(x)) + m.shortcut(y),
    ),
    "exit": (lambda: Residual(conv(), exit=norm()), lambda m, x: m.exit(m.branch(x), x)),
    "level": (
        lambda: Residual(Downsample(C8), exit=Upsample(C8)),
        lambda m, x: m.exit(m.branch(x), x),
    ),
    "broadcast": (
        lambda: Residual(Sequential(nn.AdaptiveAvgPool2d(1), FieldBatchNorm(C8))),
        lambda m, x: m.branch(x) + x,
    ),
    "torch's layers": (
        lambda: Residual(nn.Tanh(), nn.ELU()),
        lambda m, x: x.tanh() + m.shortcut(x),
    ),
    "twice the input": (lambda: Residual(Sequential()), lambda m, x: 2 * x),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_it_computes_what_it_says(case, training):
    build, formula = CASES[case]
    block = trained(build()).double().train(training)
    fused, twin = Sequential(block, FieldActivation(C8, "elu")), copy.deepcopy(block)
    x = torch.randn(3, C8.channels, 5, 6, dtype=torch.float64, requires_grad=True)
    found, expected = fused(x), nn.functional.elu(formula(twin, x))
    assert relative_error(found, expected) < 1e-12
    slopes = [
        torch.autograd.grad(y.sin().sum(), [x, *m.parameters()])
        for y, m in ((found, block), (expected, twin))
    ]
    torch.testing.assert_close(*slopes)
    torch.testing.assert_close(block.state_dict(), twin.state_dict())
    with torch.no_grad():
        assert relative_error(fused(x), expected) < 1e-12


def test_the_sum_joins_the_norm_before_it_and_the_activation_after_it():
    block = Residual(Sequential(conv(), FieldBatchNorm(C8)))
    model, x = Sequential(block, FieldActivation(C8)), torch.randn(2, C8.channels, 4, 4)
    with backends.record() as calls:
        model(x)
    assert calls == {("steerable_conv", "native"): 1, ("field_norm_act", "native"): 1}
    with backends.record() as calls, torch.no_grad():
        model.eval()(x)
    assert calls == {("steerable_conv", "native"): 1}


def test_under_autocast_it_adds_as_torch_does():
    block, x = trained(Residual(Sequential(conv(), norm()))), torch.randn(2, C8.channels, 4, 4)
    for grad in (True, False):
        with torch.autocast("cpu"), torch.set_grad_enabled(grad):
            assert block(x).equal(block.branch(x) + x) and block(x).dtype == torch.float32


def test_it_compiles_to_one_graph():
    model = Sequential(Residual(conv(), entry=norm()), Residual(conv(), conv(), exit=norm())).eval()
    x = torch.randn(2, C8.channels, 4, 4)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_what_cannot_be_added_is_refused():
    with pytest.raises(ValueError, match=r"the branch gives .* cannot be added"):
        Residual(conv(FieldType("C8", 16, "trivial")))
    with pytest.raises(ValueError, match="cannot be added"):
        Residual(conv(), conv(FieldType("C8", 3)))
    with pytest.raises(TypeError, match=r"branch must be a torch\.nn\.Module, got list"):
        Residual([conv()])
