"""The batch's mean and variance of each field.

x is [rows, channels] in memory, and the result [2, fields]. In `field_norm_act_moments` a program
takes a run of rows of LANES channels, and writes each channel's mean and summed squared deviation
to [2, channels, runs]. In `field_norm_act_statistics` a program merges those of one field.
"""

import triton.language as tl

from ._common import inline, kernel
from ._fields import locate, my_channels


# fmt: off
@kernel()
def field_norm_act_moments(
    x: tl.tensor, partials: tl.tensor, rows: tl.int32, run: tl.int32, packs: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    channels = packs * PACK
    split, channel, has_channel = my_channels(channels, LANES, 1)
    columns = (channel, has_channel, channels)
    first = split * run
    count = tl.minimum(run, rows - first)

    # Sums taken about the first tile's mean stay small, however far the data lies from zero.
    offset, mask = locate(first + tl.arange(0, ROWS), tl.arange(0, ROWS) < count, columns)
    pivot = tl.sum(tl.load(x + offset, mask, 0).to(WIDE), 0) / tl.minimum(count, ROWS)
    sums, squares = tl.zeros([ROWS, LANES], WIDE), tl.zeros([ROWS, LANES], WIDE)
    for start in range(0, count, ROWS):
        row = start + tl.arange(0, ROWS)
        offset, mask = locate(first + row, row < count, columns)
        deviation = tl.where(mask, tl.load(x + offset, mask, 0).to(WIDE) - pivot[None, :], 0)
        sums += deviation
        squares += deviation * deviation

    drift = tl.sum(sums, 0) / count
    runs = tl.cdiv(rows, run).to(tl.int64)
    out = partials + channel * runs + split
    tl.store(out, pivot + drift, has_channel)
    tl.store(out + channels * runs, tl.sum(squares, 0) - drift * drift * count, has_channel)
# fmt: on


@inline
def _shares(
    index: tl.tensor, rows: tl.tensor, run: tl.tensor, size: tl.tensor, step: tl.tensor
) -> tl.tuple:
    """For a field's partials: how many rows each stands for, and if its channel is invariant."""
    runs = tl.cdiv(rows, run)
    count = tl.where(index < size * runs, tl.minimum(run, rows - index % runs * run), 0)
    return count, index // runs % step == 0


@kernel()
def field_norm_act_statistics(
    partials: tl.tensor,
    statistics: tl.tensor,
    rows: tl.int32,
    run: tl.int32,
    size: tl.int32,
    step: tl.int32,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    field, fields = tl.program_id(0), tl.num_programs(0)
    entries = size * tl.cdiv(rows, run)
    means = partials + field.to(tl.int64) * entries
    spreads = means + fields.to(tl.int64) * entries

    pivot = tl.load(means)
    total = tl.zeros([BLOCK], WIDE)
    for start in range(0, entries, BLOCK):
        index = start + tl.arange(0, BLOCK)
        count, invariant = _shares(index, rows, run, size, step)
        total += tl.where(invariant, count * (tl.load(means + index, count > 0, 0) - pivot), 0)
    mean = pivot + tl.sum(total) / rows / (size // step)

    total = tl.zeros([BLOCK], WIDE)
    for start in range(0, entries, BLOCK):
        index = start + tl.arange(0, BLOCK)
        count, invariant = _shares(index, rows, run, size, step)
        gap = tl.load(means + index, count > 0, 0) - tl.where(invariant, mean, 0)
        total += tl.load(spreads + index, count > 0, 0) + count * gap * gap
    tl.store(statistics + field, mean)
    tl.store(
        statistics + fields + field, tl.maximum(tl.sum(total) / rows / size, 0, tl.PropagateNan.ALL)
    )
