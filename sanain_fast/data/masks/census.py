"""Which values each mask holds, before anything is decided of their meaning."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks.codes import NOT_A_NUMBER, Codes, codes_of
from sanain_fast.data.preprocess.preprocessing import naming

MAX_CLASSES = 200
_LEAST_FLAT = 0.1  # the share of a mask's pixels that equal the next one. A photograph has less.


@dataclass(frozen=True)
class Census:
    """What one mask holds.

    Attributes:
        name, image: what to call the mask and its image.
        counts: the pixels of each code.
        no_data: how many of those its file marks as no data.
        colours: the code of the colour that its palette gives each of its values, if it has one.
        spare_colours: whether that palette has further colours, which the mask does not use.
    """

    name: str
    image: str
    counts: Mapping[float, int]
    no_data: Mapping[float, int] = field(default_factory=dict)
    colours: Mapping[float, int] = field(default_factory=dict)
    spare_colours: bool = False

    def by_colour(self) -> "Census":
        """Return it with each value of a palette replaced by its colour."""

        def coloured(counts: Mapping[float, int]) -> Counter[float]:
            found: Counter[float] = Counter()
            for value, count in counts.items():
                found[self.colours.get(value, value)] += count
            return found

        return Census(self.name, self.image, coloured(self.counts), coloured(self.no_data))

    def without_no_data(self) -> "Census":
        """Return it with the code of NaN for the pixels that its file marks as no data."""
        counts = Counter(self.counts) - Counter(self.no_data)
        counts += Counter({NOT_A_NUMBER: sum(self.no_data.values())})
        return replace(self, counts=counts)


def too_many(subject: str, count: int) -> ValueError:
    return ValueError(
        f"{subject} {count:,} different values, over the limit of {MAX_CLASSES} classes, and they "
        "are neither numbered objects nor the smoothed edges of one class"
    )


def counted(codes: Codes) -> dict[float, int]:
    found, counts = np.unique(codes, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def census(mask: Raster, name: str, image: str) -> Census:
    with naming(f"its mask {name}"):
        codes = codes_of(mask.values)
    counts = counted(codes)
    if len(counts) > MAX_CLASSES and (codes[..., 1:] == codes[..., :-1]).mean() < _LEAST_FLAT:
        raise too_many(f"its mask {name} has", len(counts))
    no_data = {} if mask.missing is None else counted(codes[mask.missing.all(-1)])
    if mask.palette is None or not 0 <= min(counts) <= max(counts) < len(mask.palette):
        return Census(name, image, counts, no_data)
    table = codes_of(mask.palette).tolist()
    colours = {value: table[int(value)] for value in counts}
    return Census(name, image, counts, no_data, colours, bool({*table} - {0, *colours.values()}))


def totals(masks: Sequence[Census]) -> Counter[float]:
    """Return the pixels of each code in all the masks."""
    found: Counter[float] = Counter()
    for mask in masks:
        found.update(mask.counts)
    return found


def colours_are_labels(masks: Sequence[Census]) -> bool:
    """Say whether the palettes only pack each file's own colours, as a PNG optimiser's do.

    A value then stands for another colour in each file. Any other palette is only for display.
    """
    with_palette = [mask for mask in masks if mask.colours]
    pairs = {pair for mask in with_palette for pair in mask.colours.items()}
    values, colours = {value for value, _ in pairs}, {colour for _, colour in pairs}
    plain = totals([mask for mask in masks if not mask.colours]).keys()
    if (plain - values) & colours:  # other masks hold these colours themselves
        return True
    packed = all(
        not mask.spare_colours and max(mask.colours) <= len(mask.colours) for mask in with_palette
    )
    return packed and len(pairs) > len(values)
