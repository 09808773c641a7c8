import pytest
import torch

from tests.harness import assert_matches_reference, assert_opcheck, device_for, leaf, running_on

OP = torch.ops.sanain_fast._layer_norm.default


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 72, 3, 7), torch.float16),  # in two runs
        ((3, 7, 5), torch.float32),
        ((2, 33), torch.float64),
        ((1, 2, 2, 1, 3), torch.float32),
        pytest.param((3, 6144, 7, 7), torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_matches_reference(shape, dtype):
    precise = torch.promote_types(dtype, torch.float32)
    direction, weight, bias = (leaf(shape[1], dtype=precise) for _ in range(3))
    x = leaf(*shape, dtype=dtype)
    assert_matches_reference("triton", OP, x, direction.detach(), weight, bias, 1e-3)


def test_wide_rows_without_a_direction_parameters_or_eps():
    assert_matches_reference("triton", OP, leaf(2, 1030), torch.zeros(1030), None, None, 0.0)


def test_the_parameters_learn_without_the_input():
    """With no eps, a row beyond the map would be zero over zero."""
    assert_matches_reference("triton", OP, torch.randn(3, 5), torch.ones(5), leaf(5), None, 0.0)


def test_it_refuses_more_channels_than_its_registers_hold():
    x = torch.ones(1, 8193, device=device_for("triton"))
    with pytest.raises(RuntimeError, match="up to 8192 channels"), running_on("triton"):
        OP(x, x[0], None, None, 1e-5)


@pytest.mark.full
def test_opcheck():
    assert_opcheck("triton", OP, leaf(2, 5, 3), torch.ones(5), leaf(5), leaf(5), 1e-5)
