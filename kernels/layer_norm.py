"""Each pixel's normalisation over its channels, and its gradients.

Maps are [rows, channels] in memory. A program takes a run of whole rows, tile by tile, so each
value is read once. The backward pass computes the normalised input again.
"""

import math
from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._common import inline, kernel, launch, wide
from ._fields import per_field
from ._runs import Runs, my_share, place, store_sums
from .sum_runs import Sums, add_up, room_by_channel

_PARAMETERS = ("direction", "weight", "bias")
_WARP_ELEMENTS = 512  # a program is one warp unless a row needs more, so its sums stay in registers


@inline
def _projection(
    direction: tl.tensor, channel: tl.tensor, used: tl.tensor, WIDE: tl.constexpr
) -> tl.tuple:
    """Return the direction as a row, and one over its square."""
    along = per_field(direction, 0, channel, used, WIDE)
    return along[None, :], 1 / tl.maximum(tl.sum(along * along), 1e-30)


@inline
def _across(values: tl.tensor, projection: tl.tuple) -> tl.tensor:
    """Remove each row's part along the direction."""
    along, inverse_square = projection
    return values - tl.sum(values * along, 1, True) * inverse_square * along


@inline
def _normalise(
    values: tl.tensor, has_row: tl.tensor, projection: tl.tuple, channels: tl.tensor, eps: tl.tensor
) -> tl.tuple:
    """Return the normalised rows and one over their deviations. Missing rows are zero."""
    centred = _across(values, projection)
    square = tl.sum(centred * centred, 1, True) / channels + tl.full((), eps, values.dtype)
    unit = 1 / tl.sqrt(tl.where(has_row, square, 1))
    return centred * unit, unit


# fmt: off
@kernel(*_PARAMETERS)
def layer_norm_forward(
    y: tl.tensor,
    x: tl.tensor, direction: tl.tensor, weight: tl.tensor, bias: tl.tensor, eps: tl.float64,
    rows: tl.int32, run: tl.int32, packs: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    channels = packs * PACK  # which tells the compiler how many it may load at once
    _, first, end = my_share(rows, run, 1)
    channel = tl.arange(0, LANES)
    used = channel < channels
    projection = _projection(direction, channel, used, WIDE)
    gain = per_field(weight, 1, channel, used, WIDE)[None, :]
    shift = per_field(bias, 0, channel, used, WIDE)[None, :]
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        has_row = (row < end)[:, None]
        at, mask = place(row, channel, channels), has_row & used[None, :]
        values = tl.load(x + at, mask, 0).to(WIDE)
        normalised = _normalise(values, has_row, projection, channels, eps)[0]
        tl.store(y + at, normalised * gain + shift, mask)


@kernel(*_PARAMETERS)
def layer_norm_backward(
    grad: tl.tensor, to_x: tl.tensor, parts: tl.tensor,
    x: tl.tensor, direction: tl.tensor, weight: tl.tensor, bias: tl.tensor, eps: tl.float64,
    rows: tl.int32, run: tl.int32, packs: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    channels = packs * PACK
    _, first, end = my_share(rows, run, 1)
    channel = tl.arange(0, LANES)
    used = channel < channels
    projection = _projection(direction, channel, used, WIDE)
    gain = per_field(weight, 1, channel, used, WIDE)[None, :]
    to_weight, to_bias = tl.zeros([ROWS, LANES], WIDE), tl.zeros([ROWS, LANES], WIDE)
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        has_row = (row < end)[:, None]
        at, mask = place(row, channel, channels), has_row & used[None, :]
        values, seed = tl.load(x + at, mask, 0).to(WIDE), tl.load(grad + at, mask, 0).to(WIDE)
        normalised, unit = _normalise(values, has_row, projection, channels, eps)
        to_weight += seed * normalised
        to_bias += seed
        if to_x is not None:
            seed *= gain
            seed -= tl.sum(seed * normalised, 1, True) / channels * normalised
            tl.store(to_x + at, _across(seed, projection) * unit, mask)
    if parts is not None:
        store_sums(parts, channel, tl.sum(to_weight, 0), used, (rows, run, first))
        store_sums(parts, channels + channel, tl.sum(to_bias, 0), used, (rows, run, first))
# fmt: on


class Call(NamedTuple):
    """One call's operands, with the launches on them. x is dense, with the channels last."""

    x: Tensor
    direction: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def _tile(self) -> tuple[int, int]:
        lanes = 1 << (self.x.shape[1] - 1).bit_length()
        return max(_WARP_ELEMENTS // lanes, 1), lanes

    def _launch(self, function: object, runs: Runs, *own: Tensor | None) -> None:
        channels, (height, lanes) = self.x.shape[1], self._tile()
        pack, warps = math.gcd(channels, 8), height * lanes // _WARP_ELEMENTS
        args = *own, *self, *runs, channels // pack, pack, height, lanes, wide(self.x)
        registers = min(2**16 // (32 * warps), 255)  # a multiprocessor has 2**16
        launch(function, runs.total, *args, num_warps=warps, maxnreg=registers)

    def forward(self, y: Tensor) -> None:
        self._launch(layer_norm_forward, Runs.of(self.x, 1, self._tile()[0]), y)

    def backward(self, grad: Tensor, to_x: Tensor | None, to_parameters: bool) -> Sums:
        """Fill `to_x`. If asked, return the gradients to weight and bias as scale and shift."""
        height = self._tile()[0]
        # Each run writes two sums a channel, which must be little beside what it reads.
        runs = Runs.of(self.x, 1, height, max(16 // height, 4))
        parts = room_by_channel(self.x, runs) if to_parameters else None
        self._launch(layer_norm_backward, runs, grad, to_x, parts)
        return add_up(parts)
