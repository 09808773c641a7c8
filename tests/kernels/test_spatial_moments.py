import pytest
import torch

from tests.harness import assert_matches_reference, assert_opcheck, leaf

OP = torch.ops.sanain_fast.spatial_moments.default


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 23, 31), torch.float32),
        ((2, 3, 4, 5), torch.float16),
        pytest.param((1, 130, 131), torch.float64, marks=pytest.mark.full),
        pytest.param((3, 67, 71, 65), torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_matches_reference(shape, dtype):
    assert_matches_reference("triton", OP, leaf(*shape, dtype=dtype))


@pytest.mark.full
def test_opcheck():
    assert_opcheck("triton", OP, leaf(2, 3, 5))
