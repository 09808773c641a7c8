import math

import pytest
import torch

from sanain_fast import ops
from sanain_fast.ops.gpu import support
from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    device_for,
    running_on,
)

DEVICE = device_for("triton")


def arguments(shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).requires_grad_(), torch.randint(shape[2], shape[1:2])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3, 10), torch.float32),
        ((1, 1, 1), torch.float32),
        ((3, 2, 37, 9, 8), torch.float32),
        ((2, 1, 300, 3), torch.float16),
        pytest.param((2, 16, 1000, 49), torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_matches_reference(shape, dtype):
    assert_matches_reference("triton", ops.copy_moments, *arguments(shape, dtype))


def test_any_strides_and_no_target():
    outputs = torch.randn(5, 3, 2, 4).permute(2, 1, 3, 0).requires_grad_()
    assert_matches_reference("triton", ops.copy_moments, outputs, None)


def test_large_logits_do_not_overflow():
    outputs, target = arguments((2, 2, 40))
    assert_matches_reference("triton", ops.copy_moments, outputs * 300, target)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_classes_masked_by_minus_infinity_do_not_count():
    outputs = torch.zeros(2, 1, 40, device=DEVICE)
    outputs[:, :, :36] = -math.inf
    with running_on("triton"):
        entropy = ops.copy_moments(outputs, torch.tensor([38], device=DEVICE))[2]
    assert entropy.item() == pytest.approx(math.log(4))


def test_a_target_out_of_range_gives_nan():
    outputs = torch.randn(2, 4, 5, 1, device=DEVICE)
    target = torch.tensor([-1, 5, 2**32 + 1, 4], device=DEVICE)
    kernels = support.kernels("copy_moments")  # on the CPU, the op would refuse this target
    results = kernels.forward(outputs, target)
    grad = torch.zeros_like(outputs)
    kernels.backward([torch.ones_like(result) for result in results], outputs, target, grad)
    assert results[2].isnan().tolist() == [True, True, True, False]
    assert grad[:, :3].isnan().all() and grad[:, 3].isfinite().all()


def test_gradcheck():
    assert_gradcheck("triton", ops.copy_moments, *arguments((2, 1, 3, 2)))


def test_opcheck():
    assert_opcheck("triton", torch.ops.sanain_fast.copy_moments.default, *arguments((2, 1, 3, 2)))
