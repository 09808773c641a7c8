import random

import pytest
import torch
import torch.nn.functional as F

from sanain_fast.reference.upsample import MODES
from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    relative_error,
    running_on,
)

OP = torch.ops.sanain_fast.upsample.default


def arguments(given, wanted, mode):
    return leaf(2, 3, *given), leaf(2, 3, *wanted), wanted, mode


@pytest.mark.parametrize("mode", MODES)
def test_matches_reference_at_random_sizes(backend, mode):
    draw = random.Random(mode).randint
    for ndim in (2, 2, 2, 3, 3):
        given, wanted = ([*(draw(1, 9) for _ in range(ndim - 1)), draw(1, 70)] for _ in range(2))
        assert_matches_reference(backend, OP, *arguments(given, wanted, mode))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_without_a_skip_on_threads(dtype, threads):
    threads(3)
    x = leaf(1, 19, 70, 2, dtype=dtype).transpose(1, 3)
    assert_matches_reference("native", OP, x, None, [141, 38], "centred")


@pytest.mark.parametrize("skip", [torch.bfloat16, torch.float32])
def test_bfloat16_with_a_skip(variant, skip):
    x = leaf(2, 3, 5, 19, dtype=torch.bfloat16)
    assert_matches_reference("native", OP, x, leaf(2, 3, 11, 38, dtype=skip), [11, 38], "centred")


@pytest.mark.parametrize(
    ("mode", "given", "wanted"),
    [
        ("centred", (3, 4, 5), (6, 8, 10)),
        ("linear", (5, 1), (12, 3)),
        ("corners", (2, 4, 5), (1, 12, 7)),
        ("nearest", (5, 4), (15, 9)),
    ],
)
def test_reference_is_interpolate(mode, given, wanted):
    x, skip, *_ = arguments(given, wanted, mode)
    linear = {
        "mode": "bilinear" if x.ndim == 4 else "trilinear",
        "align_corners": mode == "corners",
    }
    expected = F.interpolate(x, wanted, **({} if mode == "nearest" else linear)) + skip
    with running_on("reference"):
        assert relative_error(OP(x, skip, wanted, mode), expected) < 1e-6


def test_the_skips_gradient_is_not_copied():
    x, skip, *options = arguments((2, 3), (5, 6), "centred")
    with running_on("native"):
        y = OP(x, skip, *options)
    _, grad = torch.autograd.grad(y, (x, skip), seed := torch.randn_like(y))
    assert grad.data_ptr() == seed.data_ptr()


def test_an_empty_batch(each_backend):
    with running_on(each_backend):
        y = OP(x := leaf(0, 2, 3, 3), None, [6, 7], "centred")
    assert y.shape == (0, 2, 6, 7) and torch.autograd.grad(y.sum(), x)[0].shape == x.shape


def test_gradcheck(each_backend):
    assert_gradcheck(each_backend, OP, *arguments((2, 3), (5, 6), "centred"))


def test_opcheck(traced_backend):
    assert_opcheck(traced_backend, OP, *arguments((2, 3), (5, 6), "centred"))


@pytest.mark.parametrize(
    ("skip", "size", "mode", "message"),
    [
        (None, [4], "linear", "size must be 2 numbers"),
        (None, [4, 0], "linear", "at least 1"),
        (None, [4, 4], "cubic", "mode must be one of"),
        (torch.zeros(1, 1, 4, 5), [4, 4], "linear", "skip must have shape"),
    ],
)
def test_bad_arguments_are_named(skip, size, mode, message):
    with pytest.raises(ValueError, match=message):
        OP(torch.zeros(1, 1, 2, 2), skip, size, mode)
