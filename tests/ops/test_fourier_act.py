import random

import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.reference._scale_shift import FUNCTIONS
from tests.ops.random_calls import RandomCalls, assert_nan_shows, scale_shift_inputs


@sf.use_backend("reference")
def test_it_may_change_the_size_of_a_field():
    x, to_samples, back = torch.randn(2, 6, 4), torch.randn(5, 3), torch.randn(2, 5)
    expected = back @ (to_samples @ x.view(2, 2, 3, 4)).tanh()
    assert_close(ops.fourier_act(x, to_samples, back, "tanh"), expected.flatten(1, 2))


class TestRandomCalls(RandomCalls):
    op, seeds = torch.ops.sanain_fast._fourier_act, 7

    def call(self, seed):
        rng = random.Random(seed)
        size, samples, size_out = [(3, 8, 3), (35, 49, 10), (5, 13, 14), (1, 1, 1)][seed % 4]
        matrices = torch.randn(samples, size) / size**0.5, torch.randn(size_out, samples)
        pixels = [(67, 65), (3, 3, 5), (7,), (), (4, 8)][seed % 5]
        return [*scale_shift_inputs(rng, 2 * size, pixels), *matrices, list(FUNCTIONS)[seed % 7]]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_nan_is_never_hidden(each_backend, function):
    matrices = torch.ones(4, 3), torch.ones(3, 4)
    assert_nan_shows(each_backend, lambda x: ops.fourier_act(x, *matrices, function))


X = torch.zeros(2, 4, 3, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.fourier_act(X, torch.eye(3), torch.eye(3), "elu"), "multiple of 3"),
        (lambda: ops.fourier_act(X, torch.eye(2), torch.eye(3), "elu"), "from_samples must"),
    ],
)
def test_a_bad_call_names_its_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call()
