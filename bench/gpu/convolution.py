"""Calculated lower bounds on the convolution's routes, forward and backward in bfloat16.

    python -m tests.rehearsal --arch 90 bench/gpu/convolution.py    # an H100; 89 is an RTX 4090
    python -m tests.rehearsal bench/gpu/convolution.py --route registers --layer C8 --launches

A route's bound is the sum over all of its launches, each bounded by the part of the GPU that it
keeps busiest. A few programs of each launch are executed and counted. cuDNN is taken to reach an
assumed rate, or the memory's. Nothing here is a measured time.
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from bench.gpu.bounds import RATES, bounds
from sanain_fast.ops.core.autograd import Backward
from sanain_fast.ops.gpu import steerable_conv_harmonic as harmonic
from sanain_fast.ops.gpu import steerable_conv_registers as registers
from sanain_fast.ops.gpu import steerable_conv_rows as rows
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.rows import passes
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.steerable.basis import filter_basis
from tests.rehearsal.pretend import gpu

ROUTES = {
    "registers": (registers.ROUTE, registers.forward, registers.backward),
    "harmonic": (harmonic.ROUTE, harmonic._forward, harmonic._backward),
    "rows+matmul": (
        rows.ROUTE,
        partial(passes.forward, rows._fill),
        partial(passes.backward, rows._fill),
    ),
}
# The field, the kernel's size, the input and output fields, and the batch with its sides.
LAYERS = [
    ("C8.regular", 3, 18, 18, (32, 32, 32)),
    ("C8.regular", 3, 32, 32, (64, 32, 32)),
    ("C8.regular", 3, 36, 36, (128, 16, 16)),
    ("C8.regular", 3, 48, 48, (64, 16, 16)),
    ("C8.regular", 3, 72, 72, (128, 8, 8)),
    ("C8.regular", 3, 128, 128, (16, 16, 16)),
    ("C8.regular", 3, 192, 192, (32, 7, 7)),
    ("C8.regular", 1, 192, 768, (32, 7, 7)),
    ("D4.regular", 3, 64, 64, (32, 16, 16)),
    ("C4.regular", 3, 64, 64, (64, 16, 16)),
    ("SO2.regular3", 5, 32, 32, (128, 10, 10)),
    ("O.regular", 3, 32, 32, (1, 8, 8, 8)),
]
PROGRAMS = 4  # one for each step of the weights' gradient


class TorchLaunches(TorchDispatchMode):
    """Bounds torch's own launches by their bytes and products, and skips the products."""

    def __init__(self) -> None:
        super().__init__()
        self.microseconds = 0.0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, rates, name = kwargs or {}, RATES[gpu.state.arch], op.overloadpacket.__name__
        product = name in ("mm", "bmm")
        result = kwargs["out"] if product else op(*args, **kwargs)
        if not op.is_view and "empty" not in name:
            given = tree_leaves((args, result))
            tensors = {id(t): t for t in given if isinstance(t, torch.Tensor) and t.is_cuda}
            size = sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors.values())
            flops = 2 * result.numel() * args[0].shape[-1] if product else 0
            self.microseconds += 1e6 * max(size / rates.memory_bytes, flops / rates.cudnn_flops)
        return result


def fill(table: torch.Tensor, values: np.ndarray) -> None:
    with _disable_current_modes():
        table.copy_(torch.from_numpy(values.ravel()))


def with_corners(x, basis, window, prologue=None, analyse=registers.analyse):
    """Few programs run, so the tables of places that later launches read are filled here."""
    made = analyse(x, basis, window, prologue)
    (batch, height, width), (_, lines, pitch) = made.extent, made.canvas
    image, strip, column = np.indices((batch, -(-height // 2), width))
    fill(made.corners, (image * lines + 2 * strip) * pitch + column)
    return made


def with_corners_and_taps(self, basis, window, analyse=harmonic._Convolution._analyse):
    _, corners, taps, _ = made = analyse(self, basis, window)
    padded, components = (len(self.x), *window.padded(basis.span)), self.setup.plan.analysis.shape
    fill(corners, np.ravel_multi_index(np.indices((len(self.x), *window.output)), padded))
    component, *tap = np.indices((components[2], *basis.shape))
    offsets = component * np.prod(padded) + np.ravel_multi_index(tap, padded[1:])
    fill(taps, np.resize(offsets, len(taps)))
    return made


def parts(run: gpu.Tallied) -> dict[str, float]:
    """Add to `bounds` the loads through L1, which is the same hardware as shared memory."""
    rates, found = RATES[gpu.state.arch], bounds(run)
    cycles = rates.hertz * gpu.MODELS[gpu.state.arch].multiprocessors
    found["shared memory"] += 1e6 * run.tally.lines / run.share / cycles
    found["L2"] += 1e6 * 32 * len(run.tally.misses) / run.share / rates.cache_bytes
    found["memory"] = 1e6 * sum(map(len, run.launch.ranges)) / rates.memory_bytes
    return found


def report(run: gpu.Tallied) -> str:
    used, lost = run.resources(), run.tally.conflicts.total() / max(run.tally.wavefronts, 1)
    times = ", ".join(f"{part} {time:.0f}" for part, time in parts(run).items())
    return (
        f"    {run.launch.kernel.name:20} {used['REG']} registers, {used['STACK']} B spilt, "
        f"{run.launch.shared >> 10} KiB shared, {lost:.0%} of it conflicts; µs: {times}"
    )


def layer(field: str, size: int, fields_in: int, fields_out: int, shape: tuple[int, ...]):
    basis, like = filter_basis(field, field, size, 1), torch.empty(0, device="cuda").bfloat16()
    x = support.empty_channels_last(like, (shape[0], fields_in * basis.source.size, *shape[1:]))
    weight = torch.empty(fields_out, fields_in, len(basis), device="cuda")
    return SteerableConv(x, weight, None, basis, [1] * basis.ndim, [size // 2] * basis.ndim)


def cudnn(spec: SteerableConv, grad: torch.Tensor) -> float:
    rates, size = RATES[gpu.state.arch], 3 * (spec.x.nbytes + grad.nbytes)
    return 1e6 * max(6 * spec.dense_multiplies() / rates.cudnn_flops, size / rates.memory_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--route", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--layer", nargs="+", default=[""], help="parts of the layers' titles")
    parser.add_argument("--launches", action="store_true", help="describe each launch")
    options = parser.parse_args()
    registers.analyse, harmonic._Convolution._analyse = with_corners, with_corners_and_taps
    for each in LAYERS:
        title = "{} {}-tap {} to {} on {}".format(*each)
        if not any(part in title for part in options.layer):
            continue
        spec = layer(*each)
        grad = support.empty_channels_last(spec.x, spec.output_shape)
        print(f"{title}: cuDNN {cudnn(spec, grad):.0f} µs")
        for name in options.route:
            route, forward, backward = ROUTES[name]
            if route.obstacle(spec):
                continue
            with gpu.tallying(PROGRAMS) as runs, TorchLaunches() as others:
                forward(spec)
                backward(spec, Backward([grad], [], ("x", "weight")))
            total = others.microseconds + sum(max(parts(run).values()) for run in runs)
            print(f"  {name}: {total:.0f} µs, {total / cudnn(spec, grad):.2f}×", flush=True)
            if options.launches:
                print(*map(report, runs), f"    torch's: {others.microseconds:.0f}", sep="\n")


if __name__ == "__main__":
    main()
