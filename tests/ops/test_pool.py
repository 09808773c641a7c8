import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import ops
from tests.harness import leaf
from tests.ops.random_calls import RandomCalls, assert_nan_shows


@sf.use_backend("reference")
def test_equal_taps_are_an_average():
    x = torch.randn(2, 3, 7, 8)
    y = ops.pool(x, window=[2, 3], step=[1, 1], taps=[1 / 3] * 3, stride=[2, 1], margin=[1, 0])
    assert_close(y, F.avg_pool2d(F.max_pool2d(x, (2, 3), 1), 3, (2, 1), (1, 0)))


class TestRandomCalls(RandomCalls):
    op, seeds = torch.ops.sanain_fast._pool, 16

    def call(self, seed):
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


def test_nan_is_never_hidden(each_backend):
    options = dict(window=[3, 3], step=[1, 1], padding=[1, 1])
    assert_nan_shows(each_backend, lambda x: ops.pool(x, **options)[:, 1:2])


X = torch.zeros(2, 4, 3, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.pool(X), "a window, or taps"),
        (lambda: ops.pool(X, window=[4, 2]), "smaller than the window"),
        (lambda: ops.pool(X, window=[2, 2], padding=[2, 0]), "at most half"),
    ],
)
def test_a_bad_call_names_its_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call()
