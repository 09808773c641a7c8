import random
from functools import partial

import pytest
import torch

from sanain_fast import ops
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._scale_shift import FUNCTIONS
from sanain_fast.reference.block_act import KINDS
from tests.harness import assert_matches_reference, assert_opcheck, device_for, leaf, running_on

OP = torch.ops.sanain_fast._block_act.default
DEVICE = device_for("triton")

GATED = [Block("each", 0, 5, "elu")]
GATED += [Block("gate", 9 + 2 * n, 2, "sigmoid", 5 + n) for n in range(4)]
PLANS = {
    "gates that are dropped": GATED,
    "gates that are kept": [*GATED, Block("each", 5, 4, "sigmoid")],
    "norms": [Block("norm", n * n, 2 * n + 1, "softplus") for n in range(4)],
    "maxima in two tiles": [Block("max", 24 * n, 24) for n in range(5)],
    "a reordering": [Block("each", 7 * n % 17, 1) for n in range(17)],
}


def arguments(blocks, pixels, dtype=torch.float32, unread=0):
    channels = max(block.source + block.size for block in blocks) + unread
    x, residual = (leaf(2, channels, *pixels, dtype=dtype) for _ in range(2))
    precise = torch.promote_types(dtype, torch.float32)
    scale, shift, offset = (leaf(n, dtype=precise) for n in (channels, channels, len(blocks)))
    offset.requires_grad_(any(block.kind not in ("length", "max") for block in blocks))
    return [x, scale, shift, residual, offset, None, plan(blocks)]


@pytest.mark.parametrize(
    ("name", "pixels", "dtype"),
    [
        ("gates that are dropped", (11, 13), torch.float16),  # in two runs
        ("gates that are kept", (2, 3, 3), torch.float32),
        ("norms", (7,), torch.float64),
        ("maxima in two tiles", (), torch.float32),
        ("a reordering", (3, 3), torch.float32),
        *(pytest.param(name, (67, 71), torch.bfloat16, marks=pytest.mark.gpu) for name in PLANS),
    ],
)
def test_the_layers_plans(name, pixels, dtype):
    assert_matches_reference("triton", OP, *arguments(PLANS[name], pixels, dtype))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 24))]
)
def test_random_plans(seed):
    """Blocks that overlap, share gates and leave channels unread, with some operands left out."""
    rng, smooth = random.Random(seed), [name for name in FUNCTIONS if name != "squash"]
    blocks = [
        Block(kind, rng.randrange(12), rng.randint(2, 5), rng.choice(smooth), rng.randrange(3))
        for kind in rng.sample([*KINDS, "gate"], 6)
    ]
    pixels = rng.choice([(), (5,), (3, 3)] if seed < 4 else [(70,), (9, 11), (3, 4, 5)])
    args = arguments(blocks, pixels, unread=2)
    args[5] = leaf(2, 4, *pixels) if seed % 2 else None
    for index in rng.sample(range(1, 5), seed % 3):
        args[index] = None
    if (frozen := args[rng.randrange(6)]) is not None:
        frozen.requires_grad_(False)
    assert_matches_reference("triton", OP, *args)


def test_sums_over_several_runs_of_shared_channels():
    blocks = [Block("gate", 1, 2, "none", 0), Block("gate", 2, 2, "none", 0)]
    assert_matches_reference("triton", OP, *arguments(blocks, (131,), unread=1))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_near_zero_and_far_from_it(function):
    values = torch.logspace(-6, 2.3, 32)
    x = (values if function == "squash" else torch.cat([values, -values]))[:, None]
    true, ours = x.double().requires_grad_(), x.to(DEVICE).requires_grad_()
    with running_on("triton"):
        y = ops.block_act(ours, plan([Block("each", 0, 1, function)]))
    expected = FUNCTIONS[function](true)
    close = partial(torch.testing.assert_close, check_dtype=False, check_device=False, rtol=3e-5)
    if function == "gelu":  # its 1 + erf has an absolute error, as in torch
        close(y / ours, expected / true, atol=1e-7)
    else:
        close(y, expected, atol=1e-30)
    close(*torch.autograd.grad(y.sum() + expected.sum(), (ours, true)), atol=1e-7)


def test_a_tie_goes_to_the_first_channel():
    x = torch.randn(3, 12, 4).round().requires_grad_()
    maxima = plan([Block("max", 0, 5), Block("each", 5, 2), Block("max", 7, 5)])
    assert_matches_reference("triton", partial(ops.block_act, plan=maxima), x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter
def test_a_zero_vector_stays_zero_and_has_a_finite_gradient():
    x = torch.zeros(1, 2, 3, device=DEVICE, requires_grad=True)
    offset = torch.full((3,), 2.0, device=DEVICE, requires_grad=True)  # puts 1 at squash's pole
    blocks = [Block("norm", 0, 2, "sigmoid"), Block("norm", 0, 2, "squash"), Block("length", 0, 2)]
    with running_on("triton"):
        y = ops.block_act(x, plan(blocks), offset=offset)
    assert not y.any()
    assert not any(grad.any() for grad in torch.autograd.grad(y.sum(), (x, offset)))


def test_nan_reaches_the_blocks_that_read_it_and_no_others():
    x = torch.rand(2, 4, device=DEVICE)
    x[1, 1] = torch.nan
    blocks = [Block("each", 1, 1, function) for function in FUNCTIONS]
    for kind in KINDS:  # the lane after each block lies in that block's group
        blocks += [Block(kind, 0, 3, "relu", 3), Block("each", 3, 1)]
        blocks += [Block(kind, 2, 1, "relu", 1), Block("each", 1, 1)]
    with running_on("triton"):
        y = ops.block_act(x, plan(blocks))
    with running_on("reference"):
        torch.testing.assert_close(y, ops.block_act(x, plan(blocks)), equal_nan=True)


def test_an_empty_batch():
    x, scale, shift, _, offset, _, blocks = arguments(PLANS["gates that are kept"], (3,))
    with running_on("triton"):
        y = OP(*(t.to(DEVICE) for t in (x[:0], scale, shift, x[:0], offset)), None, blocks)
    assert y.shape == (0, 17, 3)
    assert not any(grad.any() for grad in torch.autograd.grad(y.sum(), (x, scale, shift, offset)))


def test_it_refuses_a_vector_that_fits_no_tile():
    with pytest.raises(RuntimeError, match="up to 512 channels"), running_on("triton"):
        ops.block_act(torch.ones(1, 513, device=DEVICE), plan([Block("length", 0, 513)]))


@pytest.mark.full
@pytest.mark.parametrize("pixels", [(), (3,), (2, 3)])
def test_opcheck(pixels):
    assert_opcheck("triton", OP, *arguments(GATED, pixels))
