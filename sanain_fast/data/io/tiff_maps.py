"""Writing a map as a TIFF that has the place and the pixel size of its sample."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import TiffImagePlugin, TiffTags

from sanain_fast.data.io import geo, pixels
from sanain_fast.data.io.formats import picture, tiff
from sanain_fast.data.io.geo import Tag
from sanain_fast.data.io.libraries import logged, science
from sanain_fast.data.io.raster import Map

_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 282, 283, 296
_DESCRIPTION, _POSITION, _RPC = 270, (286, 287), 50844
_GEOTIFF = (geo.PIXEL_SCALE, geo.TIE_POINTS, geo.TRANSFORMATION, geo.KEYS, 34736, 34737)
_PLACING = (tiff.ORIENTATION, *_POSITION, *_GEOTIFF, _RPC)
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "xorigin", "yorigin", "zorigin")
_IMAGEJ_TIME_KEYS = ("finterval", "tunit")
_OME_KEYS = ("PhysicalSize", "TimeIncrement")  # how they begin


def _no_data_tag(content: Map) -> list[Tag]:
    if content.no_data is None:
        return []
    return [(tiff.GDAL_NODATA, TiffTags.ASCII, 0, f"{content.no_data:.17g}")]


def _with_world_file(tags: list[Tag], like: Path) -> list[Tag]:
    """Add the place in the world file of the TIFF `like`, unless its tags give one."""
    placed = any(tag[0] in (geo.TIE_POINTS, geo.TRANSFORMATION) for tag in tags)
    return tags if placed else tags + geo.as_tags(geo.beside(like))


def through_pillow(path: Path, content: Map, tags: list[Tag]) -> None:
    """Save it with these tags, and one for its value of no data."""
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    for code, kind, _, value in tags + _no_data_tag(content):
        directory.tagtype[code] = kind
        directory[code] = value
    picture.image_of(content.values, content.palette).save(path, "TIFF", tiffinfo=directory)


def _without_the_extra(path: Path, content: Map, like: Path) -> None:
    with picture.opened(like, ("TIFF",)) as source:
        own = source.tag_v2  # type: ignore[attr-defined]
        codes = {*_PLACING, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT} & {*own}
        tags: list[Tag] = [(code, own.tagtype[code], 0, own[code]) for code in codes]
        lines = str(own.get(_DESCRIPTION)).splitlines()
        if lines and lines[0].startswith("ImageJ="):
            kept = [line for line in lines if line.partition("=")[0] in ("ImageJ", *_IMAGEJ_KEYS)]
            tags.append((_DESCRIPTION, TiffTags.ASCII, 0, "\n".join([*kept, ""])))
        values = pixels.as_stored(content.values, own.get(tiff.ORIENTATION))
    through_pillow(path, content._replace(values=values), _with_world_file(tags, like))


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


def _copied(tag: Any) -> Tag:
    """Copy it by value, since the stored bytes may be in the other byte order."""
    value = tag.value.encode() if isinstance(tag.value, str) else tag.value
    return tag.code, tag.dtype, tag.count, value


def write(path: Path, content: Map) -> None:
    """Save upright values on the stored grid of their source, since GDAL turns no image."""
    like, colours = content.source, content.palette
    assert like
    if not tiff.has_libraries():
        return _without_the_extra(path, content, like)
    library = science("tifffile")
    with logged("tifffile"), library.TiffFile(like, _multifile=False) as file:
        page = file.series[0].keyframe
        tags = [_copied(tag) for tag in page.tags if tag.code in _PLACING]
        values = pixels.as_stored(content.values, page.tags.valueof(tiff.ORIENTATION))
        options = _description(file, values) | _resolution(page)
    tags = _with_world_file(tags, like) + _no_data_tag(content)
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
