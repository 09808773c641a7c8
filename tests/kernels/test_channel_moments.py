import pytest
import torch

from tests.harness import assert_matches_reference, assert_opcheck, leaf

OP = torch.ops.sanain_fast._channel_moments.default


@pytest.mark.parametrize(
    ("shape", "dtype", "centre"),
    [
        ((1100, 3), torch.float32, 100),
        ((2, 5, 7), torch.float64, 10),
        ((1, 6, 2, 3, 5), torch.float16, 1),
        pytest.param((2, 72, 9, 9), torch.float32, 10, marks=pytest.mark.full),
        pytest.param((9, 72, 67, 71), torch.bfloat16, 1, marks=pytest.mark.gpu),
    ],
)
def test_matches_reference(shape, dtype, centre):
    x = torch.randn(shape, dtype=dtype) + centre
    assert_matches_reference("triton", OP, x.requires_grad_())


@pytest.mark.full
def test_opcheck():
    assert_opcheck("triton", OP, leaf(2, 3, 5))
