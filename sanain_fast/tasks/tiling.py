"""A dense model's outputs on a sample of any size, in memory that hardly depends on that size.

Tiles overlap, and one fades into the next. The lines of their edges cut the sample into cells, and
a cell is given out as soon as the last tile over it has run.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.io.raster import Window
from sanain_fast.data.preprocess.fitting import MULTIPLE
from sanain_fast.data.preprocess.whole import WholeSample

# In the model's pixels, by the number of axes.
TILE = {2: 512, 3: 64}
OVERLAP = {2: 64, 3: 16}
_MOST_GROWTH = 2  # of a tile's side, in a sample that is shrunk for the model

Network = Callable[[Tensor], Tensor]


class _Part(NamedTuple):
    """A stretch of one tile along one axis, and its weights if another tile shares it."""

    start: int
    stop: int
    weights: Tensor | None


def _tiles(side: int, zoom: float, axes: int) -> list[list[_Part]]:
    """Return the parts of each tile along an axis."""
    reach = min(1 / zoom, _MOST_GROWTH)
    overlap, length = (
        MULTIPLE * math.ceil(each[axes] * reach / MULTIPLE) for each in (OVERLAP, TILE)
    )
    length = max(length, 2 * overlap)
    rising = ((torch.arange(overlap) + 0.5) * (math.pi / 2 / overlap)).sin().square()
    tiles = []
    for start in range(0, max(side - overlap, 1), length - overlap):
        stop = min(start + length, side)
        low, high = start + overlap * (start > 0), stop - overlap * (stop < side)
        parts = _Part(start, low, rising), _Part(low, high, None), _Part(high, stop, 1 - rising)
        tiles.append([part for part in parts if part.start < part.stop])
    return tiles


def _outputs(network: Network, sample: WholeSample, window: Window, device: torch.device) -> Tensor:
    sides = [each.stop - each.start for each in window]
    outputs = network(sample.input(window)[None].to(device)).float()
    if list(outputs.shape[2:]) != sides:
        outputs = F.interpolate(outputs, sides, mode="bilinear" if len(sides) == 2 else "trilinear")
    return outputs[0]


def _weighted(outputs: Tensor, parts: Sequence[_Part], window: Window) -> Tensor:
    for axis, (part, whole) in enumerate(zip(parts, window, strict=True), 1):
        outputs = outputs.narrow(axis, part.start - whole.start, part.stop - part.start)
        if part.weights is not None:
            outputs = outputs * part.weights.to(outputs).view(-1, *[1] * (len(parts) - axis))
    return outputs


@torch.no_grad()
def cells(
    network: Network, sample: WholeSample, device: torch.device
) -> Iterator[tuple[Window, Tensor]]:
    """Yield windows that cover the sample once, each with its outputs as [outputs, *spatial]."""
    along = [
        _tiles(*each, len(sample.shape)) for each in zip(sample.shape, sample.zooms, strict=True)
    ]
    waiting: dict[tuple[int, ...], tuple[Tensor, int]] = {}
    for tile in product(*along):
        window = tuple(slice(parts[0].start, parts[-1].stop) for parts in tile)
        outputs = _outputs(network, sample, window, device)
        for parts in product(*tile):
            corner, total = tuple(part.start for part in parts), _weighted(outputs, parts, window)
            left: int = 2 ** sum(part.weights is not None for part in parts)
            if corner in waiting:
                earlier, left = waiting.pop(corner)
                total += earlier
            if left > 1:
                waiting[corner] = total, left - 1
            else:
                yield tuple(slice(part.start, part.stop) for part in parts), total
