import pytest
import torch

from tests.harness import assert_matches_reference, assert_opcheck, device_for, leaf, running_on

OP = torch.ops.sanain_fast.affine_warp.default
full = pytest.mark.full


def arguments(shape, copies=1, dtype=torch.float32, gain=1):
    ndim = len(shape) - 2
    matrices = gain * torch.randn(copies, shape[0], ndim, ndim + 1)
    wide = torch.promote_types(dtype, torch.float32)
    return leaf(*shape, dtype=dtype), matrices.to(wide).requires_grad_()


@pytest.mark.parametrize(
    ("shape", "size", "antialias", "padding", "dtype"),
    [
        ((1, 1, 5, 7), (4, 5), True, "zeros", torch.float32),
        ((1, 1, 3, 4, 5), (2, 3, 2), False, "reflect", torch.float16),
        pytest.param((2, 2, 9, 11), (5, 7), False, "border", torch.float64, marks=full),
        pytest.param((1, 1, 30, 19), (17, 9), False, "zeros", torch.float32, marks=full),
        pytest.param((1, 1, 30, 19), (17, 9), False, "reflect", torch.float32, marks=full),
        pytest.param((1, 1, 3, 4, 4), (3, 3, 4), True, "border", torch.float64, marks=full),
        pytest.param(
            (3, 3, 150, 99), (91, 95), True, "reflect", torch.bfloat16, marks=pytest.mark.gpu
        ),
    ],
)
def test_matches_reference(shape, size, antialias, padding, dtype):
    operands = arguments(shape, 1 if antialias else 2, dtype)
    assert_matches_reference("triton", OP, *operands, size, antialias, padding)


@full
@pytest.mark.parametrize("padding", ["zeros", "border", "reflect"])
@pytest.mark.parametrize("gain", [0, 30])
def test_every_reader_of_a_pixel_is_found(gain, padding):
    x, matrices = arguments((1, 1, 17, 9), dtype=torch.float64, gain=gain)
    assert_matches_reference("triton", OP, x, matrices.detach(), (9, 3), False, padding)


def test_a_matrix_of_nan_gives_nan():
    x, matrices = (t.detach().to(device_for("triton")) for t in arguments((2, 1, 3, 4)))
    matrices[0, 0, 1, 2] = torch.nan
    with running_on("triton"):
        y = OP(x, matrices)
    assert y[0].isnan().all() and y[1].isfinite().all()


@full
def test_opcheck():
    assert_opcheck("triton", OP, *arguments((1, 1, 3, 4)))
