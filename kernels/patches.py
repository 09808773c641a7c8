"""The window of each of a convolution's output pixels as one row of a matrix, and the gradient.

x:          [batch, channel, depth, height, width], with any strides. An image is one slice deep.
patches:    [output pixel, term], where a term is (tap, channel). Ones fill up a row.
to_patches: [term, output pixel], so that neighbouring threads read neighbouring values

KERNEL, STRIDE and PADDING have an entry for each of the three axes.
"""

import triton.language as tl

from ._common import inline, kernel


@inline
def _position(pixel: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """Return the sample of a pixel of the batch, and its (z, y, x)."""
    line = pixel // sizes[2]
    plane = line // sizes[1]
    return plane // sizes[0], (plane % sizes[0], line % sizes[1], pixel % sizes[2])


# fmt: off
@kernel("x")
def write_patches(
    x: tl.tensor, patches: tl.tensor, pixels: tl.int32,
    depth: tl.int32, height: tl.int32, width: tl.int32,
    out_depth: tl.int32, out_height: tl.int32, out_width: tl.int32,
    by_sample: tl.int64, by_channel: tl.int64, by_z: tl.int64, by_y: tl.int64, by_x: tl.int64,
    CHANNELS: tl.constexpr, KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    DILATION: tl.constexpr, ROW: tl.constexpr, PIXELS: tl.constexpr, TERMS: tl.constexpr,
) -> None:
    """One program writes the rows of PIXELS pixels, TERMS terms at a time."""
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    sample, position = _position(tl.minimum(pixel, pixels - 1), (out_depth, out_height, out_width))
    sizes, strides = (depth, height, width), (by_z, by_y, by_x)
    x += sample * by_sample
    for axis in tl.static_range(3):
        x += (position[axis] * STRIDE[axis] - PADDING[axis]) * strides[axis]
    for first in range(0, ROW, TERMS):
        term = first + tl.arange(0, TERMS)[None, :]
        beyond, tap = _position(term // CHANNELS, KERNEL)
        offset, inside = term % CHANNELS * by_channel, beyond == 0
        for axis in tl.static_range(3):
            offset += tap[axis] * DILATION * strides[axis]
            if PADDING[axis] > 0:
                at = position[axis] * STRIDE[axis] - PADDING[axis] + tap[axis] * DILATION
                inside &= at.to(tl.uint32) < sizes[axis].to(tl.uint32)
        values = tl.where(beyond == 0, tl.load(x + offset, inside, 0), 1)
        tl.store(patches + pixel.to(tl.int64) * ROW + term, values, (pixel < pixels) & (term < ROW))


@kernel()
def sum_patches(
    to_patches: tl.tensor, to_x: tl.tensor, pixels: tl.int32, out_pixels: tl.int64,
    depth: tl.int32, height: tl.int32, width: tl.int32,
    out_depth: tl.int32, out_height: tl.int32, out_width: tl.int32,
    CHANNELS: tl.constexpr, KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    DILATION: tl.constexpr, PIXELS: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    """One program writes one channel of PIXELS pixels of `to_x`, which is channels-last."""
    pixel, channel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    sample, position = _position(pixel, (depth, height, width))
    sizes, total = (out_depth, out_height, out_width), tl.zeros([PIXELS], WIDE)
    COLUMNS: tl.constexpr = KERNEL[2]
    for line in range(KERNEL[0] * KERNEL[1]):
        for column in tl.static_range(COLUMNS):
            tap = (line // KERNEL[1], line % KERNEL[1], column)
            source, covers = sample, pixel < pixels
            for axis in tl.static_range(3):
                start = position[axis] + PADDING[axis] - tap[axis] * DILATION
                out = start // STRIDE[axis]
                covers &= (start >= 0) & (start % STRIDE[axis] == 0) & (out < sizes[axis])
                source = source * sizes[axis] + out
            term = (line * COLUMNS + column) * CHANNELS + channel
            total += tl.load(to_patches + term * out_pixels + source, covers, 0).to(WIDE)
    tl.store(to_x + pixel.to(tl.int64) * CHANNELS + channel, total, pixel < pixels)
# fmt: on
