"""Masks that are made of outlines. An outline's class is known by its name, with no guess."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import shapely

from sanain_fast.data.io import outlines
from sanain_fast.data.io.outlines import Outline
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.threads import each

_BACKGROUND, _NO_LABEL = ("background",), ("ignore", "unlabelled", "unlabeled")


def _is(outline: Outline, names: Sequence[str]) -> bool:
    """QuPath writes Ignore*, and LabelMe __ignore__ and _background_."""
    return (outline.name or "").lower().strip("_* ") in names


def _things(found: Sequence[Outline]) -> list[Outline]:
    return [outline for outline in found if not _is(outline, _BACKGROUND + _NO_LABEL)]


def names_in(paths: Sequence[Path]) -> tuple[list[str], int]:
    """Return the classes of all outlines, and the most outlines in one file."""

    def names(path: Path) -> list[str | None]:
        return [outline.name for outline in _things(outlines.read(path).outlines)]

    found = list(each(names, paths, "reading outlines"))
    return sorted({name for some in found for name in some if name}), max(map(len, found))


def _check_no_frame(things: Sequence[Outline]) -> None:
    areas = [outline.area for outline in things]
    outer, _ = shapely.STRtree(areas).query(areas, "contains")
    if (most := np.bincount(outer).max() - 1) > 1:
        raise ValueError(
            f"one outline encloses {most:,} others, so it is no single object; delete it, or give "
            "it the class 'background'"
        )


def mask(path: Path, image: Raster, code: Callable[[str | None], int] | None) -> Raster:
    """Fill each outline with the `code` of its class or, without that, with a number of its own.

    Where outlines overlap, the smaller lies on top.
    """
    drawing = outlines.read(path)
    with naming(f"its mask {path}"):
        found = outlines.laid_on(drawing, image)
        if code is None and (things := _things(found)):
            _check_no_frame(things)
        values = np.zeros(image.sides, np.int32)
        for number, outline in enumerate(sorted(found, key=lambda each: -each.area.area), 1):
            if _things([outline]):
                value = code(outline.name) if code else number
            else:
                value = 0 if _is(outline, _BACKGROUND) else -1
            for window, inside in outlines.covered(outline.area, image.sides):
                values[window][inside] = value
        if _things(found) and not values.any():
            raise ValueError("its outlines cover no pixel; their coordinates must be in pixels")
    missing = values[..., None] < 0
    return Raster(values[..., None].clip(0), 2, missing if missing.any() else None)
