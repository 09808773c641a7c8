"""A value that is not finite shows in every result that depends on it."""

import random
from functools import partial

import pytest
import torch

import sanain_fast as sf
from sanain_fast import ops
from tests.harness import device_for, relative_error, running_on

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from Triton's interpreter


def conv(x):
    weight = torch.linspace(1, 2, 24).view(1, 1, -1).to(x)
    return ops.steerable_conv(x, weight, None, "C4.regular", "C4.regular", 3, [1, 2], [1, 1], 1)


def norm(x, **options):
    return ops.field_norm_act(x, **{"field": "C4.regular"} | options)[0]


CALLS = {
    "warp": lambda x: ops.warp_copies(x, x.new_tensor([[[0.7, 1.2]]]), "reflect"),
    "conv": conv,
    "relu, max": partial(norm, activation="relu", pool="max"),
    "norm, elu, avg": partial(norm, normalize=True, activation="elu", pool="avg"),
    "fourier": lambda x: norm(x[:, :3], field="SO2.regular1", activation="relu", samples=8),
    "moments": lambda x: ops.copy_moments(x.view(2, 1, 2, -1), x.new_zeros(1).long())[2],
}


@pytest.mark.parametrize("backend", ["reference", "native", "triton"])
@pytest.mark.parametrize("name", CALLS)
def test_nan_reaches_whatever_depends_on_it(backend, name):
    call, x = CALLS[name], torch.randn(1, 4, 4, 5, dtype=torch.float64)
    place = torch.zeros_like(x, dtype=torch.bool)
    place[0, 1, 2, 2] = True
    with running_on("reference"):
        depends = (call(x + 100 * place) - call(x)).abs() > 1e-6
    with running_on(backend):
        y = call(x.masked_fill(place, torch.nan).to(device_for(backend), torch.float32))
    assert depends.any() and y.cpu()[depends].isnan().all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_sanain_shows_a_bad_pixel_that_every_copy_crops(each_backend, value):
    backbone = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Flatten())
    model, x = sf.SANAIN(backbone, scaling="isotropic", init_range=2), torch.rand(2, 1, 9, 9)
    x[0, 0, 0, 0] = value
    with running_on(each_backend):
        spoilt, sound = model(x, eps=torch.ones(2, 2))
    assert spoilt.isnan().all() and sound.isfinite().all()


@pytest.mark.parametrize("seed", range(4))
def test_the_nans_of_one_convolution_do_not_reach_the_next(seed, request):
    """A thread keeps its scratch memory, so the second one works where the first did."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    rng, wide, narrow = random.Random(seed), sf.nn.FieldType("C4", 16), sf.nn.FieldType("C4", 2)
    spoiler, nans = sf.nn.SteerableConv(wide, wide, 1), torch.full((2, 64, 32, 32), torch.nan)
    for _ in range(25):
        size = rng.choice([3, 5, 7])
        conv = sf.nn.SteerableConv(narrow, narrow, size, padding=rng.choice([0, size // 2]))
        sides = (size + rng.randrange(8) for _ in range(2))
        x = torch.randn(rng.randint(1, 3), 8, *sides, requires_grad=True)
        with running_on("native"):
            y = conv(x)
            spoiler(nans)
            (found,) = torch.autograd.grad(y.square().sum(), (x, conv.weight))[1:]
        with sf.use_backend("reference"):
            (expected,) = torch.autograd.grad(conv.double()(x.double()).square().sum(), conv.weight)
        assert relative_error(found, expected) < 1e-4
