"""Writing a map as a TIFF that has the place and the pixel size of its sample."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, TiffTags

from sanain_fast.data.io import geo, pixels
from sanain_fast.data.io.formats import picture, tiff
from sanain_fast.data.io.geo import Tag
from sanain_fast.data.io.libraries import logged, science
from sanain_fast.data.io.raster import Ground

_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 282, 283, 296
_DESCRIPTION, _POSITION, _RPC = 270, (286, 287), 50844
_GEOTIFF = (geo.PIXEL_SCALE, geo.TIE_POINTS, geo.TRANSFORMATION, geo.KEYS, 34736, 34737)
_PLACING = (tiff.ORIENTATION, *_POSITION, *_GEOTIFF, _RPC)
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "xorigin", "yorigin", "zorigin")
_IMAGEJ_TIME_KEYS = ("finterval", "tunit")
_OME_KEYS = ("PhysicalSize", "TimeIncrement")  # how they begin


def _added(place: Ground | None, no_data: float | None) -> list[Tag]:
    tags = geo.as_tags(place) if place else []
    if no_data is not None:
        tags.append((tiff.GDAL_NODATA, TiffTags.ASCII, 0, f"{no_data:.17g}"))
    return tags


def _own(path: Path, codes: set[int]) -> Ground | None:
    """Return the place in a TIFF's world file, unless its tags give one."""
    return None if codes & {geo.TIE_POINTS, geo.TRANSFORMATION} else geo.beside(path)


def through_pillow(
    path: Path, image: Image.Image, no_data: float | None, place: Ground | None = None
) -> None:
    _save(path, image, _added(place, no_data))


def _save(path: Path, image: Image.Image, tags: list[Tag]) -> None:
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    for code, kind, _, value in tags:
        directory.tagtype[code] = kind
        directory[code] = value
    image.save(path, "TIFF", tiffinfo=directory)


def _without_the_extra(
    path: Path,
    values: NDArray[Any],
    like: Path,
    colours: NDArray[Any] | None,
    no_data: float | None,
) -> None:
    with picture.opened(like, ("TIFF",)) as source:
        own = source.tag_v2  # type: ignore[attr-defined]
        codes = {*_PLACING, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT} & {*own}
        tags: list[Tag] = [(code, own.tagtype[code], 0, own[code]) for code in codes]
        lines = str(own.get(_DESCRIPTION)).splitlines()
        if lines and lines[0].startswith("ImageJ="):
            kept = [line for line in lines if line.partition("=")[0] in ("ImageJ", *_IMAGEJ_KEYS)]
            tags.append((_DESCRIPTION, TiffTags.ASCII, 0, "\n".join([*kept, ""])))
        image = picture.image_of(pixels.as_stored(values, own.get(tiff.ORIENTATION)), colours)
    _save(path, image, tags + _added(_own(like, codes), no_data))


def _description(file: Any, values: NDArray[Any]) -> dict[str, Any]:
    """Return the options that carry over OME's or ImageJ's units, in the same form."""
    axes = "YX" if values.ndim == 2 else "TYX" if "T" in file.series[0].axes else "ZYX"
    if file.is_ome:
        facts = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        sizes = {} if facts is None else facts.attrib
        kept = {key: value for key, value in sizes.items() if key.startswith(_OME_KEYS)}
        return {"ome": True, "metadata": {"axes": axes, **kept}}
    if facts := file.imagej_metadata:
        kept = {key: facts[key] for key in _IMAGEJ_KEYS + _IMAGEJ_TIME_KEYS if key in facts}
        text = science("tifffile").imagej_description(values.shape, axes, **kept)
        # tifffile's option `imagej` would refuse values of 32 bits, which ImageJ opens.
        return {
            "ome": False,
            "metadata": None,
            "description": text.replace("µ", "\\u00B5").encode(),
        }
    return {"ome": False, "metadata": {"axes": axes}}


def _resolution(page: Any) -> dict[str, Any]:
    across, down = page.tags.valueof(_X_RESOLUTION), page.tags.valueof(_Y_RESOLUTION)
    if not (across and down and all(np.ravel([across, down]))):
        return {}
    return {"resolution": (across, down), "resolutionunit": page.resolutionunit}


def write(
    path: Path,
    values: NDArray[Any],
    like: Path,
    colours: NDArray[Any] | None,
    no_data: float | None,
) -> None:
    """Save upright values on the stored grid of the TIFF `like`, since GDAL turns no image."""
    if not tiff.has_libraries():
        return _without_the_extra(path, values, like, colours, no_data)
    library = science("tifffile")
    with logged("tifffile"), library.TiffFile(like, _multifile=False) as file:
        page = file.series[0].keyframe
        tags: list[Tag] = [
            # By value, since the stored bytes may be in the other byte order.
            (
                tag.code,
                tag.dtype,
                tag.count,
                tag.value.encode() if isinstance(tag.value, str) else tag.value,
            )
            for tag in page.tags
            if tag.code in _PLACING
        ]
        values = pixels.as_stored(values, page.tags.valueof(tiff.ORIENTATION))
        options = _description(file, values) | _resolution(page)
    tags += _added(_own(like, {tag[0] for tag in tags}), no_data)
    table = None
    if colours is not None and values.dtype in (np.uint8, np.uint16):
        table = np.zeros((3, 256**values.itemsize), np.uint16)
        table[:, : len(colours)] = colours[: table.shape[1]].T.astype(np.uint16) * 257
    library.imwrite(
        path,
        values,
        photometric="minisblack" if table is None else "palette",
        colormap=table,
        extratags=[(*tag, True) for tag in tags],
        **options,
    )
