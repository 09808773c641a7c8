import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._scale_shift import FUNCTIONS
from sanain_fast.reference.block_act import KINDS
from tests.harness import assert_matches_reference, leaf, running_on
from tests.ops.random_calls import PIXELS, RandomCalls, assert_nan_shows, maybe, scale_shift_inputs


@pytest.mark.parametrize("pixels", [(), (3,), (2, 3)])
@sf.use_backend("reference")
def test_blocks_are_joined_in_their_own_order(pixels):
    x, residual = torch.randn(2, 2, 7, *pixels)
    scale, shift, o = torch.randn(3, 7)
    blocks = [
        Block("gate", 1, 2, "sigmoid", 0),
        Block("norm", 3, 3, "softplus"),
        Block("gate", 5, 2, "sigmoid", 4),
        Block("length", 1, 3),
        Block("each", 0, 2, "elu"),
        Block("max", 2, 4),
    ]
    y = ops.block_act(x, plan(blocks), scale=scale, shift=shift, residual=residual, offset=o[:6])
    z = x.movedim(1, -1) * scale + shift + residual.movedim(1, -1)
    length = z[..., 3:6].norm(dim=-1, keepdim=True)
    parts = [
        z[..., 1:3] * (z[..., :1] - o[0]).sigmoid(),
        z[..., 3:6] * F.softplus(length - o[1]) / length,
        z[..., 5:7] * (z[..., 4:5] - o[2]).sigmoid(),
        z[..., 1:4].norm(dim=-1, keepdim=True),
        F.elu(z[..., :2] - o[4]),
        z[..., 2:6].amax(-1, keepdim=True),
    ]
    assert_close(y, torch.cat(parts, -1).movedim(-1, 1))


class TestRandomCalls(RandomCalls):
    op, seeds = torch.ops.sanain_fast._block_act, 10

    def call(self, seed):
        """Blocks that overlap, share gates, and leave channels unread."""
        rng = random.Random(seed)
        tensors = scale_shift_inputs(rng, 12, PIXELS[seed % len(PIXELS)])
        smooth = [name for name in FUNCTIONS if name != "squash"]  # which has a pole at -1
        blocks = [
            Block(kind, rng.randrange(6), rng.randint(2, 5), rng.choice(smooth), rng.randrange(3))
            for kind in [*KINDS, *rng.choices(KINDS, k=3)]
        ]
        gates = leaf(len(tensors[0]), 4, *tensors[0].shape[2:]) if seed % 2 else None
        return [*tensors, maybe(rng, len(blocks)), gates, plan(blocks)]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_far_from_zero(backend, function):
    values = torch.logspace(-3, 2.3, 200)
    x = (values if function == "squash" else torch.cat([values, -values])).view(1, 1, -1)
    each = partial(ops.block_act, plan=plan([Block("each", 0, 1, function)]))
    assert_matches_reference(backend, each, x.requires_grad_())


def test_a_zero_vector_stays_zero_and_has_a_finite_gradient(each_backend):
    x, offset = torch.zeros(1, 2, 3, requires_grad=True), torch.ones(3, requires_grad=True)
    blocks = [Block("norm", 0, 2, "sigmoid"), Block("norm", 0, 2, "squash"), Block("length", 0, 2)]
    with running_on(each_backend):
        y = ops.block_act(x, plan(blocks), offset=offset)
    assert not y.any()
    assert not any(grad.any() for grad in torch.autograd.grad(y.sum(), (x, offset)))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_nan_is_never_hidden(each_backend, function):
    blocks = [Block(kind, 1, 1, function, 1) for kind in KINDS]
    blocks += [Block("gate", 0, 1, function, 1), Block("max", 0, 3)]
    assert_nan_shows(each_backend, lambda x: ops.block_act(x, plan(blocks)))


X = torch.zeros(2, 4, 3, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan([]), "at least one block"),
        (lambda: plan([Block("gate", 0, 2)]), "gate must be at least 0"),
        (lambda: plan([Block("each", 0, 2, "mish")]), "function must be one of"),
        (lambda: ops.block_act(X, plan([Block("each", 3, 2)])), "at least 5 channels"),
        (lambda: ops.block_act(X, plan([Block("gate", 0, 2, gate=4)])), "at least 5 channels"),
        (lambda: ops.block_act(X, plan([Block("gate", 0, 2, gate=4)]), gates=X), "gates must"),
        (lambda: ops.block_act(X, plan([Block("each", 0, 2)]), scale=X[0, 0, 0]), "scale must"),
    ],
)
def test_a_bad_call_names_its_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_blocks_that_only_copy_may_share_or_skip_channels(backend):
    blocks = [Block("each", 3, 2), Block("each", 0, 1), Block("each", 3, 2), Block("max", 4, 2)]
    assert_matches_reference(backend, ops.block_act, leaf(2, 7, 37, 31), plan(blocks))
