"""How a segmenter of format 2 reads, writes and scores masks.

It takes the colours that a viewer shows, and decides mask by mask whether the edges are smoothed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Indices
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks.alignment import aligned
from sanain_fast.data.masks.census import Census, counted
from sanain_fast.data.masks.codes import COLOUR, Codes, codes_of, colours_of, narrowest, spelled
from sanain_fast.data.masks.legend import UNLABELLED, Legend, arranged, unknown_value
from sanain_fast.runs.migrations import displayed
from sanain_fast.tasks.segment import Segment
from sanain_fast.tasks.task import Labels


def _hardened(mask: Raster) -> Codes:
    """Return the codes, without the grey that JPEG or smoothing puts between black and white."""
    codes = codes_of(mask.values)
    lit = codes[codes >= 16]
    if len(lit) == 0 or lit.max() > 255 or (lit >= 240).mean() < 0.5:
        return codes
    values = np.unique(lit)
    soft = (values >= 240).sum() > 1 or (values >= 64).sum() > 8
    return (codes > 127) * 255 if soft else codes


@dataclass(frozen=True)
class OldLegend(Legend):
    """The code of each class, with the background first.

    Attributes:
        void: the code of unlabelled pixels.
        places: each class's index in the masks' palette, if they share one.
    """

    void: int | None = None
    places: Sequence[int] | None = None

    marks_gaps = adapts = False

    @staticmethod
    def opened(mask: Path | NDArray[Any], image: Raster, name: str) -> Raster:
        """A mask with its image's shape and orientation lies on it, whatever its header says."""
        raster = displayed.read(mask) if isinstance(mask, Path) else Raster(mask)
        raster = arranged(raster, image, name)
        if raster.sides == image.sides and (len(image.sides) == 2 or image.turn == raster.turn):
            return raster
        return aligned(image, raster, name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(spelled, self.places or self.codes))

    @staticmethod
    def census(mask: Raster, name: str, image: str) -> Census:
        return Census(name, image, counted(_hardened(mask)))

    def counts(self, mask: Census) -> list[int]:
        if unknown := [code for code in mask.counts if code not in (*self.codes, self.void)]:
            raise unknown_value(mask, min(unknown), self.codes)
        return [mask.counts.get(code, 0) for code in self.codes]

    def classes(self, mask: Raster) -> NDArray[np.uint8]:
        codes = _hardened(mask)
        found = np.full(codes.shape, UNLABELLED, np.uint8)
        for number, code in enumerate(self.codes):
            found[codes == code] = number
        return found

    def values(self) -> NDArray[Any]:
        plain = self.codes if max(self.codes) < COLOUR else range(len(self.codes))
        return narrowest(self.places or plain)

    def palette(self) -> NDArray[np.uint8] | None:
        if self.places is None and max(self.codes) < COLOUR:
            return None
        table = np.zeros((256, 3), np.uint8)
        table[self.values()] = colours_of(self.codes)
        return table


class OldSegment(Segment):
    """It balances no splits, scores every class, and counts finding nothing in nothing as 1."""

    @property
    def legend(self) -> Legend:
        return OldLegend(**self.facts["legend"])

    def strata(self, labels: Labels) -> Indices:
        return np.zeros(len(labels), np.int64)

    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        return super().batch_score(outputs, target).nan_to_num(1)

    def _overlaps(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        true, found, said = kept[:, 3:6, 1:].unbind(1)
        return 2 * found / (said + true), found / (said + true - found)

    def _means(self, **overlaps: Tensor) -> dict[str, float]:
        return dict.fromkeys(overlaps, 1.0) | super()._means(**overlaps)

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        found = super().details(kept, labels)
        return {key: found[key] for key in ("class_dice", "class_iou", "pooled_dice")}
