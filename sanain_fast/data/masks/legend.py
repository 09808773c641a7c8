"""What the values of a set's masks mean. A run stores this, and reads and writes masks by it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import formats, outlines
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks import drawn, objects
from sanain_fast.data.masks.alignment import aligned
from sanain_fast.data.masks.census import Census, census
from sanain_fast.data.masks.codes import (
    COLOUR,
    NOT_A_NUMBER,
    Codes,
    codes_of,
    colours_of,
    listed,
    narrowest,
    spelled,
)
from sanain_fast.data.preprocess.preprocessing import naming

UNLABELLED = 255  # the class number of a pixel that is neither trained on nor scored


def unknown_value(mask: Census, code: float, known: Collection[float]) -> ValueError:
    return ValueError(
        f"{mask.name}, the mask of {mask.image}, has the value {spelled(code)}, "
        f"but the training masks have only {listed(known)}"
    )


def arranged(mask: Raster, image: Raster, name: str) -> Raster:
    """Return a mask as [*spatial, bands], with as many axes as its arranged image if it can."""
    with suppress(ValueError):  # `aligned` then says that the shapes differ
        return mask.arranged(len(image.sides), 1)
    with naming(name):
        return mask.arranged()


def stored_codes(mask: Raster, by_colour: bool) -> Codes:
    if by_colour and mask.palette is not None:
        return codes_of(mask.palette)[mask.values[..., 0]]
    return codes_of(mask.values)


@dataclass(frozen=True)
class Legend:
    """The code of each class, and the way from a mask's values to those classes.

    Attributes:
        kind: with "classes", each code is one. With "smoothed", a value counts as the nearer of
            the two codes. With "objects", every value but 0 numbers an object of the class 1.
        background: whether the first class is the background, which is not scored.
        unlabelled: the codes of pixels that have no label.
        colours: the code of each class's colour, if the masks have a palette.
        by_colour: whether a mask with a palette is read by its colours, and not by its values.
        obeys_no_data: whether a pixel that its file marks as no data has no label.
        separates: whether the objects are told apart. Its `names` are then what a network learns
            of them, and `classes` still gives object or background.
        outline_names: the name of each class but the background, if the masks were outlines.
    """

    codes: Sequence[int]
    kind: Literal["classes", "smoothed", "objects"] = "classes"
    background: bool = True
    unlabelled: Sequence[float] = ()
    colours: Sequence[int] | None = None
    by_colour: bool = False
    obeys_no_data: bool = True
    separates: bool = False
    outline_names: Sequence[str] = ()

    marks_gaps: ClassVar[bool] = True  # whether a pixel has no label where its image has no data
    adapts: ClassVar[bool] = True  # whether it also takes masks that were saved in another way
    census = staticmethod(census)

    def _code_of(self, name: str | None) -> int:
        """Return the code of an outline's class."""
        if name in self.outline_names:
            return self.codes[1 + self.outline_names.index(name)]
        if len(self.codes) == 2 and not self.outline_names:
            return self.codes[1]
        own = f"the class {name!r}" if name else "no class"
        raise ValueError(f"an outline has {own}, but the classes are {', '.join(self.names[1:])}")

    def opened(self, mask: Path | NDArray[Any], image: Raster, name: str) -> Raster:
        """Read a mask, and lay it on its arranged image."""
        if isinstance(mask, Path) and outlines.is_drawing(mask):
            return drawn.mask(mask, image, None if self.separates else self._code_of)
        raster = formats.read_labels(mask) if isinstance(mask, Path) else Raster(mask)
        return aligned(image, arranged(raster, image, name), name)

    @property
    def names(self) -> tuple[str, ...]:
        if self.separates:
            return objects.NAMES
        if self.outline_names:
            return ("background", *self.outline_names)
        if self.kind == "objects":
            return ("background", "object")
        return tuple(map(spelled, self.codes))

    def _numbers(self) -> Mapping[float, int]:
        """Return each code's class. A copy of a mask in RGB has its palette's colours."""
        numbers: dict[float, int] = {code: at for at, code in enumerate(self.codes)}
        if self.colours and len(set(self.colours)) == len(self.codes):
            numbers |= {code: at for at, code in enumerate(self.colours) if code >= COLOUR}
        return numbers

    def _classes(self, codes: Codes) -> NDArray[np.uint8]:
        if self.kind == "smoothed":
            found = (codes >= sum(self.codes) / 2).astype(np.uint8)
        elif self.kind == "objects":
            found = (codes != 0).astype(np.uint8)
        else:
            found = np.full(codes.shape, UNLABELLED, np.uint8)
            for code, number in self._numbers().items():
                found[codes == code] = number
        for code in (*self.unlabelled, NOT_A_NUMBER):
            found[codes == code] = UNLABELLED
        return found

    def classes(self, mask: Raster) -> NDArray[np.uint8]:
        """Return the class of each pixel of an arranged mask."""
        found = self._classes(stored_codes(mask, self.by_colour))
        if self.obeys_no_data and mask.missing is not None:
            found[mask.missing.all(-1)] = UNLABELLED
        return found

    def numbered(self, mask: Raster, inside: NDArray[np.bool_]) -> objects.Numbers:
        """Number the objects of an arranged mask, given the pixels that lie in one."""
        if self.kind != "objects":
            return objects.numbered(inside)
        return objects.numbered(np.where(inside, stored_codes(mask, self.by_colour), 0))

    def unknown(self, mask: Census) -> set[float]:
        """Return the mask's codes that have no meaning here."""
        if self.kind != "classes":
            return set()
        return mask.counts.keys() - {*self._numbers(), *self.unlabelled, NOT_A_NUMBER}

    def counts(self, mask: Census) -> list[int]:
        """Return the mask's pixels of each class."""
        if self.by_colour:
            mask = mask.by_colour()
        if self.obeys_no_data:
            mask = mask.without_no_data()
        if unknown := self.unknown(mask):
            raise unknown_value(mask, min(unknown), self.codes)
        classes = self._classes(np.array([*mask.counts]))
        pixels = np.bincount(classes, [*mask.counts.values()], len(self.names))
        return pixels[: len(self.names)].astype(np.int64).tolist()

    def values(self) -> NDArray[Any]:
        """Return the number that a written mask has for each class."""
        return narrowest(self.codes if max(self.codes) < COLOUR else range(len(self.codes)))

    def palette(self) -> NDArray[np.uint8] | None:
        """Return the colour of each of the `values`, as [256, 3], if the masks had colours."""
        colours = self.codes if max(self.codes) >= COLOUR else self.colours
        if colours is None or self.values().dtype != np.uint8:
            return None
        table = np.zeros((256, 3), np.uint8)
        table[self.values()] = colours_of(colours)
        return table

    def no_data(self) -> int:
        """Return the number that a written mask has where its image has no data."""
        values = self.values()
        largest = int(np.iinfo(values.dtype).max)
        spare = range(largest, largest - len(values) - 1, -1)
        preferred = [0] if 0 in self.unlabelled else []
        return next(number for number in (*preferred, *spare) if number not in values)
