"""Single ops: convolutions against the dense route, and every op against its floor."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import sanain_fast as sf
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace, Step
from bench.speed.workloads import DEVICE, wait
from sanain_fast import ops
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.steerable.harmonic import harmonic_form
from tests.harness import relative_error

# Fields in, fields out, kernel size, stride, batch, size.
LAYERS = {
    "C4, 13 fields, 3×3": (FieldType("C4", 13), None, 3, 1, 8, (33, 47)),
    "D4, 5 fields, 5×5": (FieldType("D4", 5), None, 5, 1, 8, (33, 47)),
    "C16, 5 fields, 7×7": (FieldType("C16", 5), None, 7, 1, 8, (33, 47)),
    "C8, 13 fields, 3×3, one image": (FieldType("C8", 13), None, 3, 1, 1, (31, 45)),
    "C8, 24 fields, 3×3, stride 2": (FieldType("C8", 24), None, 3, 2, 8, (33, 47)),
    "C8, 64 fields, 1×1": (FieldType("C8", 64), None, 1, 1, 8, (14, 14)),
    "C8, 5 fields, 1×1": (FieldType("C8", 5), None, 1, 1, 8, (33, 47)),
    "C8, RGB to 8 fields, 3×3": (FieldType("C8", 3, "trivial"), 8, 3, 1, 8, (64, 64)),
    "C8, RGB to 8 fields, 7×7, stride 2": (FieldType("C8", 3, "trivial"), 8, 7, 2, 8, (65, 65)),
    "SO2, 16 fields, 5×5": (FieldType("SO2", 16, max_frequency=3), None, 5, 1, 8, (33, 47)),
    "O, 1 channel to 4 fields, 3×3×3": (FieldType("O", 1, "trivial"), 4, 3, 1, 2, (31, 31, 31)),
    "O, 5 fields, 3×3×3": (FieldType("O", 5), None, 3, 1, 2, (15, 17, 19)),
}


Op = tuple[Step, int, int]  # a forward call, its multiply-adds, and its input's and output's bytes


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE)


def finished(function: Step, backend: str = "auto") -> Step:
    def step() -> None:
        with sf.use_backend(backend):
            function()
        wait()

    return step


def _layer(case: str, pace: Pace) -> Iterator[Result]:
    source, count, k, stride, batch, size = LAYERS[case]
    target = source if count is None else FieldType(source.group, count)
    layer = SteerableConv(source, target, k, stride, k // 2, bias=False).to(DEVICE)
    x = randn(batch, source.channels, *size).requires_grad_()
    with sf.use_backend("reference"):
        expected = layer(x).detach()
    assert relative_error(layer(x), expected) < (1e-5 if DEVICE == "cpu" else 1e-2)

    passes = {
        "layer forward": torch.no_grad()(partial(layer, x)),
        "layer training": lambda: torch.autograd.grad(layer(x), (x, layer.weight), expected),
    }
    for table, task in passes.items():
        steps = {"ours": finished(task), "dense": finished(task, "reference")}
        yield from results_of(table, case, pace.times_of_short(steps, 0.01))


def against_dense(case: str, pace: Pace) -> Iterator[Result]:
    for name in LAYERS:
        yield from _layer(name, pace)


def conv_case(
    source: FieldType, target: FieldType, k: int, batch: int, size: tuple[int, ...], *scale: Tensor
) -> Op:
    layer = SteerableConv(source, target, k, padding=k // 2, bias=False).to(DEVICE)
    x = randn(batch, source.channels, *size)
    pixels = x[:, 0].numel() * (2 if scale else 1)
    multiplies = harmonic_form(layer._basis()).multiplies * source.count * target.count * pixels
    return partial(layer, x, *scale), multiplies, x.nbytes + 4 * target.channels * pixels


def norm_case(fields: FieldType, activation: str, batch: int, size: tuple[int, ...]) -> Op:
    layer = sf.nn.FieldBatchNorm(fields, activation=activation).to(DEVICE)
    x = randn(batch, fields.channels, *size)
    return partial(layer, x), x.numel() * (2 * 16 if fields.max_frequency else 2), 2 * x.nbytes


def scales(batch: int) -> Tensor:
    return (0.2 * randn(2, batch, 2)).exp()


def warp_case() -> Op:
    x = randn(16, 3, 224, 224)
    return partial(ops.warp_copies, x, scales(16)), 2 * 6 * x.numel(), 3 * x.nbytes


def moments_case() -> Op:
    outputs, target = randn(2, 16, 1000, 49), torch.randint(1000, (16,), device=DEVICE)
    return partial(ops.copy_moments, outputs, target), outputs.numel(), outputs.nbytes


C8, SO2 = partial(FieldType, "C8"), FieldType("SO2", 16, max_frequency=3)
CUBE = FieldType("O", 6)
OPS: dict[str, Callable[[], Op]] = {
    "steerable_conv: C8, 8 fields, 3×3, 96 px": lambda: conv_case(C8(8), C8(8), 3, 32, (96, 96)),
    "steerable_conv: C8, 36 fields, 3×3, 16 px": lambda: conv_case(C8(36), C8(36), 3, 32, (16, 16)),
    "steerable_conv: SO2, 16 fields, 5×5, 40 px": lambda: conv_case(SO2, SO2, 5, 64, (40, 40)),
    "steerable_conv: O, 6 fields, 32 px": lambda: conv_case(CUBE, CUBE, 3, 2, (32, 32, 32)),
    "warp_conv: to 8 C8 fields, 3×3, 96 px": lambda: conv_case(
        C8(1, "trivial"), C8(8), 3, 16, (96, 96), scales(16)
    ),
    "field_norm_act: C8, ReLU, 96 px": lambda: norm_case(C8(8), "relu", 32, (96, 96)),
    "field_norm_act: SO2, Fourier ELU, 40 px": lambda: norm_case(SO2, "elu", 64, (40, 40)),
    "warp_copies: RGB, 224 px": warp_case,
    "copy_moments: 1,000 classes, 7 px": moments_case,
}


@torch.no_grad()
def against_floors(case: str, pace: Pace) -> Iterator[Result]:
    """The ops take turns with a convolution and a copy, whose best times give the floors."""
    x = randn(16, 256, 32, 32).contiguous(memory_format=torch.channels_last)
    weight = randn(256, 256, 3, 3).contiguous(memory_format=torch.channels_last)
    source, target = randn(2**26), randn(2**26)
    cases = {name: make() for name, make in OPS.items()}
    calls = {name: call for name, (call, _, _) in cases.items()}
    calls |= {"convolve": partial(F.conv2d, x, weight), "copy": partial(target.copy_, source)}
    times = pace.times_of_short({name: finished(call) for name, call in calls.items()}, 0.03)

    rate = 16 * 30 * 30 * weight.numel() / min(times["convolve"])
    bandwidth = 2 * source.nbytes / min(times["copy"])
    yield from results_of("rates", "torch", {"multiply-adds": [rate], "bytes": [bandwidth]})
    for name, (_, multiplies, moved) in cases.items():
        floor = [max(multiplies / rate, moved / bandwidth)] * len(times[name])
        yield from results_of("floor", name, {"ours": times[name], "floor": floor})
