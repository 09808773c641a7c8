import random

import pytest
import torch

from sanain_fast.ops.core import backends
from sanain_fast.steerable.basis import filter_basis
from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    relative_error,
    running_on,
)

OP = torch.ops.sanain_fast.steerable_conv.default


def arguments(source, target, fields, size, k, stride=1, padding=0, dilation=1, batch=2, bias=True):
    basis = filter_basis(source, target, k, dilation)
    x = leaf(batch, fields[0] * basis.source.size, *size)
    weight = leaf(fields[1], fields[0], len(basis))
    stride, padding = ([v] * len(size) if isinstance(v, int) else v for v in (stride, padding))
    offset = leaf(fields[1]) if bias else None
    return [x, weight, offset, source, target, k, stride, padding, dilation]


C8, SO2, CUBE = "C8.regular", "SO2.regular3", "O.regular"
CASES = {
    "lift": dict(source="C8.trivial", target=C8, fields=(3, 5), size=(13, 17), k=5, padding=2),
    "3x3": dict(source=C8, target=C8, fields=(5, 13), size=(19, 37), k=3, padding=1),
    "1x1 wide": dict(source=C8, target=C8, fields=(70, 41), size=(7, 7), k=1, batch=3),
    "one pixel": dict(source=C8, target=C8, fields=(2, 2), size=(1, 1), k=3, padding=1, batch=1),
    "many pieces": dict(source=C8, target=C8, fields=(24, 2), size=(50, 45), k=3, padding=1),
    "many images": dict(
        source=SO2, target=SO2, fields=(7, 9), size=(5, 5), k=5, padding=2, batch=19
    ),
    "invariants": dict(source=SO2, target="SO2.trivial", fields=(6, 11), size=(6, 9), k=1),
    "new cut-off": dict(source="SO2.regular1", target=SO2, fields=(3, 2), size=(9, 8), k=3),
    "9x9": dict(source="D4.regular", target="D4.regular", fields=(2, 3), size=(12, 11), k=9),
    "3D": dict(source=CUBE, target=CUBE, fields=(3, 2), size=(5, 6, 7), k=3, padding=1),
    "3D pieces": dict(
        source=CUBE, target="O.trivial", fields=(4, 3), size=(19, 18, 9), k=3, batch=1
    ),
    "3D stride": dict(
        source="O.trivial", target=CUBE, fields=(2, 1), size=(7, 8, 9), k=5, stride=2
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_reference(backend, case):
    assert_matches_reference(backend, OP, *arguments(**CASES[case]))


@pytest.mark.parametrize("seed", range(40))
def test_random_layers_match_reference(backend, threads, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 3]))
    group = rng.choice(["C1", "C3", "C4", "C8", "C16", "D1", "D3", "D4", "SO2"])
    regular = f"regular{rng.randint(1, 4)}" if group == "SO2" else "regular"
    source, target = (f"{group}.{rng.choice([regular, regular, 'trivial'])}" for _ in range(2))
    k = rng.choice([1, 3, 3, 4, 5, 5, 6, 7, 8, 9])
    dilation = rng.choice([1, 1, 2, 3]) if k % 2 else 1
    padding = [rng.randint(0, k + 1) for _ in range(2)]
    size = [max(dilation * (k - 1) - 2 * pad, 0) + rng.randint(1, 20) for pad in padding]
    stride = [rng.choice([1, 1, 2, 3]) for _ in range(2)]
    fields = rng.randint(1, 7), rng.randint(1, 7)
    args = arguments(source, target, fields, size, k, stride, padding, dilation, rng.randint(1, 4))
    for tensor in rng.sample(args[:3], rng.randint(0, 2)):
        tensor.requires_grad_(False)
    assert_matches_reference(backend, OP, *args)


@pytest.mark.parametrize("case", ["lift", "new cut-off", "3D stride"])
def test_gradcheck(each_backend, case):
    assert_gradcheck(each_backend, OP, *arguments(**CASES[case]))


def test_opcheck(traced_backend):
    assert_opcheck(traced_backend, OP, *arguments(**CASES["lift"]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_dtypes_and_layouts(dtype):
    x, weight, bias, *options = arguments(**CASES["3x3"])
    x = x.to(dtype, memory_format=torch.channels_last)
    weight, bias = (t.to(torch.promote_types(dtype, torch.float32)) for t in (weight, bias))
    assert_matches_reference("native", OP, x, weight, bias, *options)


def test_a_bad_sample_spoils_no_other_and_no_later_call():
    args = arguments(**CASES["many images"])
    with running_on("native"):
        clean = OP(*args)
        spoiled = args[0].detach().clone()
        spoiled[3] = torch.nan
        result = OP(spoiled, *args[1:])
        again = OP(*args)
    others = torch.arange(len(clean)) != 3
    assert result[3].isnan().all()
    assert torch.equal(result[others], clean[others])
    assert torch.equal(again, clean)


@pytest.mark.parametrize(
    ("field", "k", "expected"),
    [("C8.trivial", 3, "native"), (C8, 1, "native"), ("C8.trivial", 1, "reference")],
)
def test_only_1x1_layers_that_save_nothing_are_dense_by_default(field, k, expected):
    with backends.record() as calls:
        OP(*arguments(field, field, (2, 2), (5, 5), k))
    assert calls == {("steerable_conv", expected): 1}


def test_empty_batch(each_backend):
    args = arguments(C8, C8, (2, 3), (5, 5), 3, batch=0)
    with running_on(each_backend):
        y = OP(*args)
    y.sum().backward()
    assert y.shape == (0, 24, 3, 3)
    assert not args[1].grad.any()


def test_second_derivatives():
    x, weight, *rest = arguments(**CASES["new cut-off"])
    found = {}
    for name in ("native", "reference"):
        with running_on(name):
            (slope,) = torch.autograd.grad(OP(x, weight, *rest).tanh().sum(), x, create_graph=True)
        (found[name],) = torch.autograd.grad(slope.square().sum(), weight)
    assert relative_error(found["native"], found["reference"]) < 1e-4


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, torch.zeros(2, 9, 8), "x must have shape"),
        (0, torch.zeros(2, 8, 9, 8), "x must have 9 channels"),
        (0, torch.zeros(2, 9, 9, 8, dtype=torch.uint8), "x must have a floating-point dtype"),
        (0, torch.zeros(2, 9, 9, 8, dtype=torch.float64), "x has dtype torch.float64"),
        (0, torch.zeros(2, 9, 9, 8, device="meta"), "weight is on device cpu, but x is on meta"),
        (0, torch.zeros(2, 9, 2, 8), "smaller than the filter"),
        (1, torch.zeros(2, 3, 1), "weight must have shape"),
        (2, torch.zeros(3), "bias must have shape"),
        (4, "C8.regular", "must share a group"),
        (5, 17, "kernel_size must be from 1 to 16"),
        (6, [0, 1], "stride must be at least 1"),
        (7, [1], "padding must have 2 entries"),
    ],
)
def test_bad_arguments_are_named(index, value, message):
    args = arguments(**CASES["new cut-off"])
    args[index] = value
    with pytest.raises((ValueError, TypeError), match=message):
        OP(*args)
