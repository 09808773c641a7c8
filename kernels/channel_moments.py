"""The gradient of each channel's mean and variance. The norm's kernels compute the two.

x is [rows, channels] in memory, and `_runs` says how programs share it. The moments and their
gradient are [2, channels].
"""

import math

import triton.language as tl
from torch import Tensor

from ._common import ceil_div, kernel, launch, wide
from ._runs import Runs, my_share, place


# fmt: off
@kernel("moments", "grad")
def channel_moments_backward(
    x: tl.tensor, moments: tl.tensor, grad: tl.tensor, to_x: tl.tensor,
    rows: tl.int32, run: tl.int32, packs: tl.int32,
    PACK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    channels = packs * PACK  # which tells the compiler how many it may load at once
    chunk, first, end = my_share(rows, run, tl.cdiv(channels, LANES))
    channel = chunk * LANES + tl.arange(0, LANES)
    used = channel < channels
    mean = tl.load(moments + channel, used, 0)[None, :]
    by_mean = (tl.load(grad + channel, used, 0) / rows)[None, :]
    by_variance = (2 * tl.load(grad + channels + channel, used, 0) / rows)[None, :]
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        at, mask = place(row, channel, channels), (row < end)[:, None] & used[None, :]
        centred = tl.load(x + at, mask, 0).to(WIDE) - mean
        tl.store(to_x + at, by_mean + by_variance * centred, mask)
# fmt: on


def backward(x: Tensor, moments: Tensor, grad: Tensor, to_x: Tensor) -> None:
    channels = x.shape[1]
    lanes, pack = min(1 << (channels - 1).bit_length(), 64), math.gcd(channels, 8)
    chunks, tile = ceil_div(channels, lanes), 2048 // lanes
    runs = Runs.of(x, chunks, tile, 1)
    args = x, moments, grad, to_x, *runs, channels // pack, pack, tile, lanes, wide(x)
    launch(channel_moments_backward, runs.total * chunks, *args, maxnreg=255)
