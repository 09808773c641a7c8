import pytest
import torch

from sanain_fast.ops.conv_transpose import OP
from sanain_fast.steerable.basis import filter_basis
from tests.harness import assert_matches_reference, assert_opcheck, leaf


@pytest.fixture
def on_route(monkeypatch):
    def leave_only(name):
        (route,) = (each for each in OP.routes if each.title == f"{name} (triton)")
        monkeypatch.setattr(OP, "routes", [route, OP.routes[-1]])

    return leave_only


def arguments(source, target, shape, stride, groups=1, dtype=torch.float32):
    """The fields are those of the convolution, whose result is shaped like x."""
    basis, padding = filter_basis(source, target, shape, 1), [n // 3 for n in shape]
    x = leaf(2, 4 * basis.target.size, *[2, 3, 4][-len(shape) :], dtype=dtype)
    options = source, target, 0, stride, padding, 1, [], groups, shape, [n - 1 for n in stride]
    return [x, leaf(4, 2, len(basis)), leaf(2 * groups), *options]


@pytest.mark.parametrize(
    "layer",
    [
        ("C4.regular", "C4.trivial", [3, 3], [1, 1], 1, torch.float16),
        ("SO2.regular2", "SO2.regular2", [4, 4], [2, 3], 2),
        ("C2z.trivial+vector", "C2z.regular", [1, 3, 3], [1, 2, 2]),
    ],
)
def test_the_dense_route(on_route, layer):
    on_route("dense")
    assert_matches_reference("triton", OP.overload, *arguments(*layer))


@pytest.mark.parametrize(
    "layer",
    [
        ("C1.trivial", "C1.trivial", [3, 3], [2, 2]),
        pytest.param(("C4.regular", "C4.trivial", [3, 3], [1, 1]), marks=pytest.mark.full),
        pytest.param(("D4.trivial", "D4.regular", [1, 1], [3, 3]), marks=pytest.mark.full),
    ],
)
def test_the_route_that_filters_in_registers(on_route, layer):
    on_route("registers")
    assert_matches_reference("triton", OP.overload, *arguments(*layer, dtype=torch.float16))


@pytest.mark.full
def test_opcheck(on_route):
    on_route("dense")
    assert_opcheck("triton", OP.overload, *arguments("C4.regular", "C4.regular", [3, 3], [2, 2]))
