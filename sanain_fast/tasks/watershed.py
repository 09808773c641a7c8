"""From a network's classes to numbered objects.

The tiles give one byte a pixel, its level. Objects are then found in the whole map at once, so a
tile's edge cuts none. Whatever takes more memory than their numbers is done a block at a time.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage.segmentation import watershed
from torch import Tensor

from sanain_fast.data.io.raster import Window
from sanain_fast.data.masks.objects import BACKGROUND, BORDER, Numbers

BLOCK = {2: 1024, 3: 96}  # its side, by the number of axes
_MARGIN = {2: 32, 3: 8}  # around a block that is flooded
_TOP = 255
_CORE = 52  # the highest level of an object's core, where a border has a chance of a fifth

Levels = NDArray[np.uint8]  # 0 on the background, and else from 1 to 255 as a border grows likely


def blocks(shape: Sequence[int]) -> Iterator[Window]:
    side = BLOCK[len(shape)]
    return product(*([slice(at, at + side) for at in range(0, each, side)] for each in shape))


def levels(outputs: Tensor) -> Tensor:
    """Take logits as [classes, *spatial]."""
    chances = outputs.softmax(0)
    inside = 1 - chances[BACKGROUND]
    level = 1 + (_TOP - 1) * chances[BORDER] / inside.clamp_min(0.5)
    return (level * (inside > 0.5)).to(torch.uint8)


def _sizes(numbers: Numbers, count: int) -> NDArray[np.int64]:
    return sum(
        (np.bincount(numbers[each].ravel(), minlength=count + 1) for each in blocks(numbers.shape)),
        np.zeros(count + 1, np.int64),
    )


def _renumber(numbers: Numbers, kept: NDArray[np.bool_]) -> int:
    """Clear the numbers that are not `kept`, close the gaps, and return how many are left."""
    kept[0] = False
    table = (kept.cumsum() * kept).astype(numbers.dtype)
    for block in blocks(numbers.shape):
        numbers[block] = table[numbers[block]]
    return int(kept.sum())


def _cores(heights: Levels, least: float) -> tuple[Numbers, int]:
    """Number what lies between the borders. A piece that has no core is one as a whole."""
    cores = (heights > 0) & (heights <= _CORE)
    numbers, count = ndimage.label(cores)
    large = _sizes(numbers, count) >= least
    for block in blocks(heights.shape):
        cores[block] &= large[numbers[block]]
    coreless = np.ones(ndimage.label(heights, output=numbers) + 1, bool)
    for block in blocks(heights.shape):
        coreless[numbers[block][cores[block]]] = False
    coreless[0] = False
    for block in blocks(heights.shape):
        cores[block] |= coreless[numbers[block]]
    return numbers, ndimage.label(cores, output=numbers)


def _flood(heights: Levels, numbers: Numbers, block: Window) -> bool:
    """Give a block's border pixels to the cores in and near it. Say whether some are left."""
    margin = _MARGIN[heights.ndim]
    around = tuple(slice(max(each.start - margin, 0), each.stop + margin) for each in block)
    inner = tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(block, around, strict=True)
    )
    free = (heights[around] > 0) & (numbers[around] == 0)
    if not free[inner].any():
        return False
    near = ndimage.binary_dilation(free) & (heights[around] > 0)
    flooded = watershed(heights[around], numbers[around], mask=near)[inner]
    np.copyto(numbers[block], flooded, where=free[inner])
    return not flooded[free[inner]].all()


def objects(heights: Levels, least: float) -> tuple[Numbers, int]:
    """Return the objects of at least so many pixels, numbered from 1, and their count."""
    numbers, count = _cores(heights, least / 2)
    waiting = list(blocks(heights.shape))
    while waiting:  # every piece has a core, so each round brings the flood nearer
        waiting = [block for block in waiting if _flood(heights, numbers, block)]
    return numbers, _renumber(numbers, _sizes(numbers, count) >= least)
