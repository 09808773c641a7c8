"""Where an image lies on the Earth, by its GeoTIFF tags or by a world file beside it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.TiffTags import DOUBLE

from sanain_fast.data.io import pixels
from sanain_fast.data.io.raster import Ground

PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, KEYS = 33550, 33922, 34264, 34735
_RASTER_TYPE, _GEOGRAPHIC_SYSTEM, _PROJECTED_SYSTEM = 1025, 2048, 3072  # among the keys
_PIXEL_IS_POINT, _USER_DEFINED = 2, 32767
_PLACE_IN_NOTES = re.compile(rb"<(SRS|GeoTransform|GCPList|GeodataXform)\b")
_TO_CENTRES = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])

Tag = tuple[int, int, int, Any]  # its code, type, length and value


def world_files(path: Path) -> Iterator[Path]:
    """Yield the names that an image's world file may have, as in a.tfw, a.tifw and a.wld."""
    if len(suffix := path.suffix.lower()) > 2:
        for ending in (f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld"):
            yield from (path.with_suffix(ending), path.with_suffix(ending.upper()))


def other_sidecars(path: Path) -> list[Path]:
    """Return the files beside an image that add to its place, and that are not read."""
    if not path.suffix:
        return []
    endings = (".prj", ".tab", ".rpb", "_rpc.txt")
    names = [path.stem + form for ending in endings for form in (ending, ending.upper())]
    found = [file for file in map(path.with_name, names) if file.is_file()]
    notes = path.with_name(f"{path.name}.aux.xml")  # which often holds only statistics
    if notes.is_file() and _PLACE_IN_NOTES.search(notes.read_bytes()):
        found.append(notes)
    return found


def _placed(matrix: NDArray[np.float64], system: int | None) -> Ground | None:
    """`matrix` maps a pixel's (column, row, 1) to the place of its centre."""
    if not np.isfinite(matrix).all() or np.linalg.det(matrix[:, :2]) == 0:
        return None
    return Ground(np.vstack([matrix[:, [1, 0, 2]], [0, 0, 1]]), system)


def beside(path: Path) -> Ground | None:
    """Read the world file. As in GDAL, one that does not hold six numbers places nothing."""
    for file in filter(Path.is_file, world_files(path)):
        try:
            numbers = np.array(file.read_text("utf-8-sig").replace(",", ".").split()[:6], float)
            return _placed(numbers.reshape(3, 2).T, None)
        except ValueError:
            continue
    return None


def of_tags(value_of: Callable[[int], Any]) -> Ground | None:
    """Read the tags, if they give one linear map. `value_of` gives None for an absent tag."""
    scale, tie, whole, directory = (
        np.ravel(() if (value := value_of(code)) is None else value)
        for code in (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, KEYS)
    )
    if len(scale) >= 2 and len(tie) >= 6:
        matrix = np.array([[scale[0], 0, tie[3]], [0, -abs(scale[1]), tie[4]]], float)
        matrix[:, 2] -= matrix[:, :2] @ tie[:2]
    elif len(whole) == 16:
        matrix = whole.reshape(4, 4)[:2, [0, 1, 3]].astype(float)
    else:
        return None
    # Each key has four numbers: its code, 0 if its value is in place, its length and its value.
    entries = directory[4 : len(directory) // 4 * 4].reshape(-1, 4).tolist()
    keys = {code: value for code, elsewhere, _, value in entries if not elsewhere}
    if keys.get(_RASTER_TYPE) != _PIXEL_IS_POINT:
        matrix = matrix @ _TO_CENTRES
    system = keys.get(_PROJECTED_SYSTEM) or keys.get(_GEOGRAPHIC_SYSTEM)
    return _placed(matrix, None if system == _USER_DEFINED else system)


def upright(stored: Ground | None, orientation: object, shape: tuple[int, ...]) -> Ground | None:
    """Follow `pixels.upright` of an image that was stored in `shape`."""
    if stored is None:
        return None
    return stored._replace(transform=stored.transform @ pixels.stored_places(orientation, shape))


def as_tags(place: Ground | None) -> list[Tag]:
    """Return the GeoTIFF tags that say what a world file does."""
    if place is None:
        return []
    matrix = place.transform[:2, [1, 0, 2]] @ np.linalg.inv(_TO_CENTRES)
    (east_step, east_skew, east), (north_skew, north_step, north) = matrix.tolist()
    if east_skew == north_skew == 0 and north_step < 0:
        return [
            (PIXEL_SCALE, DOUBLE, 3, (east_step, -north_step, 0)),
            (TIE_POINTS, DOUBLE, 6, (0, 0, 0, east, north, 0)),
        ]
    whole = np.diag([0.0, 0, 0, 1])
    whole[:2, [0, 1, 3]] = matrix
    return [(TRANSFORMATION, DOUBLE, 16, tuple(whole.flat))]
