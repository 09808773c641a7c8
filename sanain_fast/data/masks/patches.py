"""A split whose samples have masks. Its batches are patches, and it is scored on whole samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Indices, Split, chosen, cut, draws_for
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks import objects
from sanain_fast.data.masks.legend import UNLABELLED, Legend
from sanain_fast.data.masks.objects import Numbers
from sanain_fast.data.preprocess.preprocessing import Preprocessing, naming
from sanain_fast.data.preprocess.whole import WholeSample
from sanain_fast.data.scratch import Shelf
from sanain_fast.data.threads import each

_ON_OBJECTS = 1 / 3  # the share of patches that are placed on a class other than the background
_SPOTS = 128  # pixels of each class that are remembered for that
_OPEN_AT_ONCE = 16  # samples, each of which holds three files open
_ROWS = 64  # of a large image are searched for gaps at a time


def fill_gaps(values: NDArray[Any], image: Raster, read: Preprocessing, mark: int) -> bool:
    """Put `mark` in a map wherever no band of its image has data. Say whether there was any."""
    no_data, found = read.statistics.units.no_data if read.statistics else None, False
    for start in range(0, len(values), _ROWS):
        rows = slice(start, start + _ROWS)
        gaps = image.part((rows,)).gaps(no_data)
        if gaps is not None and (blank := gaps.all(-1)).any():
            values[rows][blank], found = mark, True
    return found


def one_hot(classes: Tensor, count: int) -> Tensor:
    """Return [batch, count, *spatial], which is all zeros at an unlabelled pixel."""
    numbers = torch.arange(count, dtype=classes.dtype, device=classes.device)
    return (classes[:, None] == numbers.view(-1, *[1] * (classes.ndim - 1))).float()


class Decoded(NamedTuple):
    """A sample at the model's resolution. `spots` is [classes that it has, _SPOTS, axes]."""

    x: NDArray[np.float32]
    classes: NDArray[np.uint8]
    spots: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class MaskSplit(Split):
    """`labels` counts each sample's pixels of each class.

    Attributes:
        masks: a path or an array for each of the `items`.
        shelf: the arrays of each sample's `Decoded`, in turn.
    """

    read: Preprocessing
    masks: Any
    legend: Legend
    shelf: Shelf | Sequence[NDArray[Any]] | None = None

    def subset(self, indices: Indices) -> "MaskSplit":
        return replace(super().subset(indices), masks=chosen(self.masks, indices), shelf=None)

    def _pair(self, index: int) -> tuple[WholeSample, Raster, NDArray[np.uint8]]:
        raster = self.read.raster(self.items[index])
        with naming(self.name(index)):
            sample, stored = self.read.whole(raster), self.masks[index]
            name = str(stored) if isinstance(stored, Path) else "its array"
            classes = self.legend.classes(mask := self.legend.opened(stored, raster, name))
        if self.legend.marks_gaps:
            fill_gaps(classes, raster, self.read, UNLABELLED)
        return sample, mask, classes

    def objects(self, index: int) -> tuple[WholeSample, Numbers, NDArray[np.uint8]]:
        """Return a sample, its numbered objects, and the classes that tell them apart."""
        sample, mask, plain = self._pair(index)
        numbers = self.legend.numbered(mask, plain == 1)
        # A border is as wide across thick slices as within them, if it can be.
        zooms = np.multiply(sample.zooms, self.read.voxel_shape or 1.0).tolist()
        classes = objects.classes(numbers, zooms)
        classes[plain == UNLABELLED] = UNLABELLED
        return sample, numbers, classes

    def whole(self, index: int) -> tuple[WholeSample, NDArray[np.uint8]]:
        """Return a sample, and the class of each of its own pixels."""
        sample, _, classes = self.objects(index) if self.legend.separates else self._pair(index)
        return sample, classes

    def _decoded(self, index: int) -> Decoded:
        sample, classes = self.whole(index)
        x, rng = sample.input(), np.random.default_rng(0)
        if x.shape[1:] != classes.shape:
            own = torch.from_numpy(classes)[None, None]
            classes = F.interpolate(own, x.shape[1:], mode="nearest-exact")[0, 0].numpy()
        counts = self.labels[index]  # which know of no border
        present = np.arange(len(counts)) if self.legend.separates else np.flatnonzero(counts)
        places = (np.flatnonzero(classes == c) for c in present if c or not self.legend.background)
        flat = np.array([rng.choice(some, _SPOTS) for some in places if len(some)], np.int64)
        return Decoded(x.numpy(), classes, np.stack(np.unravel_index(flat, classes.shape), -1))

    def ready(self) -> "MaskSplit":
        shelf = Shelf()
        for sample in each(self._decoded, range(len(self)), "reading files"):
            shelf.extend(sample)
        return replace(self, shelf=shelf)

    def sample(self, index: int) -> Decoded:
        if self.shelf is None:
            return self._decoded(index)
        return Decoded(*(self.shelf[3 * index + at] for at in range(3)))

    def starts(self, sides: Indices, spots: Sequence[Indices], draws: NDArray[Any]) -> Indices:
        """Draw each patch's first pixel. It lies before a sample that is smaller than the patch."""
        size, axes = np.array(self.read.size), len(self.read.size)
        along, within = draws[:, 3 : 3 + axes], draws[:, 3 + axes : 3 + 2 * axes]
        room, gaps = np.maximum(sides - size, 0), np.maximum(size - sides, 0)
        margin = size // 4  # reaching past the edges, which would else be seen too seldom
        corners = (along * (room + 2 * margin + 1)).astype(int) - margin
        for row in np.flatnonzero(draws[:, 0] < _ON_OBJECTS):
            if kinds := len(spots[row]):
                spot = spots[row][int(draws[row, 1] * kinds), int(draws[row, 2] * _SPOTS)]
                corners[row] = spot - margin - (along[row] * (size - 2 * margin)).astype(int)
        return corners.clip(0, room) - (within * (gaps + 1)).astype(int)

    def batch(self, indices: Indices, key: tuple[int, ...] = ()) -> tuple[Tensor, Tensor]:
        """Return patches and `one_hot` masks. An index past the last sample starts over."""
        size, indices = self.read.size, np.asarray(indices)
        x = np.zeros((len(indices), self.read.channels, *size), np.float32)
        classes = np.full((len(indices), *size), UNLABELLED, np.uint8)
        for rows in cut(np.arange(len(indices)), _OPEN_AT_ONCE if self.shelf else 1):
            samples = [self.sample(index % len(self)) for index in indices[rows].tolist()]
            sides = np.array([sample.classes.shape for sample in samples])
            spots = [sample.spots for sample in samples]
            starts = self.starts(sides, spots, draws_for(indices[rows], key))
            firsts, ends = np.maximum(starts, 0), np.minimum(starts + size, sides)
            bounds = np.stack([firsts, ends, firsts - starts, ends - starts], 1).tolist()
            for row, sample, (first, end, before, after) in zip(rows, samples, bounds, strict=True):
                window, place = tuple(map(slice, first, end)), tuple(map(slice, before, after))
                x[row, :, *place], classes[row, *place] = (
                    sample.x[:, *window],
                    sample.classes[window],
                )
        return torch.from_numpy(x), one_hot(torch.from_numpy(classes), len(self.legend.names))
