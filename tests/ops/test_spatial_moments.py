import pytest
import torch

from sanain_fast.ops import spatial_moments
from tests.harness import assert_matches_reference, assert_opcheck, leaf, relative_error, running_on

OP = torch.ops.sanain_fast.spatial_moments.default
SHAPES = [(2, 9, 14), (1, 1, 5), (3, 70, 267), (2, 5, 6, 7)]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_reference_is_the_three_sums(shape):
    weights = torch.rand(shape, dtype=torch.float64)
    u = torch.cartesian_prod(*(torch.arange(n).double() - (n - 1) / 2 for n in shape[1:]))
    w = weights.flatten(1)
    expected = w.sum(1), w @ u, torch.einsum("bp,pi,pj->bij", w, u, u)
    with running_on("reference"):
        found = spatial_moments(weights)
    assert all(relative_error(*pair) < 1e-12 for pair in zip(found, expected, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", SHAPES)
def test_matches_reference(backend, shape, dtype):
    assert_matches_reference(backend, OP, leaf(*shape, dtype=dtype))


def test_a_large_image_is_summed_accurately_and_alike_on_any_threads(each_backend, threads):
    weights, found = 1 + torch.rand(1, 1500, 1501), []
    for count in (1, 3):
        threads(count)
        with running_on(each_backend):
            found.append(spatial_moments(weights))
    exact = spatial_moments(weights.double())
    assert all(relative_error(found[0][order], exact[order]) < 2e-7 for order in (0, 2))
    assert all(map(torch.equal, *found))


@pytest.mark.full
def test_opcheck():
    assert_opcheck("native", OP, leaf(2, 5, 6))


@pytest.mark.parametrize("shape", [(2, 4), (2, 0, 4), (2, 1, 4, 4, 4)])
def test_a_bad_shape_is_named(shape):
    with pytest.raises(ValueError, match="weights must have shape"):
        spatial_moments(torch.ones(shape))
