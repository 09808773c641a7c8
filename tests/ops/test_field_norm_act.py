import random

import pytest
import torch
import torch.nn.functional as F

from sanain_fast.steerable.representation import representation
from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    relative_error,
    running_on,
)

OP = torch.ops.sanain_fast.field_norm_act.default


def arguments(
    field, size, activation, pool="none", norm="batch", residual=False, samples=16, shape=(3, 5)
):
    batch, count = shape
    x = (2 * torch.randn(batch, count * representation(field).size, *size) + 1).requires_grad_()
    affine = (None, None) if norm == "none" else (leaf(count), leaf(count))
    given = (torch.randn(count), torch.rand(count) + 0.5) if norm == "given" else (None, None)
    extra = leaf(*x.shape) if residual else None
    return [x, *affine, *given, extra, field, norm != "none", 1e-5, activation, samples, pool]


CASES = {
    "relu": ("C8.regular", (7, 9), "relu"),
    "residual": ("D3.regular", (8, 34), "elu", "avg", "batch", True),
    "max": ("C4.regular", (9, 6), "relu", "max", "given"),
    "fourier": ("SO2.regular3", (11, 35), "elu", "avg", "batch", True),
    "long": ("SO2.regular2", (64, 67), "relu"),
    "3D": ("O.regular", (4, 5, 7), "relu", "avg"),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_reference(backend, case):
    assert_matches_reference(backend, OP, *arguments(*CASES[case]))


@pytest.mark.parametrize("seed", range(60))
def test_random_options_match_reference(backend, threads, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 3]))
    fourier = f"SO2.regular{rng.randint(1, 6)}"
    field = rng.choice(["C8.regular", "D3.regular", "C4.trivial", "O.trivial", fourier, fourier])
    sizes = [1, 2, 3, 4, 5, 9, 16, 17, 32, 33, 35]
    size = [rng.choice(sizes) for _ in range(representation(field).group.ndim)]
    args = arguments(
        field,
        size,
        activation=rng.choice(["none", "relu", "elu"]),
        pool=rng.choice(["none", "avg"] + ["max"] * (field != fourier)),
        norm=rng.choice(["batch", "batch", "given", "none"]),
        residual=rng.random() < 0.4,
        samples=rng.randint(13, 20),
        shape=(rng.randint(3, 4), rng.randint(1, 4)),
    )
    assert_matches_reference(backend, OP, *args)


def test_reference_is_torchs_batch_norm_over_a_fields_channels():
    x, weight, bias, *rest = arguments("C8.regular", (6, 7), "elu", "max")
    with running_on("reference"):
        y, (mean, variance) = OP(x, weight, bias, *rest)
    fields = x.view(3, 5, -1)
    expected = F.batch_norm(fields, None, None, weight, bias, training=True).view(x.shape)
    assert relative_error(y, F.max_pool2d(F.elu(expected), (2, 3), 2)) < 1e-6
    assert relative_error(mean, fields.mean((0, 2))) < 1e-6
    assert relative_error(variance, fields.var((0, 2), correction=0)) < 1e-6


def test_a_large_mean_costs_the_variance_no_precision(backend):
    x, *rest = arguments("C8.regular", (40, 40), "none")
    x = x.detach() + 1000
    with running_on(backend):
        variance = OP(x, *rest)[1][1]
    assert relative_error(variance, x.double().view(3, 5, -1).var((0, 2), correction=0)) < 1e-5


@pytest.mark.parametrize("scale", [1e-6, 1, 100])
def test_elu_is_precise_at_any_scale(backend, scale):
    x, *rest = arguments("C4.trivial", (20, 20), "elu", norm="none")
    assert_matches_reference(backend, OP, -scale * x.detach().abs(), *rest)


@pytest.mark.parametrize("activation", ["relu", "elu"])
@pytest.mark.parametrize("pool", ["avg", "max"])
def test_nan_is_not_hidden(backend, activation, pool):
    x, *rest = arguments("C4.regular", (6, 6), activation, pool, "none")
    x.detach()[1, 2, 3, 4] = torch.nan
    with running_on(backend):
        assert OP(x, *rest)[0].isnan().nonzero().tolist() == [[1, 2, 1, 2]]


@pytest.mark.parametrize("case", ["residual", "max", "fourier"])
def test_gradcheck(each_backend, case):
    assert_gradcheck(each_backend, OP, *arguments(*CASES[case]))


@pytest.mark.parametrize("case", [pytest.param("max", marks=pytest.mark.full), "fourier"])
def test_opcheck(traced_backend, case):
    assert_opcheck(traced_backend, OP, *arguments(*CASES[case]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_float32_statistics(each_backend, dtype):
    x, *rest = arguments("SO2.regular3", (6, 7), "elu", "avg")
    assert_matches_reference(each_backend, OP, x.to(dtype), *rest)
    with running_on(each_backend):
        assert [t.dtype for t in OP(x.to(dtype), *rest)] == [dtype, torch.float32]


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, torch.zeros(3, 36, 4, 4), "x must have a multiple of 7 channels"),
        (1, torch.zeros(4), "weight must have shape"),
        (3, torch.zeros(5), "mean and variance must be given together"),
        (5, torch.zeros(3, 35, 1, 1), "residual must have shape"),
        (9, "mish", "activation must be one of"),
        (9, "leaky_relu(nan)", "activation must be written like"),
        (10, 6, "samples must be from 7"),
        (11, "max", "not equivariant"),
    ],
)
def test_bad_arguments_are_named(index, value, message):
    args = arguments(*CASES["fourier"])
    args[index] = value
    with pytest.raises(ValueError, match=message):
        OP(*args)
