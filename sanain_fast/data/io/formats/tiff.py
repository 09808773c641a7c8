"""TIFF through tifffile: any depth, sign and number of bands, and OME's and ImageJ's stacks."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    EXTRASAMPLES,
    IMAGEDESCRIPTION,
    IMAGELENGTH,
    IMAGEWIDTH,
    PHOTOMETRIC_INTERPRETATION,
    SAMPLEFORMAT,
)

from sanain_fast.data.io import geo, pixels, tiff_colours
from sanain_fast.data.io.formats import picture
from sanain_fast.data.io.libraries import logged, science
from sanain_fast.data.io.raster import MILLIMETRES, Ground, Raster, check_size, equal_to
from sanain_fast.data.io.tiff_colours import (
    ALPHA,
    BLACK_IS_ZERO,
    CMYK,
    LAB,
    PALETTE,
    RGB,
    WHITE_IS_ZERO,
    YCBCR,
    Colours,
)

NAME = "TIFF"
SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
_LIBRARIES = ("tifffile", "imagecodecs")
ORIENTATION, GDAL_NODATA = 274, 42113
_FAX, _JPEG = (2, 3, 4), (6, 7)  # values of the tag Compression
_MICROSCOPY = re.compile(r"\AImageJ=|<(\w+:)?OME\b")  # in the description
# tifffile logs these, and goes on with fewer pages or with zeros.
_LOSS = re.compile(
    r"invalid (page offset|offset to|circular)|corrupted tag list|zeroed|is missing|not stitched"
    r"|incompletely written|incorrect Strip|read_segments|<asarray>"
)

ColourRule = Callable[[Raster, Colours], Raster]  # is given the stored values
PillowRule = Callable[[Image.Image], Raster]


def holds(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def has_libraries() -> bool:
    return all(map(find_spec, _LIBRARIES))


def read(
    path: Path, rule: ColourRule = tiff_colours.sample, pillow: PillowRule | None = None
) -> Raster:
    """`pillow` takes the place of `rule` for a page that Pillow decodes."""
    pillow = pillow or (lambda image: _from_pillow(image, path, rule))
    if not has_libraries():
        return _ordinary(path, pillow)
    # An OME file can name other files as its parts. Only this one is opened.
    with logged("tifffile") as lines, science("tifffile").TiffFile(path, _multifile=False) as tiff:
        series = [each for each in tiff.series if not _accessory(each, tiff.series)]
        _check_whole(lines)
        page = _checked_page(series, tiff.filehandle.size)
        if kind := _left_to_pillow(page):
            return _through_pillow(path, kind, page, series, pillow)
        values, axes = np.stack([each.asarray() for each in series]), "I" + series[0].axes
        _check_whole(lines)
        place = geo.of_tags(page.tags.valueof) or geo.beside(path)
        return rule(_raster(values, axes, page, _spacing(tiff, page), place), _colours(tiff, page))


def read_labels(path: Path) -> Raster:
    return read(path, tiff_colours.labels)


def _from_pillow(image: Any, path: Path, rule: ColourRule) -> Raster:
    """Undo what Pillow does for display, and apply the rule to the stored values."""
    tags = dict(image.tag_v2)
    photometric, bits = tags.get(PHOTOMETRIC_INTERPRETATION, 0), max(tags.get(BITSPERSAMPLE, (1,)))
    place = geo.of_tags(tags.get) or geo.beside(path)
    place = geo.upright(place, tags.get(ORIENTATION), (tags[IMAGELENGTH], tags[IMAGEWIDTH]))
    raster = picture.stored(image)
    values, samples = raster.values, raster.values.shape[-1]
    if photometric == WHITE_IS_ZERO:
        values = 255 - values
    if bits < 8 and raster.palette is None:
        values = values // (255 // (2**bits - 1))
    extras = (ALPHA,) if samples in (2, 4) else ()
    measured = bool(_MICROSCOPY.search(str(tags.get(IMAGEDESCRIPTION))))
    colours = Colours(photometric, bits, samples, extras, raster.palette, measured)
    return rule(replace(raster, values=values, palette=None, ground=place), colours)


def _pillow_is_exact(image: Any) -> bool:
    tags = image.tag_v2
    bits, unsigned = max(tags.get(BITSPERSAMPLE, (1,))), set(tags.get(SAMPLEFORMAT, (1,))) == {1}
    extras = tags.get(EXTRASAMPLES, (0,) * (image.mode == "RGBA"))
    if image.is_animated or GDAL_NODATA in tags or 0 in extras:  # 0 is a band that is not alpha
        return False
    if bits <= 8:
        return unsigned
    grey = len(image.getbands()) == 1 and tags.get(PHOTOMETRIC_INTERPRETATION) == BLACK_IS_ZERO
    return grey and (bits <= 16 or not unsigned)


def _ordinary(path: Path, pillow: PillowRule) -> Raster:
    """Without the extra, read the single pages that Pillow gets exactly right."""
    with suppress(UnidentifiedImageError), picture.opened(path, ("TIFF",)) as image:
        if _pillow_is_exact(image):
            return pillow(image)
    raise ValueError('it is damaged, or needs the extra: pip install "sanain-fast[science]"')


def _accessory(series: Any, everything: list[Any]) -> bool:
    """Say whether a series is a thumbnail or a mask of another."""
    return series is not everything[0] and bool(
        series.keyframe.is_reduced or series.keyframe.is_mask
    )


def _check_whole(lines: list[str]) -> None:
    if lost := [line for line in lines if _LOSS.search(line)]:
        raise ValueError(f"part of it is missing: {re.sub(r'^<tifffile[^>]*> ', '', lost[0])}")


def _checked_page(series: list[Any], file_size: int) -> Any:
    """Return the page whose tags describe all of them."""
    if not series:
        raise ValueError("it holds no image")
    first = series[0]
    page = first.keyframe
    alike = all((each.shape, each.dtype) == (first.shape, first.dtype) for each in series)
    if len(series) > 1 and not (alike and first.kind in ("shaped", "generic")):
        raise ValueError(f"it holds {len(series)} separate images; save each in its own file")
    check_size(
        [len(series)] * (len(series) > 1) + [*first.shape], page.imagelength * page.imagewidth
    )
    if page.dtype is None:
        raise ValueError(f"samples of {page.bitspersample} bits in this form are not read")
    for each in series:
        last = each.pages[-1]
        ends = map(sum, zip(last.dataoffsets, last.databytecounts, strict=False)) if last else ()
        if not last or max(ends, default=0) > file_size:
            raise ValueError("it is cut short, or continues in other files")
    return page


def _left_to_pillow(page: Any) -> str | None:
    """Name what tifffile does not make into grey or RGB, if the page has it."""
    as_rgb = page.compression in _JPEG and page.planarconfig == 1
    if page.photometric in (CMYK, LAB) or (page.photometric == YCBCR and not as_rgb):
        return f"{page.photometric.name} colour"
    return "fax compression" if page.compression in _FAX else None


def _through_pillow(
    path: Path, kind: str, page: Any, series: list[Any], pillow: PillowRule
) -> Raster:
    if page.bitspersample > 8 or len(series) > 1 or series[0].shape != page.shape:
        raise ValueError(f"{kind} is read only from a single page of up to 8 bits")
    with picture.opened(path, ("TIFF",)) as image:
        return pillow(image)


def _raster(
    values: NDArray[Any],
    axes: str,
    page: Any,
    spacing: tuple[float, ...] | None,
    place: Ground | None,
) -> Raster:
    """Arrange the stored values, whose `axes` are tifffile's letters."""
    long = [(axis, side) for axis, side in zip(axes, values.shape, strict=True) if side > 1]
    stacking = [(axis, side) for axis, side in long if axis not in "YXCS"]
    # An array that tifffile saved unlabelled may have had its bands taken for a page's width.
    unlabelled = {axis for axis, _ in stacking} == {"Q"} and not {"C", "S"} & set(axes)
    bands_as_width = stacking and 2 * page.imagewidth < min(page.imagelength, stacking[0][1])
    bare = unlabelled and (len(stacking) > 1 or bands_as_width)
    if len(stacking) > 1 and not bare:
        found = ", ".join(f"{axis} = {side}" for axis, side in stacking)
        raise ValueError(f"it is a stack along several axes ({found}); save each volume on its own")
    if "Y" not in axes or "X" not in axes:
        raise ValueError(f"its axes {axes[1:]} do not make an image")

    order = sorted(range(len(axes)), key=lambda index: "YXCS".find(axes[index]))
    values = values.transpose(order)
    depth = math.prod(side for _, side in stacking)
    # [depth, height, width, channels, samples]
    values = values.reshape(depth, page.imagelength, page.imagewidth, -1, page.samplesperpixel)
    missing = equal_to(values, _no_data(page))
    orientation = page.tags.valueof(ORIENTATION)

    def shaped(array: NDArray[Any]) -> NDArray[Any]:
        array = pixels.upright(array.reshape(*array.shape[:3], -1), orientation)
        if bare:
            return array.reshape(*(side for _, side in stacking), *array.shape[1:3])
        return array if stacking else array[0]

    gaps = shaped(missing) if missing.any() else None
    if bare:
        return Raster(shaped(values), None, gaps)
    place = geo.upright(place, orientation, values.shape[1:3])
    spacing = spacing if stacking and stacking[0][0] == "Z" else None
    return Raster(shaped(values), 3 if stacking else 2, gaps, spacing, ground=place)


def _no_data(page: Any) -> float:
    try:
        return float(page.tags.valueof(GDAL_NODATA, "nan").replace(",", "."))
    except ValueError:
        return math.nan  # which equals nothing


def _colours(tiff: Any, page: Any) -> Colours:
    if page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, YCBCR):
        raise ValueError(f"its colour space ({page.photometric!r}) is not read")
    # Samples of unequal depth are decoded to 8 bits each.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    table = tiff_colours.table(page.colormap) if page.photometric == PALETTE else None
    measured = tiff.is_imagej or tiff.is_ome or tiff.is_lsm or tiff.is_stk
    extras = tuple(page.extrasamples)
    return Colours(page.photometric, bits, page.samplesperpixel, extras, table, measured)


def _sides(tiff: Any, page: Any, axes: int) -> list[tuple[float, str]] | None:
    """Return a pixel's sides and their units from OME's or ImageJ's description, if it has all."""
    try:
        if tiff.is_ome:
            facts = next(ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")).attrib
            keys = [f"PhysicalSize{axis}" for axis in "ZYX"[-axes:]]
            sides = [(float(facts[key]), facts.get(f"{key}Unit", "µm")) for key in keys]
        else:
            facts = tiff.imagej_metadata or {}
            unit, (across, down) = facts["unit"], page.resolution
            sides = [
                (abs(float(facts.get("spacing", 1))), facts.get("zunit", unit)),
                (1 / down, facts.get("yunit", unit)),
                (1 / across, unit),
            ][-axes:]
    except (KeyError, ValueError, ZeroDivisionError, StopIteration, ElementTree.ParseError):
        return None
    return (
        sides if all(0 < side < math.inf and unit in MILLIMETRES for side, unit in sides) else None
    )


def _spacing(tiff: Any, page: Any) -> tuple[float, ...] | None:
    sides = _sides(tiff, page, 3)
    return tuple(side * MILLIMETRES[unit] for side, unit in sides) if sides else None


def pixel_size(path: Path, axes: int) -> tuple[tuple[float, ...], str] | None:
    """Return the sides of a pixel, or of a voxel of a stack of slices, and their unit."""
    with logged("tifffile"), science("tifffile").TiffFile(path, _multifile=False) as tiff:
        sides = _sides(tiff, tiff.series[0].keyframe, axes)
        if not sides or (axes == 3 and "Z" not in tiff.series[0].axes):
            return None
    size = MILLIMETRES[sides[-1][1]]
    name = next(name for name, each in MILLIMETRES.items() if each == size)
    return tuple(side * (MILLIMETRES[unit] / size) for side, unit in sides), name
