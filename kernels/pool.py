"""The maximum or the weighted sum over a sliding window, and their gradients.

All maps are channels-last, and an image is a volume one slice deep. A program takes PIXELS
consecutive pixels and CHANNELS channels of what it writes, and gathers from the other side. A
place is the index of a pixel within its window.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._common import ceil_div, inline, kernel, launch, least_padding, three_axes, unravel, wide

_ELEMENTS = 1024


class Axis(NamedTuple):
    """The kernels get one of these as each of Z, Y and X."""

    window: int = 1
    step: int = 1
    padding: int = 0
    dilation: int = 1


@inline
def _my_tile(
    pixels: tl.tensor,
    sizes: tl.tuple,
    channels: tl.tensor,
    NDIM: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """Return each pixel's sample and position, the channels, and the tile's offsets and mask."""
    chunks, volume = tl.cdiv(channels, CHANNELS), sizes[0] * sizes[1] * sizes[2]
    channel = (tl.program_id(0) % chunks * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    pixel = (tl.program_id(0) // chunks * PIXELS + tl.arange(0, PIXELS))[:, None]
    at, mask = pixel.to(tl.int64) * channels + channel, (pixel < pixels) & (channel < channels)
    return pixel // volume, unravel(pixel % volume, sizes, NDIM), channel, at, mask


@inline
def _within(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    return (position >= 0) & (position < size)


@inline
def _ravel(sample: tl.tensor, position: tl.tuple, sizes: tl.tuple) -> tl.tensor:
    line = (sample.to(tl.int64) * sizes[0] + position[0]) * sizes[1] + position[1]
    return line * sizes[2] + position[2]


@inline
def _reader(
    own: tl.tensor, back: tl.tensor, size: tl.tensor, taps: tl.tensor, AXIS: tl.constexpr
) -> tl.tuple:
    """Count back from the last output whose window starts at or before input `own`.

    Return whether that output exists and reads `own`, by which tap, and with what weight.
    """
    window, step, padding, dilation = AXIS[0], AXIS[1], AXIS[2], AXIS[3]
    last, phase = (own + padding) // step, (own + padding) % step
    distance = phase + back * step
    tap = distance // dilation
    reads = _within(last - back, size) & (tap < window) & (distance % dilation == 0)
    weight = tl.zeros_like(own)
    if taps is not None:  # choosing among a few numbers is quicker than a load for each pixel
        weight = weight.to(taps.dtype.element_ty)
        for each in range(AXIS[1]):
            index = tl.minimum(each + back * step, window - 1)
            weight = tl.where(phase == each, tl.load(taps + index), weight)
    return reads, tap, weight


# fmt: off
@kernel("taps_z", "taps_y", "taps_x")
def pool_forward(
    x: tl.tensor, y: tl.tensor, winners: tl.tensor,
    taps_z: tl.tensor, taps_y: tl.tensor, taps_x: tl.tensor,
    pixels: tl.int32, packs: tl.int32, in_z: tl.int32, in_y: tl.int32, in_x: tl.int32,
    out_z: tl.int32, out_y: tl.int32, out_x: tl.int32,
    Z: tl.constexpr, Y: tl.constexpr, X: tl.constexpr, NDIM: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, PACK: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    """Write the sum weighted by the taps; or else the maximum; or, given `winners`, its place."""
    channels, given = packs * PACK, (in_z, in_y, in_x)  # PACK channels may be loaded at once
    sample, own, channel, at, mask = _my_tile(
        pixels, (out_z, out_y, out_x), channels, NDIM, PIXELS, CHANNELS
    )
    start = (own[0] * Z[1] - Z[2], own[1] * Y[1] - Y[2], own[2] * X[1] - X[2])
    corner = x + _ravel(sample, start, given) * channels + channel
    result = tl.full([PIXELS, CHANNELS], -float("inf") if taps_x is None else 0, WIDE)
    winner = tl.full([PIXELS, CHANNELS], -1, tl.int32)
    for tap_z in range(Z[0]):
        for tap_y in range(Y[0]):
            dz, dy = tap_z * Z[3], tap_y * Y[3]
            has_line = mask & _within(start[0] + dz, in_z) & _within(start[1] + dy, in_y)
            for tap_x in range(X[0]):
                exists = has_line & _within(start[2] + tap_x * X[3], in_x)
                source = corner + ((dz * in_y + dy) * in_x + tap_x * X[3]).to(tl.int64) * channels
                if taps_x is not None:
                    weight = tl.load(taps_z + tap_z) * tl.load(taps_y + tap_y)
                    result += weight * tl.load(taps_x + tap_x) * tl.load(source, exists, 0).to(WIDE)
                else:
                    value = tl.load(source, exists, -float("inf")).to(WIDE)
                    wins = (value > result) | (value != value) | (exists & (winner < 0))
                    winner = tl.where(wins, (tap_z * Y[0] + tap_y) * X[0] + tap_x, winner)
                    result = tl.maximum(result, value, tl.PropagateNan.ALL)
    if winners is None:
        tl.store(y + at, result, mask)
    else:
        tl.store(winners + at, winner, mask)


@kernel("taps_z", "taps_y", "taps_x")
def pool_backward(
    grad: tl.tensor, to_x: tl.tensor, winners: tl.tensor,
    taps_z: tl.tensor, taps_y: tl.tensor, taps_x: tl.tensor,
    pixels: tl.int32, packs: tl.int32, in_z: tl.int32, in_y: tl.int32, in_x: tl.int32,
    out_z: tl.int32, out_y: tl.int32, out_x: tl.int32,
    Z: tl.constexpr, Y: tl.constexpr, X: tl.constexpr, NDIM: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, PACK: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    """Collect each pixel's gradient from the windows over it, by the taps or by `winners`."""
    channels = packs * PACK
    sample, own, channel, at, mask = _my_tile(
        pixels, (in_z, in_y, in_x), channels, NDIM, PIXELS, CHANNELS
    )
    last = ((own[0] + Z[2]) // Z[1], (own[1] + Y[2]) // Y[1], (own[2] + X[2]) // X[1])
    corner = _ravel(sample, last, (out_z, out_y, out_x)) * channels + channel
    total = tl.zeros([PIXELS, CHANNELS], WIDE)
    for dz in range((Z[0] - 1) * Z[3] // Z[1] + 1):
        has_z, tap_z, weight_z = _reader(own[0], dz, out_z, taps_z, Z)
        for dy in range((Y[0] - 1) * Y[3] // Y[1] + 1):
            has_y, tap_y, weight_y = _reader(own[1], dy, out_y, taps_y, Y)
            for dx in range((X[0] - 1) * X[3] // X[1] + 1):
                has_x, tap_x, weight_x = _reader(own[2], dx, out_x, taps_x, X)
                reads = mask & has_z & has_y & has_x
                source = corner - ((dz * out_y + dy) * out_x + dx).to(tl.int64) * channels
                seed = tl.load(grad + source, reads, 0).to(WIDE)
                if winners is None:
                    total += weight_z * weight_y * weight_x * seed
                else:
                    place = (tap_z * Y[0] + tap_y) * X[0] + tap_x
                    total += tl.where(tl.load(winners + source, reads, 0) == place, seed, 0)
    tl.store(to_x + at, total, mask)
# fmt: on


class Window(NamedTuple):
    """A window that leads from maps of one size to another. Without `taps` it takes the maximum."""

    axes: list[Axis]
    given: tuple[int, ...]
    wanted: tuple[int, ...]
    taps: Sequence[Tensor] | None  # along depth, height and width, in float32 or wider

    def _launch(
        self, function: object, source: Tensor, result: Tensor, *written: Tensor | None
    ) -> None:
        """`result` is shaped like what the kernel writes."""
        channels, ndim = source.shape[1], len(self.axes)
        pixels, pack = result.numel() // channels, math.gcd(channels, 8)
        chunk = least_padding(channels, 64, 32, 16, 8)
        tile = _ELEMENTS // chunk
        sizes = pixels, channels // pack, *three_axes(self.given), *three_axes(self.wanted)
        axes = map(tuple, [Axis()] * (3 - ndim) + self.axes)
        tensors = source, *written, *(self.taps or (None, None, None))
        args = *tensors, *sizes, *axes, ndim, tile, chunk, pack, wide(source)
        launch(function, ceil_div(pixels, tile) * ceil_div(channels, chunk), *args, maxnreg=255)

    def forward(self, x: Tensor, y: Tensor) -> None:
        self._launch(pool_forward, x, y, y, None)

    def find_winners(self, x: Tensor, winners: Tensor) -> None:
        self._launch(pool_forward, x, winners, None, winners)

    def backward(self, grad: Tensor, winners: Tensor | None, to_x: Tensor) -> None:
        self._launch(pool_backward, grad, to_x, to_x, winners)
