"""How programs share a map that is [rows, channels] in memory, a row being one pixel of one sample.

The rows are cut into runs, and the channels into chunks. A program takes one chunk of one run,
tile by tile. Neighbouring programs take the same run, so that they meet in the cache.
"""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._common import ceil_div, inline

_PROGRAMS = 2048  # about how many share a large map


class Runs(NamedTuple):
    rows: int
    length: int

    @staticmethod
    def of(x: Tensor, chunks: int, tile: int, least_tiles: int = 4) -> "Runs":
        """Cut the rows of x into runs of whole tiles, each `tile` rows high."""
        rows = x.numel() // x.shape[1]
        return Runs(rows, tile * max(ceil_div(rows * chunks, tile * _PROGRAMS), least_tiles))

    @property
    def total(self) -> int:
        return ceil_div(self.rows, self.length)


@inline
def my_share(rows: tl.tensor, run: tl.tensor, chunks: tl.tensor) -> tl.tuple:
    """Return this program's chunk, its first row, and the row after its last."""
    first = tl.program_id(0) // chunks * run
    return tl.program_id(0) % chunks, first, tl.minimum(first + run, rows)


@inline
def place(row: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tl.tensor:
    return (row.to(tl.int64) * channels)[:, None] + channel[None, :]


@inline
def store_sums(
    sums: tl.tensor, index: tl.tensor, values: tl.tensor, mask: tl.tensor, share: tl.tuple
) -> None:
    """Write this program's part of some sums over the rows. `sums` is [indices, runs]."""
    rows, run, first = share
    tl.store(sums + index.to(tl.int64) * tl.cdiv(rows, run) + first // run, values, mask)
