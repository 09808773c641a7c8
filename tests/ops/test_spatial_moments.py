import pytest
import torch

from sanain_fast.ops import spatial_moments
from tests.harness import relative_error, running_on

OP = torch.ops.sanain_fast.spatial_moments.default
SHAPES = [(2, 9, 14), (1, 1, 5), (3, 70, 67), (2, 5, 6, 7)]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_reference_is_the_three_sums(shape):
    weights = torch.rand(shape, dtype=torch.float64)
    u = torch.cartesian_prod(*(torch.arange(n).double() - (n - 1) / 2 for n in shape[1:]))
    w = weights.flatten(1)
    expected = w.sum(1), w @ u, torch.einsum("bp,pi,pj->bij", w, u, u)
    with running_on("reference"):
        found = spatial_moments(weights)
    assert all(relative_error(*pair) < 1e-12 for pair in zip(found, expected, strict=True))


@pytest.mark.parametrize("shape", [(2, 4), (2, 0, 4), (2, 1, 4, 4, 4)])
def test_a_bad_shape_is_named(shape):
    with pytest.raises(ValueError, match="weights must have shape"):
        spatial_moments(torch.ones(shape))
