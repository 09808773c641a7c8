"""Telling the greys that resizing, blurring or JPEG puts on a mask's edges from classes.

A class fills areas. Such a grey fills none, and lies between a darker and a brighter pixel.
"""

from collections.abc import Sequence

from sanain_fast.data.masks.census import Census
from sanain_fast.data.masks.codes import COLOUR, listed, spelled
from sanain_fast.data.masks.regions import Regions

_FILLING = 0.1  # the least share of a class's pixels that lie inside its areas
_SLOPED = 0.25  # the least share of the greys' pixels that lie on a slope
_FEWEST_GREYS = 3  # halving a mask gives as many
_LEAST_RANGE = 32  # whole numbers that lie closer are class numbers
_NEAR = 1 / 8  # of the range: how far compression moves a flat area
_USUAL_ENDS = (0, 1, 255, 65535)


def _areas_and_greys(regions: Regions) -> tuple[list[float], list[float]]:
    """Return the codes that fill areas and, if the masks are smoothed, the others."""
    inner = regions.by_code(regions.inner)
    areas = [code for code, share in inner.items() if share >= _FILLING]
    others = [code for code, share in inner.items() if share < _FILLING]
    wide = any(code % 1 for code in inner) or max(inner) - min(inner) >= _LEAST_RANGE
    edges = regions.of(others)
    if wide and len(others) >= _FEWEST_GREYS and edges.mean(edges.sloped) >= _SLOPED:
        return areas, others
    return areas, []


def ends(regions: Regions) -> tuple[int, int] | None:
    """Return the values of the background and the objects, if all others only blend these two."""
    areas, greys = _areas_and_greys(regions)
    least, most = regions.code.min(), regions.code.max()
    if not areas or len(greys) <= len(areas) or most >= COLOUR:
        return None
    pixels = {code: regions.pixels[regions.code == code].sum() for code in areas}
    middle = (least + most) / 2
    low = max((code for code in areas if code < middle), key=pixels.__getitem__, default=least)
    high = max((code for code in areas if code > middle), key=pixels.__getitem__, default=most)
    near = _NEAR * (high - low)
    if any(low + near < code < high - near for code in areas):
        return None

    def usual(end: float) -> int:
        nearest = min(_USUAL_ENDS, key=lambda each: abs(each - end))
        return nearest if abs(nearest - end) <= near else round(end)

    return (usual(low), usual(high)) if usual(low) < usual(high) else None


def check_no_mask_vanishes(masks: Sequence[Census], low: int, high: int) -> None:
    """Refuse a mask of 0 and 1 among smoothed ones of 0 and 255, which the cut would empty."""
    for mask in masks:
        if len(mask.counts) == 2 and low < max(mask.counts) < (low + high) / 2:
            top = max(mask.counts)
            if mask.counts[top] >= _LEAST_RANGE:  # and so is no faint corner of an edge
                raise ValueError(
                    f"other masks mark their objects with {high}, but {mask.name} with "
                    f"{spelled(top)}; save all masks alike"
                )


def check_unsmoothed(regions: Regions) -> None:
    """Refuse smoothed masks of several classes, in which a blend of two looks like a third."""
    areas, greys = _areas_and_greys(regions)
    if len(greys) > len(areas):
        raise ValueError(
            f"the masks are smoothed: {len(greys):,} of their values, {listed(greys)}, only lie on "
            "edges, and there is no telling which class such a pixel has; resize masks by the "
            "nearest neighbour, and save them without JPEG compression"
        )
