import math

import pytest
import torch

from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    running_on,
)

OP = torch.ops.sanain_fast._pose_sum.default


def arguments(*shape):
    return leaf(*shape), leaf(shape[2]), 3.0


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("shape", [(1, 1, 2), (5, 10, 8), (3, 7, 24), (37, 33, 17)])
def test_matches_reference(backend, threads, shape, size):
    threads(3)
    evidence, *rest = arguments(*shape)
    assert_matches_reference(backend, OP, size * evidence, *rest)


def test_a_uniform_prior_averages_the_exponentials(each_backend):
    with running_on(each_backend):
        logits = OP(torch.tensor([[[1.0, 3.0]]]).log(), torch.ones(2), 10.0)
    assert logits.item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_bad_evidence_shows_in_its_own_logit(backend, bad):
    evidence = torch.zeros(1, 2, 19)
    evidence[0, 1, 18] = bad
    with running_on(backend):
        logits = OP(evidence, torch.zeros(19), 1.0)
    torch.testing.assert_close(logits, torch.tensor([[0, bad]]), equal_nan=True)


def test_gradcheck(each_backend):
    assert_gradcheck(each_backend, OP, *arguments(2, 3, 5))


def test_opcheck(traced_backend):
    assert_opcheck(traced_backend, OP, *arguments(2, 3, 5))
