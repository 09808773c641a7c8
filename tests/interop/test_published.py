"""The benchmark's models, made thin and given small inputs, match their peers.

No backend is forced. In float32, some ReLU's input may lie within rounding of zero, and then its
gradient goes either way, in the peer too. So such models are also compared in float64.
"""

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.harness import relative_error
from tests.interop.pairs import (
    TOLERANCE,
    assert_same,
    assert_same_state,
    evaluate,
    same_masks,
    shaken,
)
from tests.interop.peers import Peer
from tests.interop.published import MODELS

# The others are slow to build: escnn takes minutes over some of their bases, the first time.
QUICK = ["gated SO(2) stack", "C8 about one axis", "U-Net, e2cnn"]
SMOOTH = ["SO(2) Fourier stack", "gated SO(2) stack", "SO(3) ResNet"]


def tiered(names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.full) for name in names]


class WithElu(Peer):
    @property
    def ReLU(self):
        return self.ELU


def on_each_users_routes(model, monkeypatch, compare):
    """Call `compare(fast)` on the routes of large inputs, and then on those of small ones."""
    fast = sf.accelerate(model)
    with backends.record() as large, same_masks(model):
        compare(fast)
    assert large["steerable_conv", "native"]

    monkeypatch.undo()  # of `any_size_gains`
    fast = sf.accelerate(model.train())
    with backends.record() as small, same_masks(model):
        compare(fast)
    assert small != large


@pytest.mark.parametrize("name", tiered(MODELS))
def test_the_gradient_of_every_input_and_every_parameter_matches(name, monkeypatch, request):
    case, dtype = MODELS[name], torch.float32 if name in SMOOTH else torch.float64
    model = shaken(case.build(thinner=8)).to(dtype)
    request.addfinalizer(model.float)  # the peers share their bases among all models
    for layer in model.children():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.float()  # the peers' `GroupPooling` always gives float32

    def compare(fast):
        for x in torch.randn(2 if name in QUICK else 3, *case.small, dtype=dtype):
            assert_same(fast, model, x)

    on_each_users_routes(model, monkeypatch, compare)


def outcome(model, x):
    y, to_x, *grads = evaluate(model, x)
    return y, to_x, torch.cat([grad.flatten() for grad in grads])


@pytest.mark.parametrize("name", tiered(name for name in MODELS if name not in SMOOTH))
def test_outputs_and_gradients_match_in_float32(name, monkeypatch):
    """The ResNet-50 has so many ReLUs that one input in four meets a kink, so it gets ELUs."""
    case, deep = MODELS[name], "ResNet-50" in name
    if deep:
        case = case._replace(peer=WithElu(case.peer.name))
    model, inputs = shaken(case.build(thinner=8)), torch.randn(5 if deep else 1, *case.small)

    def compare(fast):
        for x in inputs:
            for training in (True, False):
                found, true = outcome(fast.train(training), x), outcome(model.train(training), x)
                assert max(map(relative_error, found, true)) <= TOLERANCE
                assert_same_state(fast, model)

    on_each_users_routes(model, monkeypatch, compare)
