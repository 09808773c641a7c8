"""Where our kernels would be slower, a layer keeps the peer's method."""

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.interop.pairs import assert_same, call, conv, fields, shaken
from tests.interop.peers import ESCNN


@pytest.fixture
def any_size_gains():
    """Keep the limits that users get."""


def block(**options):
    types = fields("C4", "r" * 8)
    layers = ESCNN.InnerBatchNorm(types), ESCNN.ELU(types), ESCNN.PointwiseAvgPool(types, 2)
    return shaken(ESCNN.SequentialModule(conv(types, types, padding=1, **options), *layers))


@pytest.mark.parametrize(("size", "ops"), [(4, 0), (32, 1), (64, 2)])
def test_small_inputs_are_left_to_the_peer(size, ops):
    model = block()
    with backends.record() as calls:
        assert_same(sf.accelerate(model), model, torch.randn(2, 32, size, size))
    assert [op for op, _ in calls] == ["steerable_conv", "field_norm_act"][:ops]


@pytest.mark.parametrize(
    "options",
    [
        dict(padding_mode="circular", stride=2, groups=2, dilation=2),
        dict(kind="R2ConvTransposed", stride=2, output_padding=1, groups=2),
    ],
)
def test_the_dense_route_has_every_option(options):
    model = block(**options)
    assert_same(sf.accelerate(model), model, torch.randn(2, 32, 6, 6))


def test_a_forced_backend_takes_any_size():
    with sf.use_backend("native"), backends.record() as calls:
        call(sf.accelerate(block()), torch.randn(2, 32, 4, 4))
    assert len(calls) == 2


def test_in_eval_a_dense_filter_is_made_when_needed_and_serves_until_the_weights_change():
    fast, x = sf.accelerate(block(bias=False)[0]), torch.randn(1, 32, 4, 4)
    expansions = []
    fast.basisexpansion.register_forward_hook(lambda *_: expansions.append(None))
    fast.eval()
    assert not expansions
    with torch.no_grad():
        y = call(fast, x)
        assert call(fast, x).equal(y) and len(expansions) == 1
        fast.weights.data.mul_(2)
        torch.testing.assert_close(call(fast, x), 2 * y)
    assert len(expansions) == 2
