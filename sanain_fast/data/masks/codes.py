"""One number for each pixel of a mask, whatever its type and its bands.

A pixel's code is its value or, for a colour that is no grey, `COLOUR` + 0xRRGGBB. The same mask
thus has the same codes as a grey and as an RGB picture.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

COLOUR = 1 << 32
NOT_A_NUMBER = -COLOUR  # the code of NaN, and of the huge floats that stand for it
_WHITE = 255
_FINE_BELOW = 16  # floats under this keep two decimals, and larger ones none
_MOST_LISTED = 8

Codes = NDArray[Any]


def _rounded(values: NDArray[Any]) -> Codes:
    values = values.astype(np.float64)
    known = np.abs(values) < COLOUR
    values[~known] = 0
    whole = values.round()
    if values.max() < _FINE_BELOW:
        whole = np.where(np.abs(values - whole) < 0.01, whole, values.round(2))
    return np.where(known, whole, NOT_A_NUMBER)


def codes_of(values: NDArray[Any]) -> Codes:
    """Return the codes of [..., bands]."""
    if values.dtype.kind == "f":
        values = _rounded(values)
    elif values.dtype.kind == "b":
        values = values.astype(np.uint8)
    grey = (values == values[..., :1]).all(-1)
    if grey.all():
        return values[..., 0]
    if values.shape[-1] != 3 or values.min() < 0 or values.max() > _WHITE or (values % 1).any():
        raise ValueError(f"its {values.shape[-1]} channels are neither one class nor one colour")
    whole = values.astype(np.int64)
    return np.where(grey, whole[..., 0], COLOUR + whole @ [1 << 16, 1 << 8, 1])


def colours_of(codes: Iterable[int]) -> NDArray[np.uint8]:
    """Return the red, green and blue of each code, as [codes, 3]."""
    column = np.array([*codes], np.int64)[:, None]
    return (np.where(column < COLOUR, column, column >> [16, 8, 0]) & _WHITE).astype(np.uint8)


def narrowest(numbers: Iterable[int]) -> NDArray[Any]:
    """Return whole numbers in the smallest of the types that masks are written in."""
    array = np.array([*numbers], np.int64)
    kinds = (np.uint8, np.uint16, np.int32, np.int64)
    return next(array.astype(kind) for kind in kinds if (array.astype(kind) == array).all())


def spelled(code: float) -> str:
    if code == NOT_A_NUMBER:
        return "NaN"
    return f"#{int(code) - COLOUR:06x}" if code >= COLOUR else f"{code + 0:.10g}"


def listed(codes: Iterable[float]) -> str:
    words = [spelled(code) for code in sorted(codes)]
    if len(words) > _MOST_LISTED:
        words = [*words[:3], "...", words[-1]]
    return ", ".join(words)
