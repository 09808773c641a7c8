import math

import pytest
import torch
import torch.nn.functional as F

from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    running_on,
)

OP = torch.ops.sanain_fast._loss_terms.default


def arguments(*shape, ignored=-100):
    target = torch.randint(shape[1], (shape[0], *shape[2:]))
    target[torch.rand(target.shape) < 0.2] = ignored
    return leaf(*shape), leaf(), leaf(), target, ignored, 0.3, 0.7


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    "shape", [(5, 10), (19, 1001), (3, 4, 1, 1), (2, 3, 5, 7), (3, 5, 37, 31), (1, 2, 3, 4, 5)]
)
def test_matches_reference(backend, threads, shape, size):
    threads(3)
    logits, *rest = arguments(*shape)
    assert_matches_reference(backend, OP, size * logits, *rest)


@pytest.mark.parametrize("shape", [(9, 4), (2, 4, 5, 7)])
@pytest.mark.parametrize("ignored", [-100, 2, 2**40])
def test_it_is_the_formula(each_backend, shape, ignored):
    logits, theta, variance, target, *options = arguments(*shape, ignored=ignored)
    with running_on(each_backend):
        found = OP(logits, theta, variance, target, *options)
    entropy = F.cross_entropy(logits, target, ignore_index=ignored)
    expected = entropy - 0.3 * theta + 0.7 * variance, entropy
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 5, 7)])
def test_with_no_target_that_counts_the_entropy_is_0(backend, shape):
    logits, theta, variance, target, *options = arguments(*shape)
    with running_on(backend):
        _, entropy = OP(logits, theta, variance, target.fill_(-100), *options)
    assert entropy == 0 and not torch.autograd.grad(entropy, logits)[0].any()


@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 5, 7)])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_only_a_ruled_out_class_leaves_the_loss_finite(backend, shape, bad):
    logits, theta, variance, target, *options = arguments(*shape)
    logits.data[1, 3] = bad
    with running_on(backend):
        loss, _ = OP(logits, theta, variance, target.zero_(), *options)
    assert loss.isfinite() == torch.autograd.grad(loss, logits)[0].isfinite().all() == (bad < 0)


@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 5, 7)])
@pytest.mark.parametrize("stray", [4, -1, 2**32])
def test_a_stray_target_is_named(each_backend, shape, stray):
    logits, theta, variance, target, *options = arguments(*shape)
    target.view(-1)[-1] = stray
    with pytest.raises(ValueError, match=f"from 0 to 3, got {stray}"), running_on(each_backend):
        OP(logits, theta, variance, target, *options)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4, 5)])
def test_gradcheck(each_backend, shape):
    assert_gradcheck(each_backend, OP, *arguments(*shape))


def test_opcheck(traced_backend):
    assert_opcheck(traced_backend, OP, *arguments(5, 3))
