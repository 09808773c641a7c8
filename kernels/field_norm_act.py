"""Per-field norm, residual, activation and pooling in one kernel, and their gradients.

Feature maps are [rows, channels] in memory, where a row is one pixel of one sample. An image is
a volume one slice deep. `_fields` describes a tile.

- `field_norm_act_forward`: a program computes a run of the result's rows, tile by tile, from
  each place in the pooling window in turn.
- `field_norm_act_backward`: a program takes a run of the input's rows, tile by tile, and
  recomputes the activation's input. It writes the gradients to the maps, or its share of the
  gradients to weight and bias as [2, channels, runs], or both.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from sanain_fast.reference._scale_shift import numbered
from sanain_fast.reference.field_norm_act import pool_windows

from ._common import ceil_div, empty_wide, kernel, launch, three_axes, wide
from ._fields import (
    activate,
    activation_gradient,
    coefficients,
    load_tile,
    locate,
    my_channels,
    per_field,
)
from ._halving import unpool, window_start, window_step
from .field_norm_act_statistics import field_norm_act_moments, field_norm_act_statistics
from .sum_runs import add_up

_PARAMETERS = ("weight", "bias", "mean", "variance")


# fmt: off
@kernel(*_PARAMETERS)
def field_norm_act_forward(
    y: tl.tensor, winners: tl.tensor, rows: tl.int32, run: tl.int32,
    x: tl.tensor, residual: tl.tensor, table: tl.tensor,
    weight: tl.tensor, bias: tl.tensor, mean: tl.tensor, variance: tl.tensor, eps: tl.float64,
    packs: tl.int32, size: tl.int32, step: tl.int32, samples: tl.int32,
    depth: tl.int32, height: tl.int32, width: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, FOURIER: tl.constexpr,
    WIDE: tl.constexpr, ACTIVATION: tl.constexpr, POOL: tl.constexpr, WINDOWS: tl.constexpr,
) -> None:
    """Write `y` or, given `winners`, the place in each window of its largest value."""
    split, channel, has_channel = my_channels(packs * PACK, LANES, FOURIER)
    columns = (channel, has_channel, packs * PACK)
    norm = coefficients((weight, bias, mean, variance, eps), columns, size, step, WIDE)
    sizes = (depth, height, width)
    PLACES: tl.constexpr = WINDOWS[0] * WINDOWS[1] * WINDOWS[2]
    AT_ONCE: tl.constexpr = 1 if table is not None else WINDOWS[1] * WINDOWS[2]
    for start in range(split * run, tl.minimum(split * run + run, rows), ROWS):
        row = start + tl.arange(0, ROWS)
        out, mask = locate(row, row < rows, columns)
        if POOL == "none":
            z = load_tile(x, residual, out, mask, norm)[1]
            result = activate(z, table, samples, FOURIER, ACTIVATION)
        else:
            corner = window_start(row, sizes, WINDOWS)
            result = tl.full([ROWS, LANES], float("-inf") if POOL == "max" else 0, WIDE)
            winner = tl.zeros([ROWS, LANES], tl.int32)
            for place in tl.range(PLACES, loop_unroll_factor=AT_ONCE):
                source = corner + window_step(place, sizes, WINDOWS)
                z = load_tile(x, residual, locate(source, row < rows, columns)[0], mask, norm)[1]
                values = activate(z, table, samples, FOURIER, ACTIVATION)
                if POOL == "max":
                    wins = (values > result) | (values != values)
                    result, winner = tl.where(wins, values, result), tl.where(wins, place, winner)
                else:
                    result += values
            if POOL == "avg":
                result *= tl.full((), 1 / PLACES, WIDE)
        if winners is None:
            tl.store(y + out, result, mask)
        else:
            tl.store(winners + out, winner, mask)


@kernel(*_PARAMETERS, "to_weight", "to_bias")
def field_norm_act_backward(
    grad: tl.tensor, winners: tl.tensor, to_x: tl.tensor, to_residual: tl.tensor,
    partials: tl.tensor, to_weight: tl.tensor, to_bias: tl.tensor, rows: tl.int32, run: tl.int32,
    x: tl.tensor, residual: tl.tensor, table: tl.tensor,
    weight: tl.tensor, bias: tl.tensor, mean: tl.tensor, variance: tl.tensor, eps: tl.float64,
    packs: tl.int32, size: tl.int32, step: tl.int32, samples: tl.int32,
    depth: tl.int32, height: tl.int32, width: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, FOURIER: tl.constexpr,
    WIDE: tl.constexpr, ACTIVATION: tl.constexpr, POOL: tl.constexpr, WINDOWS: tl.constexpr,
) -> None:
    """`to_weight` and `to_bias` are inputs: with them, `to_x` allows for batch statistics."""
    split, channel, has_channel = my_channels(packs * PACK, LANES, FOURIER)
    columns = (channel, has_channel, packs * PACK)
    norm = coefficients((weight, bias, mean, variance, eps), columns, size, step, WIDE)
    invariant = has_channel & (channel % step == 0)
    if to_weight is not None:
        by_variance = per_field(to_weight, 0, channel // size, has_channel, WIDE) / rows / size
        by_mean = per_field(to_bias, 0, channel // size, invariant, WIDE) / rows / (size // step)

    weight_sums, bias_sums = tl.zeros([ROWS, LANES], WIDE), tl.zeros([ROWS, LANES], WIDE)
    for start in range(split * run, tl.minimum(split * run + run, rows), ROWS):
        row = start + tl.arange(0, ROWS)
        offset, mask = locate(row, row < rows, columns)
        normalised, z = load_tile(x, residual, offset, mask, norm)
        if POOL == "none":
            seeds = tl.load(grad + offset, mask, 0).to(WIDE)
        else:
            sizes = (depth, height, width)
            seeds = unpool(grad, winners, row, row < rows, columns, sizes, WINDOWS, WIDE)
        to_z = activation_gradient(seeds, z, table, samples, FOURIER, ACTIVATION)
        if partials is not None:
            weight_sums += to_z * normalised
            bias_sums += to_z
        if to_residual is not None:
            tl.store(to_residual + offset, to_z, mask)
        if to_x is not None:
            if to_weight is not None:
                to_z -= by_mean[None, :] + by_variance[None, :] * normalised
            tl.store(to_x + offset, to_z * norm[2], mask)

    if partials is not None:
        runs = tl.cdiv(rows, run).to(tl.int64)
        out = partials + channel * runs + split
        tl.store(out, tl.sum(weight_sums, 0), has_channel)
        tl.store(out + columns[2] * runs, tl.where(invariant, tl.sum(bias_sums, 0), 0), has_channel)
# fmt: on


class _Sweep(NamedTuple):
    """How a kernel goes over a map. These were the fastest on an H100."""

    tile: int  # elements
    lanes: int  # at most
    warps: int
    programs: int  # about. Those that leave partial sums should be few.


_MOMENTS = _Sweep(2048, 16, 4, 1056)
_FORWARD, _FOURIER_FORWARD = _Sweep(2048, 64, 4, 8448), _Sweep(512, 32, 1, 8448)
_BACKWARD, _FOURIER_BACKWARD = _Sweep(2048, 32, 4, 528), _Sweep(512, 32, 1, 1056)
_FILLING = 1056  # programs that keep a GPU busy


class _Tiling(NamedTuple):
    """A map of `rows` × `channels`, cut into `blocks` of channels and `runs` of `run` rows."""

    rows: int
    channels: int
    height: int  # a tile's rows. A run is a whole number of tiles.
    lanes: int
    pack: int  # how many channels, up to 8, the compiler may take a tile's rows to be aligned to
    blocks: int
    run: int
    runs: int
    warps: int

    @staticmethod
    def of(x: Tensor, sweep: _Sweep, fourier: int = 1) -> "_Tiling":
        channels, padded = x.shape[1], 1 << (fourier - 1).bit_length()
        rows, needed = x.numel() // channels, channels // fourier * padded
        lanes = min(1 << (needed - 1).bit_length(), sweep.lanes)
        height, blocks = sweep.tile // lanes, ceil_div(needed, lanes)
        tiles = ceil_div(rows * blocks, height)
        least = min(4, ceil_div(tiles, _FILLING))  # that pay for a program's coefficients
        run = height * max(ceil_div(tiles, sweep.programs), least, 1)
        pack, runs = math.gcd(channels, 8), ceil_div(rows, run)
        return _Tiling(rows, channels, height, lanes, pack, blocks, run, runs, sweep.warps)


def statistics(x: Tensor, size: int, step: int) -> Tensor:
    """Return the mean and variance of fields of `size` channels, every `step`-th invariant."""
    t = _Tiling.of(x, _MOMENTS)
    partials, result = empty_wide(x, 2, t.channels, t.runs), empty_wide(x, 2, t.channels // size)
    launch(
        field_norm_act_moments,
        t.runs * t.blocks,
        x,
        partials,
        t.rows,
        t.run,
        t.channels // t.pack,
        t.pack,
        t.height,
        t.lanes,
        wide(x),
        maxnreg=None if t.pack == 8 else 255,  # only narrow loads tempt the assembler to spill
        num_warps=t.warps,
    )
    launch(
        field_norm_act_statistics,
        result.shape[1],
        partials,
        result,
        t.rows,
        t.run,
        size,
        step,
        1024,
        wide(x),
    )
    return result


class Fields(NamedTuple):
    """One call's operands, with the launches on them. Maps are dense and channels-last."""

    x: Tensor
    residual: Tensor | None
    table: Tensor | None
    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor | None
    variance: Tensor | None
    eps: float
    size: int
    step: int
    activation: str
    pool: str

    @property
    def _fourier(self) -> int:
        return 1 if self.table is None else self.size

    def _forward_tiling(self, y: Tensor) -> _Tiling:
        return _Tiling.of(y, _FORWARD if self.table is None else _FOURIER_FORWARD, self._fourier)

    def _backward_tiling(self) -> _Tiling:
        sweep = _BACKWARD if self.table is None else _FOURIER_BACKWARD
        return _Tiling.of(self.x, sweep, self._fourier)

    def _launch(self, function: Any, t: _Tiling, *tensors: Tensor | None) -> None:
        x, samples = self.x, 0 if self.table is None else len(self.table)
        operands = (x, self.residual, self.table, self.weight, self.bias, self.mean, self.variance)
        sizes = three_axes(() if self.pool == "none" else x.shape[2:])
        counts = (t.channels // t.pack, self.size, self.step, samples, *sizes)
        steps = numbered(self.activation), self.pool, tuple(pool_windows(sizes))
        constants = (t.pack, t.height, t.lanes, self._fourier, wide(x), *steps)
        args = (*tensors, t.rows, t.run, *operands, self.eps, *counts, *constants)
        launch(function, t.runs * t.blocks, *args, maxnreg=255, num_warps=t.warps)

    def forward(self, y: Tensor) -> None:
        self._launch(field_norm_act_forward, self._forward_tiling(y), y, None)

    def backward(
        self,
        grad: Tensor,
        to_x: Tensor | None,
        to_residual: Tensor | None,
        to_parameters: bool,
        batch_statistics: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Fill `to_x` and `to_residual`. Return the gradients to weight and bias, if asked."""
        t, winners = self._backward_tiling(), None
        if self.pool == "max":
            winners = torch.empty_like(grad, dtype=torch.int8)
            self._launch(field_norm_act_forward, self._forward_tiling(grad), None, winners)
        sweep = partial(self._launch, field_norm_act_backward, t, grad, winners)
        if not (to_parameters or batch_statistics):
            sweep(to_x, to_residual, None, None, None)
            return None, None
        partials = empty_wide(self.x, 2, t.channels // self.size, self.size * t.runs)
        if not batch_statistics or to_x is None:
            sweep(to_x, to_residual, partials, None, None)
            return add_up(partials)[:2]
        # The gradient to x needs the sums, and so a second sweep. Where that saves work, the first
        # leaves it the gradient to the activation's input.
        to_z = to_x if to_residual is None and self.table is not None else to_residual
        sweep(None, to_z, partials, None, None)
        sums = add_up(partials)[:2]
        if to_z is None:
            sweep(to_x, None, None, *sums)
        else:
            norm = self._replace(residual=None, table=None, activation="none", pool="none")
            tensors = to_z, None, to_x, None, None, *sums
            norm._launch(field_norm_act_backward, norm._backward_tiling(), *tensors)
        return sums
