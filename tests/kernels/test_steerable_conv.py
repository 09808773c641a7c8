"""The GPU convolutions, and the plain form of one, against the float64 reference."""

import random
from dataclasses import replace
from unittest import mock

import pytest
import torch

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.ops.gpu import steerable_conv_dense as dense
from sanain_fast.ops.gpu import steerable_conv_harmonic as harmonic
from sanain_fast.ops.gpu import steerable_conv_patches as patches
from sanain_fast.ops.gpu import steerable_conv_rows as rows
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.rows import passes
from sanain_fast.ops.plain import steerable_conv as plain
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from sanain_fast.steerable.basis import filter_basis
from tests import harness

C8, SO2, CUBE = "C8.regular", "SO2.regular3", "O.regular"


@pytest.fixture(params=[harmonic, dense, patches, rows], ids=lambda module: module.ROUTE.name)
def route(request, monkeypatch):
    """Leave one of the routes of "triton"."""
    monkeypatch.setattr(OP, "routes", [request.param.ROUTE, OP.routes[-1]])


def case(source, target, kernel, fields, shape, stride=1, padding=0, dilation=1, **options):
    basis = filter_basis(source, target, kernel, dilation)
    dtype = options.get("dtype", torch.float32)
    x = torch.randn(shape[0], fields[0] * basis.source.size, *shape[1:]).to(dtype)
    kept = options.get("kept", torch.promote_types(dtype, torch.float32))
    weight = (torch.randn(fields[1], fields[0], len(basis)) / fields[0] ** 0.5).to(kept)
    bias = torch.randn(fields[1]).to(kept)
    tensors = [t.requires_grad_() for t in (x, weight, bias)]
    stride, padding = ([v] * basis.ndim if isinstance(v, int) else v for v in (stride, padding))
    return [*tensors, source, target, kernel, stride, padding, dilation]


def reference(*args):
    return SteerableConv.parse(*args).reference()


def check(args):
    harness.assert_matches_reference("triton", ops.steerable_conv, *args)


SMALL = ("C4.regular", "C4.regular", 1, (1, 2), (1, 3, 3))
CASES = {
    "C8 3x3": (C8, C8, 3, (5, 3), (2, 3, 4), 1, 1),
    "C8 5x5": (C8, C8, 5, (2, 3), (1, 6, 5), 1, 2),
    "C8 1x1, wide": (C8, C8, 1, (11, 19), (1, 3, 7)),
    "C8 1x1, strided and padded": (C8, C8, 1, (2, 3), (1, 5, 6), 2, [1, 0]),
    "stem": ("C8.trivial", C8, 7, (3, 2), (1, 7, 6), 2, 3),
    "SO2 5x5": (SO2, SO2, 5, (3, 2), (1, 5, 6), 1, 2),
    "SO2 to invariants": (SO2, "SO2.trivial", 1, (3, 5), (2, 3, 3)),
    "SO2 between cut-offs": ("SO2.regular1", "SO2.regular4", 3, (1, 1), (1, 4, 4)),
    "D4 dilated": ("D4.regular", "D4.regular", 3, (2, 1), (1, 7, 8), [1, 2], [3, 1], 2),
    "C3 even kernel": ("C3.regular", "C3.regular", 4, (1, 2), (1, 8, 6), 3, [0, 5]),
    "C16": ("C16.regular", "C16.regular", 3, (1, 1), (1, 3, 4), 1, 1),
    "scalars": ("C4.trivial", "C4.trivial", 1, (21, 2), (1, 1, 1)),
    "O 3x3x3": (CUBE, CUBE, 3, (2, 1), (1, 2, 2, 3), 1, 1),
    "O 1x1x1": (CUBE, CUBE, 1, (5, 2), (1, 2, 3, 2)),
    "O stem": ("O.trivial", CUBE, 3, (1, 2), (1, 3, 3, 4), [2, 1, 2], [1, 0, 1]),
    "O to scalars": (CUBE, "O.trivial", 3, (1, 3), (2, 2, 2, 3), 1, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_harmonic_route_matches_the_reference(name):
    check(case(*CASES[name]))


@pytest.mark.parametrize("name", ["C8 3x3", "C8 1x1, wide", "stem", "D4 dilated", "O stem"])
def test_the_dense_route_matches_the_reference(monkeypatch, name):
    monkeypatch.setattr(OP, "routes", [dense.ROUTE, OP.routes[-1]])
    check(case(*CASES[name]))


def test_the_dense_route_on_enough_fields_for_its_large_tiles(monkeypatch):
    monkeypatch.setattr(OP, "routes", [dense.ROUTE, OP.routes[-1]])
    check(case("C4.regular", "C4.regular", 3, (67, 62), (1, 2, 3), 1, 1))


@pytest.mark.parametrize(
    "name", ["stem", "O stem", "D4 dilated", "C3 even kernel", "C8 1x1, strided and padded"]
)
@pytest.mark.parametrize("layout", ["contiguous", "channels-last", "every other pixel"])
def test_the_patches_match_the_reference(monkeypatch, name, layout):
    monkeypatch.setattr(OP, "routes", [patches.ROUTE, OP.routes[-1]])
    arrange = {
        "contiguous": lambda x: x,
        "channels-last": support.channels_last,
        "every other pixel": lambda x: x.repeat_interleave(2, -1)[..., 1::2],
    }[layout]

    def convolve(x, *rest):
        return ops.steerable_conv(arrange(x), *rest)

    harness.assert_matches_reference("triton", convolve, *case(*CASES[name]))


@pytest.mark.parametrize("seed", range(8))
def test_the_patches_match_the_reference_on_random_layers(monkeypatch, seed):
    monkeypatch.setattr(OP, "routes", [patches.ROUTE, OP.routes[-1]])
    choice = random.Random(seed).choice
    shape = choice([1, 3]), choice([5, 6, 19]), choice([5, 8])
    window = [choice([1, 2, 3]), choice([1, 2])], [choice([0, 1, 4]), choice([0, 2])]
    kernel = choice([2, 3, 5, (1, 3)])
    args = case("D2.trivial", "D2.regular", kernel, (choice([1, 2, 3, 7]), 2), shape, *window)
    args[0].requires_grad_(choice([False, True]))
    args[2] = choice([None, args[2]])
    check(args)


def test_only_a_first_layer_is_worth_a_trial_of_the_patches():
    def drawback(channels, kernel, fields):
        args = case("C8.trivial", C8, kernel, (channels, fields), (1, 9, 9))
        return patches.ROUTE.drawback(SteerableConv.parse(*args))

    with mock.patch.object(support, "only_if_forced", lambda x: None):
        assert drawback(3, 7, 8) is None
        assert "cuDNN is quick" in drawback(8, 3, 8)
        assert "more memory" in drawback(3, 7, 2)


@pytest.fixture(params=["triton", "torch"])
def rows_route(request, monkeypatch):
    """Leave one form of "rows+matmul". The plain one cannot be forced under its own name."""
    route = rows.ROUTE if request.param == "triton" else replace(plain.ROUTE, backend="triton")
    monkeypatch.setattr(OP, "routes", [route, OP.routes[-1]])


QUICK = (
    "C8 3x3",
    "C8 1x1, strided and padded",
    "SO2 5x5",
    "D4 dilated",
    "C3 even kernel",
    "O stem",
)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in CASES],
)
def test_rows_and_matmul_match_the_reference(rows_route, name):
    check(case(*CASES[name]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
@pytest.mark.parametrize("to_x", [False, True])
def test_rows_and_matmul_in_several_slabs(rows_route, monkeypatch, dtype, to_x):
    monkeypatch.setattr(passes, "_slab", lambda x, values: 16)
    args = case("C4.regular", "C4.regular", 3, (9, 2), (2, 3, 7), 1, 1, dtype=dtype)
    args[0].requires_grad_(to_x)
    check(args)


def test_rows_and_matmul_with_a_stride_that_reads_only_padding(rows_route):
    args = case("C4.regular", "C4.regular", 1, (8, 1), (1, 1, 3), [10, 1], [3, 0])
    check(args)


def test_forcing_triton_gives_the_harmonic_route_where_it_can_run(monkeypatch):
    args = tuple(harness._moved(case(*SMALL), harness.device_for("triton")))
    with sf.use_backend("triton"):
        assert OP.choose(SteerableConv.parse(*args)) is harmonic.ROUTE
        monkeypatch.setattr(support, "MAX_PIXELS", 8)
        assert OP.choose(SteerableConv.parse(*args)) is dense.ROUTE


def test_only_wide_layers_are_worth_a_trial():
    narrow, wide = (SteerableConv.parse(*case(C8, C8, 3, (n, n), (1, 3, 3), 1, 1)) for n in (4, 64))
    assert not harmonic.drawback(wide) and "too narrow" in harmonic.drawback(narrow)
    assert not rows.drawback(wide) and "too narrow" in rows.drawback(narrow)
    assert "filters in registers" in harmonic.drawback(replace(wide, x=wide.x.half()))


@pytest.mark.parametrize(("fields", "tile"), [(8, 16), (32, 32), (64, 64), (72, 32), (192, 64)])
def test_the_harmonic_tile_wastes_least(fields, tile):
    plan = harmonic.plan_for(filter_basis(C8, C8, 3, 1), False)
    assert [each["OUTPUTS"] for each in harmonic._tiles(plan, 16, fields)] == [tile, tile]


@pytest.mark.parametrize("seed", range(4))
def test_random_geometry(seed):
    draw = random.Random(seed)
    source, target = (f"C4.{draw.choice(['trivial', 'regular'])}" for _ in range(2))
    kernel, dilation = draw.choice([1, 3]), draw.randint(1, 2)
    stride, padding = ([draw.randint(low, 3) for _ in range(2)] for low in (1, 0))
    shape = (1, *(dilation * (kernel - 1) + draw.randint(1, 3) for _ in range(2)))
    fields = draw.randint(1, 6), draw.randint(1, 3)
    check(case(source, target, kernel, fields, shape, stride, padding, dilation))


@pytest.mark.parametrize(
    "dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(
    "layer",
    [(C8, C8, 3, (6, 33), (1, 2, 3), 1, 1), (C8, C8, 1, (37, 33), (1, 3, 3))],
    ids=["3x3", "1x1"],
)
def test_half_precision_in_two_teams(layer, dtype):
    check(case(*layer, dtype=dtype))


def test_half_precision_parameters(route):
    check(case(*SMALL, dtype=torch.float16, kept=torch.float16))


def test_the_weight_gradient_of_many_pixels_is_summed_from_parts():
    args = case(C8, C8, 1, (1, 1), (3, 7, 13))
    args[0].requires_grad_(False)
    check(args)


def test_strided_tensors_and_no_bias(route):
    x, weight, _, *options = case(C8, C8, 1, (4, 2), (1, 3, 3))
    x, weight = x[:, 8:24].mT, weight.transpose(0, 1)[:2]
    device = harness.device_for("triton")
    with harness.running_on("triton"):
        y = ops.steerable_conv(x.to(device), weight.to(device), None, *options)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert harness.relative_error(y, reference(x, weight, None, *options)) < 1e-5


def test_gradcheck(route):
    args = case("C4.regular", "C4.regular", 3, (1, 1), (1, 3, 3), 2, 1)
    harness.assert_gradcheck("triton", ops.steerable_conv, *args)


def test_opcheck(route):
    harness.assert_opcheck("triton", OP.overload, *case(*SMALL))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "layer",
    [
        (C8, C8, 3, (36, 72), (5, 17, 16), 1, 1),
        (C8, C8, 1, (96, 24), (3, 28, 28)),
        (SO2, SO2, 5, (32, 48), (9, 10, 10), 1, 2),
        (CUBE, CUBE, 3, (10, 10), (2, 8, 8, 8), 1, 1),
        (CUBE, "O.trivial", 3, (10, 70), (2, 8, 8, 8), 1, 1),
    ],
    ids=str,
)
def test_layers_of_the_workloads_repeat_exactly_with_tf32_too(route, layer, dtype):
    args = case(*layer, dtype=dtype)
    check(args)
    x, weight, bias, *options = harness._moved(args, "cuda")
    runs = []
    tf32 = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=True)
    with tf32, sf.use_backend("triton"):
        for _ in range(2):
            y = ops.steerable_conv(x, weight, bias, *options)
            runs.append([y, *torch.autograd.grad(y, (x, weight, bias), y.detach())])
    assert all(map(torch.equal, *runs))
    tolerance = max(harness.TOLERANCE[dtype][0], harness.TOLERANCE[torch.float16][0])
    assert harness.relative_error(y, reference(args[0].float(), *args[1:])) < tolerance


def test_an_empty_batch(route):
    args = harness._moved(case(C8, C8, 3, (1, 1), (0, 4, 4)), harness.device_for("triton"))
    with harness.running_on("triton"), harness.poisoned():
        y = ops.steerable_conv(*args)
        grads = torch.autograd.grad(y.sum(), args[:3])
    assert y.shape == (0, 8, 2, 2)
    assert [grad.count_nonzero() for grad in grads] == [0, 0, 0]


@pytest.mark.parametrize(
    ("field", "kernel", "groups"), [("C4.regular", 3, 2), ("D2.trivial+vector", (1, 3), 1)]
)
def test_the_harmonic_routes_refuse_groups_and_uneven_kernels(field, kernel, groups):
    x, *rest = case(field, field, kernel, (2, 4), (1, 4, 5), 1, 1)
    args = [x.detach().repeat(1, groups, 1, 1).requires_grad_(), *rest, (), groups]
    check(args)
    tensors = (each.to(harness.device_for("triton")) for each in args[:3])
    spec = SteerableConv(*tensors, filter_basis(field, field, kernel, 1), [1, 1], [1, 1], groups)
    assert all("it takes no" in one.ROUTE.obstacle(spec) for one in (harmonic, rows, plain))
