"""The gradients to an op's parameters, from each run's part of them.

The parts are [indices, runs], and are added in a fixed order. Program p writes element p of each
gradient that has one.
"""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._common import empty_wide, inline, kernel, launch
from ._runs import Runs


@inline
def _total(parts: tl.tensor, first: tl.tensor, end: tl.tensor, runs: tl.tensor) -> tl.tensor:
    count = (end - first) * runs
    total = tl.zeros([1024], parts.dtype.element_ty)
    for start in range(0, count, 1024):
        index = start + tl.arange(0, 1024)
        total += tl.load(parts + first.to(tl.int64) * runs + index, index < count, 0)
    return tl.sum(total)


# fmt: off
@kernel("first_lanes")
def sum_runs(
    channel_parts: tl.tensor, to_scale: tl.tensor, to_shift: tl.tensor,
    lane_parts: tl.tensor, first_lanes: tl.tensor, to_offset: tl.tensor,
    runs: tl.int32, channels: tl.int32, blocks: tl.int32,
) -> None:
    p = tl.program_id(0)
    if channel_parts is not None:  # noqa: SIM102, since the compiler decides only the first
        if p < channels:
            tl.store(to_scale + p, _total(channel_parts, p, p + 1, runs))
            tl.store(to_shift + p, _total(channel_parts, channels + p, channels + p + 1, runs))
    if lane_parts is not None:  # noqa: SIM102
        if p < blocks:
            first, end = tl.load(first_lanes + p), tl.load(first_lanes + p + 1)
            tl.store(to_offset + p, _total(lane_parts, first, end, runs))
# fmt: on


class Sums(NamedTuple):
    scale: Tensor | None = None
    shift: Tensor | None = None
    offset: Tensor | None = None


def room_by_channel(x: Tensor, runs: Runs) -> Tensor:
    """Return room for the parts of the gradients to a scale and a shift."""
    return empty_wide(x, 2, x.shape[1], runs.total)


def add_up(
    channel_parts: Tensor | None,
    lane_parts: Tensor | None = None,
    first_lanes: Tensor | None = None,
) -> Sums:
    """An offset belongs to a block, whose lanes lie between two entries of `first_lanes`."""
    to_scale = to_shift = to_offset = None
    runs = channels = blocks = 0
    if channel_parts is not None:
        _, channels, runs = channel_parts.shape
        to_scale, to_shift = channel_parts.new_empty(channels), channel_parts.new_empty(channels)
    if lane_parts is not None and first_lanes is not None:
        blocks, runs = len(first_lanes) - 1, lane_parts.shape[1]
        to_offset = lane_parts.new_empty(blocks)
    if channels or blocks:
        tensors = channel_parts, to_scale, to_shift, lane_parts, first_lanes, to_offset
        launch(sum_runs, max(channels, blocks), *tensors, runs, channels, blocks)
    return Sums(to_scale, to_shift, to_offset)
