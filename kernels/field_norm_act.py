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

from ._common import (
    ceil_div,
    empty_wide,
    inline,
    kernel,
    launch,
    three_axes,
    unravel,
    wide,
)
from ._fields import (
    SAMPLE_BLOCK,
    activate,
    activation_gradient,
    coefficients,
    load_tile,
    locate,
    my_channels,
    per_field,
)
from .field_norm_act_statistics import (
    field_norm_act_moments,
    field_norm_act_statistics,
)

FOURIER_LANES = 32
FOURIER_SAMPLES = SAMPLE_BLOCK.value
_PROGRAMS = 2048  # about how many share a map
_PARAMETERS = ("weight", "bias", "mean", "variance")


@inline
def _pooling(sizes: tl.tuple) -> tl.tuple:
    """Return the result's sizes and the windows: 2 on an even size, 3 on an odd one, 1 on 1."""
    z, y, x = sizes
    halves = (tl.maximum(z // 2, 1), tl.maximum(y // 2, 1), tl.maximum(x // 2, 1))
    return halves, (z + 2 - 2 * halves[0], y + 2 - 2 * halves[1], x + 2 - 2 * halves[2])


@inline
def _volume(sizes: tl.tuple) -> tl.tensor:
    return sizes[0] * sizes[1] * sizes[2]


@inline
def _ravel(position: tl.tuple, sizes: tl.tuple) -> tl.tensor:
    return (position[0] * sizes[1] + position[1]) * sizes[2] + position[2]


@inline
def _unpool(
    grad: tl.tensor,
    winners: tl.tensor,
    row: tl.tensor,
    has_row: tl.tensor,
    columns: tl.tuple,
    sizes: tl.tuple,
    WIDE: tl.constexpr,
) -> tl.tensor:
    """Collect the gradient from the windows that cover these rows. Windows of 3 overlap."""
    halves, windows = _pooling(sizes)
    position = unravel(row % _volume(sizes), sizes, 3)
    first = row // _volume(sizes) * _volume(halves)
    choices = (1 + windows[0] // 3, 1 + windows[1] // 3, 1 + windows[2] // 3)
    total = tl.zeros([row.shape[0], columns[0].shape[0]], WIDE)
    for choice in range(_volume(choices)):
        back = unravel(choice, choices, 3)
        covers, out, place = has_row, tl.zeros_like(row), tl.zeros_like(row)
        for axis in tl.static_range(3):
            index = position[axis] // 2 - back[axis]
            within = position[axis] - 2 * index
            covers = covers & (index >= 0) & (index < halves[axis]) & (within < windows[axis])
            out, place = out * halves[axis] + index, place * windows[axis] + within
        offset, mask = locate(first + out, covers, columns)
        seeds = tl.load(grad + offset, mask, 0).to(WIDE)
        if winners is not None:
            seeds = tl.where(tl.load(winners + offset, mask, 0) == place[:, None], seeds, 0)
        total += seeds
    return total / _volume(windows) if winners is None else total


# fmt: off
@kernel(*_PARAMETERS)
def field_norm_act_forward(
    y: tl.tensor, winners: tl.tensor, rows: tl.int32, run: tl.int32,
    x: tl.tensor, residual: tl.tensor, table: tl.tensor,
    weight: tl.tensor, bias: tl.tensor, mean: tl.tensor, variance: tl.tensor, eps: tl.float64,
    packs: tl.int32, size: tl.int32, step: tl.int32, samples: tl.int32,
    depth: tl.int32, height: tl.int32, width: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, WIDTH: tl.constexpr,
    WIDE: tl.constexpr, ACTIVATION: tl.constexpr, POOL: tl.constexpr,
) -> None:
    """Write `y` or, given `winners`, the place in each window of its largest value."""
    split, channel, has_channel = my_channels(packs * PACK, LANES, WIDTH)
    columns = (channel, has_channel, packs * PACK)
    norm = coefficients((weight, bias, mean, variance, eps), columns, size, step, WIDE)
    sizes = (depth, height, width)
    halves, windows = _pooling(sizes)
    for start in range(split * run, tl.minimum(split * run + run, rows), ROWS):
        row = start + tl.arange(0, ROWS)
        out, mask = locate(row, row < rows, columns)
        if POOL == "none":
            z = load_tile(x, residual, out, mask, norm)[1]
            result = activate(z, table, samples, ACTIVATION)
        else:
            corner = 2 * _ravel(unravel(row % _volume(halves), halves, 3), sizes)
            corner += row // _volume(halves) * _volume(sizes)
            result = tl.full([ROWS, LANES], float("-inf") if POOL == "max" else 0, WIDE)
            winner = tl.zeros([ROWS, LANES], tl.int32)
            for place in range(_volume(windows)):
                source = corner + _ravel(unravel(place, windows, 3), sizes)
                z = load_tile(x, residual, locate(source, row < rows, columns)[0], mask, norm)[1]
                values = activate(z, table, samples, ACTIVATION)
                if POOL == "max":
                    wins = (values > result) | (values != values)
                    result, winner = tl.where(wins, values, result), tl.where(wins, place, winner)
                else:
                    result += values
            if POOL == "avg":
                result /= _volume(windows)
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
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, WIDTH: tl.constexpr,
    WIDE: tl.constexpr, ACTIVATION: tl.constexpr, POOL: tl.constexpr,
) -> None:
    """`to_weight` and `to_bias` are inputs: with them, `to_x` allows for batch statistics."""
    split, channel, has_channel = my_channels(packs * PACK, LANES, WIDTH)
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
            seeds = _unpool(grad, winners, row, row < rows, columns, (depth, height, width), WIDE)
        to_z = activation_gradient(seeds, z, table, samples, ACTIVATION)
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


class _Tiling(NamedTuple):
    """A map of `rows` × `channels`, cut into tiles of `height` × `width` in `lanes` lanes."""

    rows: int
    channels: int
    height: int
    lanes: int
    width: int

    @staticmethod
    def of(x: Tensor, fourier_size: int | None = None) -> "_Tiling":
        rows, channels = x.numel() // x.shape[1], x.shape[1]
        if fourier_size is not None:
            width = FOURIER_LANES // fourier_size * fourier_size
            return _Tiling(rows, channels, 64, FOURIER_LANES, width)
        lanes = min(1 << (channels - 1).bit_length(), 64)
        return _Tiling(rows, channels, 1024 // lanes, lanes, lanes)

    @property
    def pack(self) -> int:
        """How many channels, up to 8, the compiler may take every tile's rows to be aligned to."""
        return math.gcd(self.channels, self.width, 8)

    @property
    def blocks(self) -> int:
        return ceil_div(self.channels, self.width)

    @property
    def run(self) -> int:
        """How many rows a program takes: a whole number of tiles."""
        return self.height * max(ceil_div(self.rows * self.blocks, self.height * _PROGRAMS), 4)

    @property
    def runs(self) -> int:
        return ceil_div(self.rows, self.run)


def statistics(x: Tensor, size: int, step: int) -> Tensor:
    """Return the mean and variance of fields of `size` channels, every `step`-th invariant."""
    t = _Tiling.of(x)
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
        2048,
        wide(x),
        num_warps=8,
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

    def _tiling(self, like: Tensor) -> _Tiling:
        return _Tiling.of(like, None if self.table is None else self.size)

    def _launch(self, function: Any, t: _Tiling, *tensors: Tensor | None) -> None:
        x, samples = self.x, 0 if self.table is None else self.table.shape[1]
        operands = (x, self.residual, self.table, self.weight, self.bias, self.mean, self.variance)
        counts = (t.channels // t.pack, self.size, self.step, samples, *three_axes(x.shape[2:]))
        steps = numbered(self.activation), self.pool
        constants = (t.pack, t.height, t.lanes, t.width, wide(x), *steps)
        args = (*tensors, t.rows, t.run, *operands, self.eps, *counts, *constants)
        launch(function, t.runs * t.blocks, *args, maxnreg=255)

    def forward(self, y: Tensor) -> None:
        self._launch(field_norm_act_forward, self._tiling(y), y, None)

    def backward(
        self,
        grad: Tensor,
        to_x: Tensor | None,
        to_residual: Tensor | None,
        to_parameters: bool,
        batch_statistics: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Fill `to_x` and `to_residual`. Return the gradients to weight and bias, if asked."""
        t, winners = self._tiling(self.x), None
        if self.pool == "max":
            winners = torch.empty_like(grad, dtype=torch.int8)
            self._launch(field_norm_act_forward, self._tiling(grad), None, winners)
        sweep = partial(self._launch, field_norm_act_backward, t, grad, winners)
        if not (to_parameters or batch_statistics):
            sweep(to_x, to_residual, None, None, None)
            return None, None
        partials = empty_wide(self.x, 2, t.channels // self.size, self.size * t.runs)
        sweep(None if batch_statistics else to_x, to_residual, partials, None, None)
        to_weight, to_bias = partials[0].sum(1), partials[1].sum(1)
        if batch_statistics and to_x is not None:
            sweep(to_x, None, None, to_weight, to_bias)
        return to_weight, to_bias
