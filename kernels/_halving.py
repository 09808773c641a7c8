"""The windows of the pooling that halves a map, which is [rows, channels] in memory.

`sizes` are a sample's depth, height and width. WINDOWS has 2 for an even size, 3 for an odd one,
and 1 for a size of 1. Windows of 3 overlap.
"""

import triton.language as tl

from ._common import inline
from ._fields import locate


@inline
def _divide(index: tl.tensor, size: tl.tensor) -> tl.tuple:
    whole = (index.to(tl.uint32) // size.to(tl.uint32)).to(tl.int32)  # quicker than with signs
    return whole, index - whole * size


@inline
def _halved(sizes: tl.tuple) -> tl.tuple:
    return tl.maximum(sizes[0] // 2, 1), tl.maximum(sizes[1] // 2, 1), tl.maximum(sizes[2] // 2, 1)


@inline
def _position(row: tl.tensor, sizes: tl.tuple, WINDOWS: tl.constexpr) -> tl.tuple:
    """Return a row's sample, and its (z, y, x)."""
    line, x = _divide(row, sizes[2])
    sample, y = _divide(line, sizes[1])
    z = tl.zeros_like(row)
    if WINDOWS[0] > 1:
        sample, z = _divide(sample, sizes[0])
    return sample, (z, y, x)


@inline
def window_start(pooled_row: tl.tensor, sizes: tl.tuple, WINDOWS: tl.constexpr) -> tl.tensor:
    row, position = _position(pooled_row, _halved(sizes), WINDOWS)
    for axis in tl.static_range(3):
        row = row * sizes[axis] + 2 * position[axis]
    return row


@inline
def window_step(place: tl.tensor, sizes: tl.tuple, WINDOWS: tl.constexpr) -> tl.tensor:
    """Return how many rows lie between a window's start and this place in it."""
    line = place // WINDOWS[2]
    return (line // WINDOWS[1] * sizes[1] + line % WINDOWS[1]) * sizes[2] + place % WINDOWS[2]


# fmt: off
@inline
def unpool(
    grad: tl.tensor, winners: tl.tensor, row: tl.tensor, has_row: tl.tensor, columns: tl.tuple,
    sizes: tl.tuple, WINDOWS: tl.constexpr, WIDE: tl.constexpr,
) -> tl.tensor:
    """Collect the gradient from the windows that cover these rows."""
    halves = _halved(sizes)
    sample, position = _position(row, sizes, WINDOWS)
    total = tl.zeros([row.shape[0], columns[0].shape[0]], WIDE)
    for z in tl.static_range(1 + WINDOWS[0] // 3):
        for y in tl.static_range(1 + WINDOWS[1] // 3):
            for x in tl.static_range(1 + WINDOWS[2] // 3):
                back = (z, y, x)
                covers, out, place = has_row, sample, tl.zeros_like(row)
                for axis in tl.static_range(3):
                    index = (position[axis] >> 1) - back[axis]
                    within = position[axis] - 2 * index
                    if WINDOWS[axis] == 3:
                        covers = covers & (index >= 0) & (index < halves[axis]) & (within < 3)
                    out, place = out * halves[axis] + index, place * WINDOWS[axis] + within
                offset, mask = locate(out, covers, columns)
                seeds = tl.load(grad + offset, mask, 0).to(WIDE)
                if winners is not None:
                    seeds = tl.where(tl.load(winners + offset, mask, 0) == place[:, None], seeds, 0)
                total += seeds
    if winners is None:
        total *= tl.full((), 1 / (WINDOWS[0] * WINDOWS[1] * WINDOWS[2]), WIDE)
    return total
# fmt: on
