"""Conventions that several file formats share: orientation and polarity."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The TIFF and EXIF orientations whose axes are swapped, then whose columns and rows are reversed.
SWAPPED, _MIRRORED, _UPSIDE_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def upright(values: NDArray[Any], orientation: object) -> NDArray[Any]:
    """Apply a TIFF or EXIF orientation to [..., height, width, bands]. An invalid one is none."""
    if orientation in SWAPPED:
        values = values.swapaxes(-3, -2)
    if orientation in _MIRRORED:
        values = np.flip(values, -2)
    return np.flip(values, -3) if orientation in _UPSIDE_DOWN else values


def as_stored(values: NDArray[Any], orientation: object) -> NDArray[Any]:
    """Undo `upright` for [..., height, width]."""
    undoing = 8 if orientation == 6 else 6 if orientation == 8 else orientation
    return upright(values[..., None], undoing)[..., 0]


def stored_places(orientation: object, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the map from an upright (row, column, 1) to that of an image stored in `shape`."""
    height, width = shape[::-1] if orientation in SWAPPED else shape
    places = np.eye(3)
    if orientation in _UPSIDE_DOWN:
        places[0] = -1, 0, height - 1
    if orientation in _MIRRORED:
        places[1] = 0, -1, width - 1
    return places[[1, 0, 2]] if orientation in SWAPPED else places


def inverted(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """Reverse the order of the values that `bits` can hold, or of floats in [0, 1]."""
    if values.dtype.kind == "f":
        return 1 - values
    return values.dtype.type(2**bits - 1) - values if values.dtype.kind == "u" else ~values
