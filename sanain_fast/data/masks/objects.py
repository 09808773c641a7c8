"""The objects of a mask, and the classes from which a network learns to tell them apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NAMES = ("background", "inside", "border", "small")
BACKGROUND, INSIDE, BORDER, SMALL = range(len(NAMES))
_BORDER = {2: 2, 3: 1.5}  # its width on each side, in the model's pixels, by the number of axes
_SMALL = 0.2  # of the size of a mask's usual object
_BROKEN = 1.25  # pieces to a value, at most, where each value is one object

Numbers = NDArray[np.integer[Any]]  # each pixel's object, from 1, or 0 for none


def numbered(values: NDArray[Any]) -> Numbers:
    """Number the objects of a mask whose background is 0.

    If most values are one piece, each value is an object. Else each piece of one value is.
    """
    from skimage.measure import label  # slow to load, and most commands need none

    inside, numbers = values != 0, np.zeros(values.shape, np.int32)
    distinct, places = np.unique(values[inside], return_inverse=True)
    numbers[inside] = places + 1
    pieces, count = label(numbers, return_num=True)
    return numbers if count <= _BROKEN * len(distinct) else pieces.astype(np.int32)


def _near_another(numbers: Numbers, zooms: Sequence[float]) -> NDArray[np.bool_]:
    from scipy import ndimage

    reach = np.maximum(_BORDER[numbers.ndim] / np.array(zooms), 1)
    steps = np.ix_(*(np.arange(-int(most), int(most) + 1) / most for most in reach))
    ball = sum(step**2 for step in steps) <= 1
    above_all = np.where(numbers > 0, numbers, numbers.max() + 1)
    highest = ndimage.maximum_filter(numbers, footprint=ball)
    return (numbers > 0) & (highest != ndimage.minimum_filter(above_all, footprint=ball))


def classes(numbers: Numbers, zooms: Sequence[float]) -> NDArray[np.uint8]:
    """Return each pixel's class. `zooms` has the model's pixels to one of these, along each axis.

    A border is the part of an object that lies close to another. Small objects have a class of
    their own, since they count as much as large ones but would hardly weigh in the loss.
    """
    found, sizes = np.zeros(numbers.shape, np.uint8), np.bincount(numbers.ravel())[1:]
    if sizes.any():
        usual = (sizes**2).sum() / sizes.sum()
        kinds = np.where(sizes < _SMALL * usual, SMALL, INSIDE)
        found = np.array([BACKGROUND, *kinds], np.uint8)[numbers]
        found[_near_another(numbers, zooms)] = BORDER
    return found
