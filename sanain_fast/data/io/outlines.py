"""Labels that were drawn as shapes: ImageJ's ROIs, GeoJSON and LabelMe's JSON.

A place is (x, y) in pixels from the image's upper left corner. A shape covers the pixels whose
centres lie in it.
"""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from shapely import Geometry, affinity
from shapely.geometry import shape

from sanain_fast.data.io import formats
from sanain_fast.data.io.libraries import logged, science
from sanain_fast.data.io.raster import Raster, Window, dimensions

_IMAGEJ = (".roi", ".zip")
SUFFIXES = (*_IMAGEJ, ".geojson", ".json")
_IMAGEJ_AREAS = ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED")
_MOST_BYTES = 2**28
_QUARTER = 32  # sides in a quarter of a circle


class Outline(NamedTuple):
    name: str | None  # of its class
    area: Geometry


class Drawing(NamedTuple):
    """One file's outlines.

    Attributes:
        sides: the height and width of the image, if the file gives them.
        in_pixels: whether its places are known to be pixels. Else they may be on the image's map.
    """

    outlines: list[Outline]
    sides: tuple[int, int] | None = None
    in_pixels: bool = True


def is_drawing(mask: object) -> bool:
    return isinstance(mask, Path) and mask.suffix.lower() in SUFFIXES


def around(inside: NDArray[np.bool_], left: float = 0, top: float = 0) -> Geometry:
    """Return the shape that has exactly these pixels, the first of which is at `left`, `top`."""
    rows, ends = np.nonzero(np.diff(inside, prepend=False, append=False))
    runs = shapely.box(left + ends[::2], top + rows[::2], left + ends[1::2], top + rows[::2] + 1)
    return shapely.simplify(shapely.union_all(runs), 0)


def _mended(area: Geometry) -> Geometry:
    """A line that was drawn by hand often crosses itself."""
    return shapely.make_valid(area, method="structure", keep_collapsed=False)


def _no_area(kind: str) -> ValueError:
    return ValueError(f"it has a {kind.lower()}, which encloses no area; delete that, or redraw it")


def _of_roi(roi: Any) -> Outline:
    if roi.roitype.name not in _IMAGEJ_AREAS or roi.subtype.name in ("TEXT", "IMAGE"):
        raise _no_area(roi.roitype.name if roi.subtype.name == "UNDEFINED" else roi.subtype.name)
    if roi.roitype.name == "OVAL":
        middle = shapely.Point((roi.left + roi.right) / 2, (roi.top + roi.bottom) / 2)
        area = affinity.scale(
            middle.buffer(0.5, _QUARTER), roi.right - roi.left, roi.bottom - roi.top
        )
    else:  # a ring within another is a hole
        rings = (_mended(shapely.Polygon(ring)) for ring in roi.coordinates(multi=True))
        area = reduce(shapely.symmetric_difference, rings)
    return Outline(f"group {roi.group}" if roi.group else None, area)


def _imagej(path: Path) -> Drawing:
    with logged("roifile"):
        found = science("roifile").roiread(path)
    return Drawing([*map(_of_roi, found if isinstance(found, list) else [found])])


def _of_labelme(entry: Mapping[str, Any]) -> Geometry:
    kind, points = entry.get("shape_type") or "polygon", np.array(entry["points"], float)
    if kind in ("polygon", "oriented_rectangle"):
        return _mended(shapely.Polygon(points))
    if kind == "rectangle":
        return shapely.box(*points.min(0), *points.max(0))
    if kind == "circle":
        return shapely.Point(points[0]).buffer(np.hypot(*points[1] - points[0]), _QUARTER)
    if kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(entry["mask"])), formats=["PNG"]) as picture:
            return around(np.array(picture.convert("L")) > 0, *points[0].astype(int))
    raise _no_area(kind)


def _labelme(content: Mapping[str, Any]) -> Drawing:
    """Shapes with the same label and group are parts of one."""
    parts: dict[tuple[str, object], list[Geometry]] = {}
    for entry in content["shapes"]:
        group = object() if entry.get("group_id") is None else entry["group_id"]
        parts.setdefault((str(entry["label"]), group), []).append(_of_labelme(entry))
    sides = content.get("imageHeight"), content.get("imageWidth")
    found = [Outline(name, shapely.union_all(areas)) for (name, _), areas in parts.items()]
    return Drawing(found, (sides[0], sides[1]) if sides[0] and sides[1] else None)


def _class_of(properties: Mapping[str, Any]) -> str | None:
    """QuPath has a `classification`. A `name` is that of one object, and so no class."""
    keys = {key.lower(): value for key, value in properties.items()}
    name = next((keys[key] for key in ("classification", "class", "label") if key in keys), None)
    if isinstance(name, dict):
        name = name.get("name") or ": ".join(name["names"])
    return None if name is None else str(name)


def _geojson(content: Any) -> Drawing:
    features = content if isinstance(content, list) else content.get("features", [content])
    found, from_qupath = [], False
    for feature in features:
        if "geometry" not in feature and "coordinates" not in feature:
            raise ValueError("it is neither GeoJSON nor a file of LabelMe's")
        area, properties = shape(feature.get("geometry", feature)), feature.get("properties") or {}
        if shapely.get_dimensions(area) < 2:
            raise _no_area(area.geom_type)
        found.append(Outline(_class_of(properties), _mended(area)))
        from_qupath |= not {"objectType", "object_type", "isLocked"}.isdisjoint(properties)
    return Drawing(found, in_pixels=from_qupath)


def read(path: Path) -> Drawing:
    with formats.reading(path, "outlines"):
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over the limit of {_MOST_BYTES >> 20} MiB")
        if path.suffix.lower() in _IMAGEJ:
            return _imagej(path)
        content = json.loads(path.read_bytes())
        try:
            return _labelme(content) if "shapes" in content else _geojson(content)
        except KeyError as error:
            raise ValueError(f"a shape lacks its {error}") from None


def laid_on(drawing: Drawing, image: Raster) -> Sequence[Outline]:
    """Return the outlines in an image's pixels, or refuse those that were drawn on another."""
    if len(image.sides) != 2:
        raise ValueError("outlines label only images; save those of a volume as a mask")
    if drawing.sides not in (None, image.sides):
        own = dimensions(drawing.sides or ())
        raise ValueError(f"it was drawn on an image of {own}, not {dimensions(image.sides)}")
    outlines = [each for each in drawing.outlines if not each.area.is_empty]
    on_map = image.ground is not None and not drawing.in_pixels
    if image.ground and on_map:
        (down, across, _) = np.linalg.inv(image.ground.transform)
        matrix = [*across[:2], *down[:2], across[2] + 0.5, down[2] + 0.5]
        outlines = [
            Outline(name, affinity.affine_transform(area, matrix)) for name, area in outlines
        ]
    on_image = shapely.box(0, 0, *image.sides[::-1]).intersects([area for _, area in outlines])
    if outlines and not (on_image.any() if on_map else on_image.all()):
        raise ValueError(
            f"{(~on_image).sum():,} of its {len(outlines):,} outlines lie outside the image; their "
            f"coordinates must be those of its {'map' if on_map else 'pixels'}"
        )
    return outlines


def covered(area: Geometry, sides: Sequence[int]) -> Iterator[tuple[Window, NDArray[np.bool_]]]:
    """Yield a window around each part of a shape, and the pixels in it that the part covers."""
    for part in shapely.get_parts(area):
        left, top, right, bottom = np.clip(part.bounds, 0, [*sides[::-1]] * 2)
        window = slice(int(top), int(np.ceil(bottom))), slice(int(left), int(np.ceil(right)))
        rows, columns = np.ogrid[window]
        shapely.prepare(part)
        # The small shift gives a centre on an edge to one of the two shapes that share that edge.
        yield window, shapely.contains_xy(part, columns + 0.500001, rows + 0.5000001)
