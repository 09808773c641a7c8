import math

import pytest
import torch

from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    running_on,
)

OP = torch.ops.sanain_fast._copy_scales.default


def arguments(shape=(3, 2, 5, 7), eps=(2, 3), scaling="crossed", raw=-0.4):
    return torch.randn(shape), leaf(*eps), torch.tensor(raw, requires_grad=True), 6, scaling, True


@pytest.mark.parametrize("scaling", ["uniaxial", "isotropic", "crossed"])
@pytest.mark.parametrize("eps", [(6, 3), (2, 3), (3, 1)])
@pytest.mark.parametrize("shape", [(3, 2, 5, 7), (3, 1, 4, 3, 5)])
def test_matches_reference(backend, shape, eps, scaling):
    assert_matches_reference(backend, OP, *arguments(shape, eps, scaling))


@pytest.mark.parametrize("raw", [-46.0, 21.0])
def test_theta_at_its_extremes(each_backend, raw):
    x, eps, *rest = arguments(raw=raw)
    assert_matches_reference(each_backend, OP, x, eps / 20, *rest)


def test_crossed_copies_take_the_axes_from_the_end(each_backend):
    raw = torch.tensor(math.log(math.expm1(1)))
    with running_on(each_backend):
        scale, theta, _ = OP(torch.ones(1, 1, 2, 2), torch.tensor([[0.5]]), raw, 2, "crossed", True)
    torch.testing.assert_close(theta, torch.tensor(1.0))
    torch.testing.assert_close(scale.log(), torch.tensor([[[0, 0.5]], [[0.5, 0]]]))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("spoils", [False, True])
def test_a_bad_pixel_spoils_its_own_sample(backend, threads, bad, spoils):
    threads(2)
    x, *rest, _ = arguments((3, 2, 61, 67))
    x[1, -1, -1, -1] = bad
    with running_on(backend):
        scale, _, _ = OP(x, *rest, spoils)
    assert scale[:, ::2].isfinite().all() and (scale[:, 1].isnan() == spoils).all()


def test_gradcheck(each_backend):
    assert_gradcheck(each_backend, OP, *arguments())


def test_opcheck(traced_backend):
    assert_opcheck(traced_backend, OP, *arguments())


@pytest.mark.parametrize("eps", [(4, 3), (2, 2), (6,), (0, 3)])
def test_eps_of_another_shape_is_refused(eps):
    with pytest.raises(ValueError, match="eps must have"):
        OP(*arguments(eps=eps))
