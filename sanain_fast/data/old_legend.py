"""How the runs of formats 1 and 2 read and write masks. No new run does it this way.

They take the colours that a viewer shows, and decide mask by mask whether its edges are smoothed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks.census import Census, counted
from sanain_fast.data.masks.codes import COLOUR, Codes, codes_of, colours_of, narrowest, spelled
from sanain_fast.data.masks.legend import UNLABELLED, Legend, unknown_value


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
class OldLegend:
    """The code of each class, with the background first.

    Attributes:
        void: the code of unlabelled pixels.
        places: each class's index in the masks' palette, if they share one.
    """

    codes: Sequence[int]
    void: int | None = None
    places: Sequence[int] | None = None
    background: ClassVar[bool] = True

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(spelled, self.places or self.codes))

    def census(self, mask: Raster, name: str, image: str) -> Census:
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


def is_old(facts: Mapping[str, Any]) -> bool:
    """Say whether these are the `targets` of a segmenter of format 1 or 2."""
    return "legend" in facts and "kind" not in facts["legend"]


def stored_legend(facts: Mapping[str, Any]) -> Legend | OldLegend:
    """Return the legend among a run's `targets`."""
    return OldLegend(**facts["legend"]) if is_old(facts) else Legend(**facts["legend"])
