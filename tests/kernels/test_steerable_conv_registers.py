"""The route that filters in registers, against the float64 reference.

The interpreter has float16 alone. `tests/rehearsal` runs the compiled code, in bfloat16 too.
"""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sanain_fast.ops.gpu import steerable_conv_registers as registers
from sanain_fast.ops.gpu.steerable_conv_recipe import recipe_for
from sanain_fast.ops.gpu.window import windows
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from sanain_fast.steerable.basis import filter_basis
from tests import harness
from tests.kernels.test_steerable_conv import case, check

C4, C8, D4, SCALAR = "C4.regular", "C8.regular", "D4.regular", "C4.trivial"
HALF = torch.float16


@pytest.fixture(autouse=True)
def only_this_route(monkeypatch):
    monkeypatch.setattr(OP, "routes", [registers.ROUTE, OP.routes[-1]])


def filters_of(recipe):
    """Follow a recipe with matrices, and return [filter, output channel, input channel, *taps]."""

    def matrix(sums, width):
        made = np.zeros((len(sums), width))
        for line, each in zip(made, sums, strict=True):
            line[list(each.indices)] = each.factors
        return made

    size, products = recipe.kernel_size, len(recipe.synthesis)
    fold = np.array([[1, 0, 1], [0, 1, 0], [1, 0, -1]]) if size == 3 else np.eye(1)
    stencils = matrix(recipe.stencils, size**2) @ np.kron(fold, fold)
    analysis = matrix(recipe.analysis, len(recipe.analysis))
    total = np.zeros((len(recipe.expansion), products, len(analysis) * size**2))
    for step in recipe.steps:
        filtered = np.kron(analysis[list(step.components)], stencils)
        rows = matrix(step.rows, len(filtered)) @ filtered
        for use in step.uses:
            weights = recipe.expansion[:, step.first_matrix + use.matrix]
            total[:, use.product] += np.outer(weights, rows[use.row])
    channels = matrix(recipe.synthesis, products) @ total
    return channels.reshape(len(total), products, len(analysis), size, size).swapaxes(3, 4)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        *((field, field) for field in (C4, C8, D4, "C3.regular", "C6.regular", "SO2.regular3")),
        ("C8.trivial", C8),
        (D4, "D4.trivial"),
        ("D2.trivial+vector", "D2.regular"),
    ],
)
def test_a_recipe_gives_the_basis_filters(source, target, kernel):
    basis = filter_basis(source, target, kernel, 1)
    for each in (basis, basis.adjoint):
        assert np.allclose(filters_of(recipe_for(each)), each.filters(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("field", [C4, C8, D4])
def test_each_weight_is_one_matrix_and_both_directions_share_a_kernel(field, kernel):
    basis = filter_basis(field, field, kernel, 1)
    recipe = recipe_for(basis)
    assert recipe.expansion.shape == (len(basis), len(basis))
    assert repr(recipe) == repr(recipe_for(basis.adjoint))


QUICK = {
    "C4 3x3": (C4, C4, 3, (5, 3), (2, 3, 4), 1, 1),
    "1x1, whole tiles and a half": (SCALAR, C4, 1, (19, 69), (1, 3, 5)),
    "3x3, in the gradient's large tiles": (SCALAR, SCALAR, 3, (61, 29), (1, 3, 5), 1, 1),
}
SLOW = {
    "C8 3x3": (C8, C8, 3, (17, 3), (2, 3, 4), 1, 1),
    "C8 3x3, in the gradient's large tiles": (C8, C8, 3, (50, 20), (1, 3, 4), 1, 1),
    "C8 1x1, strided": (C8, C8, 1, (35, 18), (1, 5, 6), 2),
    "D4 3x3, padded unevenly": (D4, D4, 3, (2, 3), (1, 3, 8), 1, [2, 0]),
    "D4 1x1": (D4, D4, 1, (3, 2), (2, 3, 3)),
    "SO2, whose fields have 7 channels": ("SO2.regular3", "SO2.regular3", 3, (3, 2), (1, 5, 4), 2),
    "a gradient summed from parts": (SCALAR, C4, 1, (2, 3), (3, 7, 13)),
}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.full) for name in SLOW)]
)
def test_it_matches_the_reference(name):
    check(case(*(QUICK | SLOW)[name], dtype=HALF))


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 24))]
)
def test_random_geometry(seed):
    draw = random.Random(seed)
    kernel, dilation, stride = draw.choice([1, 3, 3]), draw.randint(1, 2), draw.randint(1, 3)
    span = dilation * (kernel - 1) + 1
    padding = [draw.randrange(span) for _ in range(2)]
    shape = (draw.randint(1, 3), *(max(1, span - 2 * n) + draw.randint(0, 4) for n in padding))
    fields = draw.randint(1, 16), draw.randint(8, 16)
    options = kernel, fields, shape, stride, padding, dilation
    check(case("C1.trivial", "C1.trivial", *options, dtype=HALF))


def spec_of(*layer, dtype=HALF, **options):
    args = harness._moved(case(*layer, dtype=dtype, **options), harness.device_for("triton"))
    return SteerableConv.parse(*args)


@torch.no_grad()
def test_the_prologue_leaves_the_padding_zero():
    spec = spec_of(SCALAR, SCALAR, 3, (3, 2), (2, 3, 4), 1, 1, kept=HALF)
    scale, shift = torch.randn(2, 3, device=spec.x.device)
    prologue = registers.Prologue(scale, shift, "elu")
    with harness.poisoned():
        spectrum = registers.analyse(spec.x, spec.basis, windows(spec)[0], prologue)
        y = registers.convolve(spectrum, spec.weight, None)
    activated = F.elu(spec.x.double() * scale[:, None, None] + shift[:, None, None])
    true = SteerableConv(activated, spec.weight.double(), None, spec.basis, [1, 1], [1, 1])
    assert harness.relative_error(y, true.reference()) < harness.TOLERANCE[HALF][0]


@torch.no_grad()
def test_large_float16_values_do_not_overflow_in_the_filter():
    spec = spec_of(C4, "C4.trivial", 3, (1, 1), (1, 3, 3))
    spec.x.fill_(16000)
    spec.weight.mul_(1e-2)
    true = SteerableConv(spec.x.double(), spec.weight.double(), *list(vars(spec).values())[2:])
    y = registers.forward(spec)
    assert harness.relative_error(y, true.reference()) < harness.TOLERANCE[HALF][0]


def test_an_empty_batch():
    spec = spec_of(SCALAR, SCALAR, 3, (1, 1), (0, 4, 4))
    with harness.poisoned():
        y = registers.ROUTE.run(spec)
        grads = torch.autograd.grad(y.sum(), list(spec.tensors().values()))
    assert y.shape == (0, 1, 2, 2)
    assert [grad.count_nonzero() for grad in grads] == [0, 0, 0]


@pytest.mark.parametrize(
    ("layer", "dtype", "reason"),
    [
        ((C8, C8, 3, (1, 1), (1, 4, 4)), torch.float32, "only float16 and bfloat16"),
        ((C8, C8, 5, (1, 1), (1, 5, 5)), HALF, "only 3×3 and 1×1"),
        (("O.trivial", "O.trivial", 3, (1, 1), (1, 3, 3, 3)), HALF, "only 3×3 and 1×1"),
        ((C8, C8, 3, (1, 1), (1, 4, 4), [1, 2]), HALF, "one stride"),
        ((C8, C8, 1, (1, 1), (1, 4, 4), 1, [0, 1]), HALF, "no padding as wide"),
        (("C16.regular", "C16.trivial", 1, (1, 1), (1, 4, 4)), HALF, "registers hold no more"),
    ],
)
def test_what_it_refuses(layer, dtype, reason):
    assert reason in registers.ROUTE.obstacle(spec_of(*layer, dtype=dtype))


@pytest.mark.parametrize(("kernel", "narrow", "wide"), [(3, 8, 16), (1, 64, 128)])
def test_only_wide_layers_are_worth_a_trial(kernel, narrow, wide):
    specs = [spec_of(C8, C8, kernel, (n, n), (1, 3, 3), 1, kernel // 2) for n in (narrow, wide)]
    assert "too narrow" in registers.drawback(specs[0])
    assert registers.ROUTE.speculative and not registers.drawback(specs[1])
