"""The native kernels of the ops on mixed fields, against their float64 references."""

import random
from functools import partial

import pytest
import torch

from sanain_fast import ops
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._scale_shift import FUNCTIONS
from sanain_fast.reference.block_act import KINDS
from sanain_fast.steerable.basis import filter_basis
from tests.harness import assert_matches_reference, assert_opcheck, leaf, running_on

RAW = torch.ops.sanain_fast
PIXELS = [(), (5,), (7, 9), (3, 4, 5), (37, 31)]


def maybe(rng, *shape):
    return leaf(*shape) if rng.random() < 0.7 else None


def affine(rng, channels, pixels):
    shape = rng.randint(2, 3), channels, *pixels
    return [leaf(*shape), maybe(rng, channels), maybe(rng, channels), maybe(rng, *shape)]


def block_call(seed):
    """Blocks that overlap, share gates, and leave channels unread."""
    rng = random.Random(seed)
    tensors = affine(rng, 12, PIXELS[seed % len(PIXELS)])
    smooth = [name for name in FUNCTIONS if name != "squash"]  # which has a pole at -1
    blocks = [
        Block(kind, rng.randrange(6), rng.randint(2, 5), rng.choice(smooth), rng.randrange(3))
        for kind in [*KINDS, *rng.choices(KINDS, k=3)]
    ]
    gates = leaf(len(tensors[0]), 4, *tensors[0].shape[2:]) if seed % 2 else None
    return [*tensors, maybe(rng, len(blocks)), gates, plan(blocks)]


def fourier_call(seed):
    rng = random.Random(seed)
    size, samples, size_out = [(3, 8, 3), (35, 49, 10), (5, 13, 14), (1, 1, 1)][seed % 4]
    matrices = torch.randn(samples, size) / size**0.5, torch.randn(size_out, samples)
    pixels = [(67, 65), (3, 3, 5), (7,), (), (4, 8)][seed % 5]
    return [*affine(rng, 2 * size, pixels), *matrices, list(FUNCTIONS)[seed % 7]]


def pool_call(seed):
    rng, ndim = random.Random(seed), 2 + (seed % 3 == 0)

    def numbers(least, most):
        return [rng.randint(least, most) for _ in range(ndim)]

    size = [rng.randint(30, 70), *numbers(14, 18 if ndim == 3 else 60)[1:]]
    x = leaf(rng.randint(1, 2), rng.choice([3, 9, 17]), *size)
    x.data.mul_(2).round_()  # so that there are ties
    window = numbers(1, 3) if seed % 4 else []
    padding = [rng.randint(0, n // 2) for n in window] or [0] * ndim
    taps = [rng.random() for _ in range(rng.randint(1, 3))] if seed % 4 < 2 else []
    largest = window, numbers(1, 3), padding, numbers(1, 2), rng.random() < 0.5
    return [x, *largest, taps, numbers(1, 3), numbers(0, 12 if seed % 8 < 2 else 2)]


def norm_call(seed):
    rng = random.Random(seed)
    x, weight, bias, _ = affine(rng, 7, PIXELS[seed % len(PIXELS)])
    return [x, torch.randn(7) * (seed > 0), weight, bias, 1e-3]


def moments_call(seed):
    x = torch.randn(*[(300, 3), (70, 2, 5, 7), (2, 3, 50, 47)][seed % 3]) + 10
    return [x.requires_grad_()]


def transpose_call(seed):
    source, target, shape, stride, groups = [
        ("C4.regular", "C4.trivial", [3, 3], [1, 1], 1),
        ("SO2.regular2", "SO2.regular2", [5, 5], [2, 2], 4),
        ("C4.regular", "C4.regular", [4, 4], [2, 3], 2),
        ("C2z.trivial+vector", "C2z.regular", [1, 3, 3], [1, 2, 2], 1),
    ][seed]
    basis, padding = filter_basis(source, target, shape, 1), [n // 4 for n in shape]
    x = leaf(2, 4 * basis.target.size, *[3, 5, 6][-len(shape) :])
    options = source, target, 0, stride, padding, 1, [], groups, shape, [n - 1 for n in stride]
    return [x, leaf(4, 4 // groups, len(basis)), leaf(4), *options]


CALLS = {
    "_block_act": (block_call, 10),
    "_fourier_act": (fourier_call, 7),
    "_pool": (pool_call, 16),
    "_layer_norm": (norm_call, 5),
    "_channel_moments": (moments_call, 3),
    "_conv_transpose": (transpose_call, 4),
}


@pytest.mark.parametrize("name", CALLS)
def test_random_calls_match_the_reference(backend, name):
    make, count = CALLS[name]
    for seed in range(1 if backend == "reference" else count):
        assert_matches_reference(backend, getattr(RAW, name), *make(seed))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_on_several_threads(name, dtype, threads):
    threads(3)
    args = CALLS[name][0](2)
    args = [
        arg.detach().to(dtype).requires_grad_(arg.requires_grad) if torch.is_tensor(arg) else arg
        for arg in args
    ]
    assert_matches_reference("native", getattr(RAW, name), *args)


@pytest.mark.full
@pytest.mark.parametrize("name", CALLS)
def test_registration(name):
    assert_opcheck("native", getattr(RAW, name).default, *CALLS[name][0](1))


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
    x = torch.rand(1, 3, 4, 4)
    x[0, 1, 2, 2] = torch.nan
    blocks = [Block(kind, 1, 1, function, 1) for kind in KINDS]
    blocks += [Block("gate", 0, 1, function, 1), Block("max", 0, 3)]
    with running_on(each_backend):
        results = [
            ops.block_act(x, plan(blocks)),
            ops.fourier_act(x, torch.ones(4, 3), torch.ones(3, 4), function),
            ops.layer_norm(x, torch.ones(3), None, None, 1e-5),
            ops.pool(x, window=[3, 3], step=[1, 1], padding=[1, 1])[:, 1:2],
        ]
    assert all(y[0, :, 2, 2].isnan().all() and y[0, :, 0, 0].isfinite().all() for y in results)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "_channel_moments"])
def test_an_empty_batch(name):
    x, *rest = CALLS[name][0](2)
    rest = [a[:0] if torch.is_tensor(a) and a.ndim == x.ndim else a for a in rest]
    with running_on("native"):
        y = getattr(RAW, name)(x[:0], *rest)
    learned = [a for a in (x, *rest) if torch.is_tensor(a) and a.requires_grad]
    assert len(y) == 0
    assert not any(grad.any() for grad in torch.autograd.grad(y.sum(), learned))
