import random
from functools import partial

import pytest
import torch

from sanain_fast import ops
from tests.harness import assert_matches_reference, assert_opcheck, device_for, leaf, running_on

OP = torch.ops.sanain_fast._pool.default
BLURRED = [3, 3], [1, 1], [1, 1], [1, 1], False, [0.2, 0.5, 0.3], [2, 2], [1, 1]


def with_ties(*shape, dtype=torch.float32):
    return (2 * torch.randn(shape, dtype=dtype)).round().requires_grad_()


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 30))]
)
def test_random_windows(seed):
    rng, ndim = random.Random(seed), 2 + (seed % 3 == 2)

    def numbers(least, most):
        return [rng.randint(least, most) for _ in range(ndim)]

    most = 5 - ndim
    dtype = rng.choice([torch.float32, torch.float64, torch.float16])
    x = with_ties(4 - ndim, rng.choice([3, 8]), *numbers(2 * most, 2 * most + 1), dtype=dtype)
    window = numbers(1, most) if seed % 4 else []
    padding = [rng.randint(0, n // 2) for n in window] or [0] * ndim
    taps = [rng.random() for _ in range(rng.randint(2, most))] if seed % 4 < 2 else []
    largest = window, numbers(1, 3), padding, numbers(1, 2), rng.random() < 0.5
    assert_matches_reference("triton", OP, x, *largest, taps, numbers(1, 3), numbers(1, 2))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 40, 3, 4), torch.float32),
        pytest.param((5, 72, 67, 71), torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_a_blurred_maximum_on_several_tiles(shape, dtype):
    assert_matches_reference("triton", OP, with_ties(*shape, dtype=dtype), *BLURRED)


@pytest.mark.parametrize(("size", "taps"), [((3, 4, 5), 3), ((4, 5), 6)])
def test_a_large_filter_goes_axis_by_axis(size, taps):
    options = {"stride": [2, 1, 3][: len(size)], "margin": [1, 2, 0][: len(size)]}
    blur = partial(ops.pool, taps=torch.rand(taps).tolist(), **options)
    assert_matches_reference("triton", blur, leaf(1, 3, *size))


def test_a_window_with_more_places_than_a_byte_counts():
    x = leaf(1, 2, 1, 130)
    x.data[0, 0, 0, -1] = 9
    assert_matches_reference("triton", partial(ops.pool, window=[1, 130]), x)


def test_nan_wins_and_infinity_beats_the_padding():
    x = torch.full((1, 2, 3, 3), -torch.inf, device=device_for("triton"))
    x[0, 1, 1, 1], x[0, 1, 2, 2] = torch.nan, 1
    found = []
    for backend in ("triton", "reference"):
        with running_on(backend):
            y = ops.pool(x.requires_grad_(), window=[2, 2], padding=[1, 1])
        found.append((y, *torch.autograd.grad(y, x, torch.ones_like(y))))
    torch.testing.assert_close(*found, equal_nan=True)


@pytest.mark.full
def test_opcheck():
    assert_opcheck("triton", OP, leaf(1, 2, 3, 4), *BLURRED)
