import pytest
import torch

from tests.harness import assert_matches_reference, assert_opcheck, leaf

OP = torch.ops.sanain_fast._fourier_act.default


def arguments(fields, sizes, pixels, function, dtype=torch.float32):
    """`sizes` are those of a field, its samples and a field of the result."""
    size, samples, size_out = sizes
    precise = torch.promote_types(dtype, torch.float32)
    x, residual = (leaf(2, fields * size, *pixels, dtype=dtype) for _ in range(2))
    scale, shift = (leaf(fields * size, dtype=precise) for _ in range(2))
    to_samples = torch.randn(samples, size, dtype=precise) / size**0.5
    from_samples = torch.randn(samples, size_out, dtype=precise).T  # as a pseudo-inverse lies
    return [x, scale, shift, residual, to_samples, from_samples, function]


@pytest.mark.parametrize(
    ("fields", "sizes", "pixels", "function", "dtype"),
    [
        (7, (3, 8, 3), (5, 7), "relu", torch.float32),  # a bundle and a half, in two runs
        (2, (35, 49, 10), (3,), "elu", torch.float16),
        (3, (5, 13, 7), (), "sigmoid", torch.float64),
        (1, (1, 1, 1), (1, 2, 2), "softplus", torch.float32),
        (1, (67, 20, 70), (2,), "tanh", torch.float32),  # wider than a tile
        pytest.param(5, (35, 60, 35), (9, 10, 11), "relu", torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_matches_reference(fields, sizes, pixels, function, dtype):
    assert_matches_reference("triton", OP, *arguments(fields, sizes, pixels, function, dtype))


@pytest.mark.parametrize("wanted", range(4))
def test_one_gradient_alone(wanted):
    args = arguments(2, (9, 12, 9), (3,), "silu")
    args[1:4] = [args[index] if index == wanted else None for index in range(1, 4)]
    args[0].requires_grad_(wanted == 0)
    assert_matches_reference("triton", OP, *args)


@pytest.mark.full
def test_opcheck():
    assert_opcheck("triton", OP, *arguments(2, (3, 5, 2), (3,), "elu"))
