import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F

from sanain_fast.ops import affine_warp
from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    poisoned,
    relative_error,
    running_on,
)

OP = torch.ops.sanain_fast.affine_warp.default
SHAPES = [((2, 3, 9, 14), (7, 19)), ((1, 1, 1, 5), (2, 3)), ((2, 2, 5, 6, 7), (4, 3, 5))]
with_shapes = pytest.mark.parametrize(("shape", "size"), SHAPES)
with_filters = pytest.mark.parametrize("antialias", [False, True])
with_paddings = pytest.mark.parametrize("padding", ["zeros", "border", "reflect"])


def arguments(shape, copies=2, dtype=torch.float32):
    ndim = len(shape) - 2
    matrices = torch.randn(copies, shape[0], ndim, ndim + 1, dtype=dtype)
    return leaf(*shape, dtype=dtype), matrices.requires_grad_()


def linear(matrix):
    return F.pad(torch.as_tensor(matrix, dtype=torch.float64), (0, 1))[None, None]


@with_filters
@with_paddings
@with_shapes
def test_matches_reference(variant, shape, size, padding, antialias):
    assert_matches_reference("native", OP, *arguments(shape), size, antialias, padding)


@pytest.mark.parametrize("seed", range(12))
def test_random_calls_repeat_exactly_on_any_threads(seed, threads):
    rng = random.Random(seed)
    ndim, longest = rng.choice([(2, 50), (3, 9)])
    sides, size = ([rng.randint(1, longest) for _ in range(ndim)] for _ in range(2))
    x, matrices = arguments((2, rng.randint(1, 7), *sides), rng.randint(1, 3), torch.float64)
    matrices = (matrices.detach() * rng.choice([0.3, 1, 3])).requires_grad_()
    antialias = rng.random() < 0.5 and max(sides) < 2 * min(size)  # or the reference is slow
    options = size, antialias, rng.choice(["zeros", "border", "reflect"])
    assert_matches_reference("native", OP, x, matrices, *options)
    found = []
    for count in (1, 5):
        threads(count)
        y = OP(x, matrices, *options)
        found.append([y, *torch.autograd.grad(y.square().sum(), (x, matrices))])
    assert all(map(torch.equal, *found))


@with_filters
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_identity_returns_the_input_exactly(each_backend, dtype, antialias):
    x = torch.randn(2, 1, 7, 2050).to(dtype)  # wider than half precision can count
    with running_on(each_backend):
        assert torch.equal(OP(x, torch.eye(2, 3)[None, None], None, antialias), x)


@with_filters
def test_at_whole_places_the_slope_is_the_next_pixels(backend, antialias):
    x = leaf(1, 2, 5, 6)
    matrices = torch.tensor([[[[0.0, 1, 0.5], [-1, 0, 0.5]]]], requires_grad=True)
    assert_matches_reference(backend, OP, x, matrices, None, antialias)


@with_filters
@with_paddings
@pytest.mark.parametrize("value", [0, 1e-30, 1e9, -1e18, torch.inf, torch.nan])
def test_no_matrix_reads_outside_the_image(each_backend, value, padding, antialias):
    surrounded = torch.full((3, 1, 6, 8), 1e9)
    surrounded[1] = torch.rand(1, 6, 8)
    x, matrices = surrounded[1:2].requires_grad_(), torch.eye(2, 3).repeat(2, 1, 1, 1)
    matrices[0, 0, 0] = value
    with running_on(each_backend), poisoned():
        odd, plain = OP(x, matrices, None, antialias, padding)
        torch.autograd.grad(odd.sum(), x)
    assert torch.equal(plain, x[0]) and not ((odd < 0) | (odd > 1)).any()
    assert odd.isfinite().all() if math.isfinite(value) else odd.isnan().any()


@with_filters
def test_gradcheck(each_backend, antialias):
    assert_gradcheck(each_backend, OP, *arguments((2, 2, 6, 5)), (3, 4), antialias, "reflect")


@pytest.mark.full
def test_opcheck():
    assert_opcheck("native", OP, *arguments((2, 2, 6, 5)), (3, 4), True)


def test_an_empty_batch(each_backend):
    x, matrices = arguments((0, 2, 6, 5))
    with running_on(each_backend):
        y = OP(x, matrices, (3, 4), True)
    assert y.shape == (0, 2, 3, 4)
    assert torch.autograd.grad(y.sum(), (x, matrices))[1].shape == matrices.shape


@with_paddings
@with_shapes
def test_the_reference_is_grid_sample(shape, size, padding):
    x, matrices = arguments(shape, dtype=torch.float64)
    sides = x.new_tensor(shape[2:])[:, None]
    scaled = (matrices * x.new_tensor([*size, 2]) / sides).flatten(0, 1).flip(1)
    theta = torch.cat([scaled[..., :-1].flip(2), scaled[..., -1:]], 2)
    grid = F.affine_grid(theta, [len(theta), 1, *size], align_corners=False)
    mode = padding.replace("reflect", "reflection")
    expected = F.grid_sample(torch.cat([x, x]), grid, "bilinear", mode, False)
    with running_on("reference"):
        found = affine_warp(x, matrices, size, padding=padding)
    assert relative_error(found, expected) < 1e-12
    seed = torch.randn_like(found)
    grads = (torch.autograd.grad(y, (x, matrices), seed) for y in (found, expected))
    assert all(relative_error(ours, true) < 1e-10 for ours, true in zip(*grads, strict=True))


def test_along_the_axes_it_antialiases_as_interpolate_does():
    x = torch.randn(2, 3, 40, 63, dtype=torch.float64)
    found = affine_warp(x, linear([[2.5, 0], [0, 7]]), (16, 9), antialias=True)
    expected = F.interpolate(x, (16, 9), mode="bilinear", antialias=True)
    assert relative_error(found[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1]) < 1e-12


def test_it_blurs_only_along_the_direction_that_shrinks():
    i, j = torch.meshgrid(*[torch.arange(81, dtype=torch.float64)] * 2, indexing="ij")
    along, across = ((1.3 * wave).cos()[None, None] for wave in (i + j, i - j))
    matrix = linear([[3, -0.5], [3, 0.5]])

    def kept(x):
        return affine_warp(x, matrix, (15, 15), antialias=True).std() / x.std()

    assert kept(along) < 0.1 and kept(across) > 0.6


@with_shapes
def test_where_nothing_shrinks_antialiasing_changes_nothing(shape, size):
    x, matrices = arguments(shape, dtype=torch.float64)
    matrices = matrices / torch.linalg.matrix_norm(matrices[..., :-1], 2, keepdim=True)
    smooth, plain = (affine_warp(x, matrices, size, antialias=each) for each in (True, False))
    assert relative_error(smooth, plain) < 1e-12


@with_paddings
@pytest.mark.parametrize(("shape", "size"), SHAPES[::2])
def test_it_commutes_with_the_symmetries_of_either_grid(shape, size, padding):
    x, matrices = arguments(shape, dtype=torch.float64)
    matrices, ndim = 2 * matrices.detach(), len(size)
    options = {"antialias": True, "padding": padding}
    expected = affine_warp(x, matrices, size, **options)
    for order in itertools.permutations(range(ndim)):
        axes = [0, 1, *(2 + axis for axis in order)]
        rows, columns = matrices[:, :, order], matrices[..., [*order, ndim]]
        rows[:, :, 0] *= -1
        columns[..., 0] *= -1
        of_turned = affine_warp(x.permute(axes).flip(2), rows, size, **options)
        turned = affine_warp(x, columns, [size[axis] for axis in order], **options)
        assert relative_error(of_turned, expected) < 1e-12
        assert relative_error(turned, expected.permute(axes).flip(2)) < 1e-12


def test_the_filter_widens_without_a_jump():
    x, shrinking = torch.rand(1, 1, 41, 41).double(), torch.arange(0.5, 6, 0.002).double()
    matrices = linear([[0.8, -0.6], [0.3, 0.4]]) * shrinking.view(-1, 1, 1, 1)
    centres = affine_warp(x, matrices, (1, 1), antialias=True).flatten()
    assert centres.diff().abs().max() < 0.01 * (centres.max() - centres.min())


def test_one_matrix_serves_the_whole_batch():
    x, matrices = arguments(SHAPES[0][0])
    shared, each = (affine_warp(x, m) for m in (matrices[:, :1], matrices[:, [0, 0]]))
    assert torch.equal(shared, each)
    grads = (torch.autograd.grad(y.square().sum(), matrices)[0] for y in (shared, each))
    assert relative_error(*grads) < 1e-5


@pytest.mark.parametrize("shape", [(0, 2, 2, 3), (1, 3, 2, 3), (1, 2, 2, 2), (2, 2, 3), ()])
def test_bad_matrices_are_named(shape):
    with pytest.raises(ValueError, match=r"matrices must have shape \[copies, 2 or 1, 2, 3\]"):
        affine_warp(torch.zeros(2, 1, 4, 4), torch.ones(shape))


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="size must be 2 numbers of at least 1"):
        affine_warp(*arguments((2, 1, 4, 4)), (3, 0))
    with pytest.raises(ValueError, match=r"padding must be one of .*'border'.*wrap"):
        affine_warp(*arguments((2, 1, 4, 4)), padding="wrap")
