"""The benchmark's models, made thin and given small inputs, match their peers."""

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.accelerate.pairs import TOLERANCE, assert_same_state, call, same_masks, shaken, trained
from tests.accelerate.published import MODELS
from tests.harness import relative_error

# The others are slow to build: escnn takes minutes over some of their bases, the first time.
QUICK = ["gated SO(2) stack", "C8 about one axis", "U-Net, e2cnn"]


def outcome(model, x):
    y = call(model, x := x.clone().requires_grad_())
    to_x, *grads = torch.autograd.grad(y.sin().sum(), [x, *trained(model).values()])
    return y, to_x, torch.cat([grad.flatten() for grad in grads])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.full) for n in MODELS]
)
def test_outputs_and_gradients_match(name):
    """On some inputs a ReLU of the ResNet-50 is within rounding of zero, and its gradient goes
    either way, in the peer too. A wrong gradient would show on every input."""
    case = MODELS[name]
    model, x = shaken(case.build(thinner=8)), torch.randn(case.small)
    fast = sf.accelerate(model)
    inputs = [x, *(torch.randn_like(x) for _ in range(4 if "ResNet-50" in name else 0))]
    for training in (True, False):
        gradient_errors = []
        for x in inputs:
            model.train(), fast.train()  # the filters that `eval()` stores serve one backward pass
            with backends.record() as calls:
                found = outcome(fast.train(training), x)
            assert calls["steerable_conv", "native"]
            with same_masks(model):
                true = outcome(model.train(training), x)
            output_error, *others = map(relative_error, found, true)
            assert output_error <= TOLERANCE
            gradient_errors.append(max(others))
            assert_same_state(fast, model)
        assert min(gradient_errors) <= TOLERANCE
