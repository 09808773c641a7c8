"""Joining a mask to its image when one of them does not say where it lies."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import anatomy
from sanain_fast.data.io.raster import Raster

_ITK_ORDER = (0, -1, 1, -1, 2, 1)  # ITK's axes run to the left, the back and the top


def reordered(mask: Raster, order: NDArray[Any]) -> Raster:
    """Reverse and swap the axes of an image or a volume, by an order as in `anatomy`."""

    def apply(array: NDArray[Any]) -> NDArray[Any]:
        flipped = np.flip(array, np.flatnonzero(order[:, 1] < 0).tolist())
        return np.moveaxis(flipped, range(len(order)), order[:, 0].tolist())

    missing = None if mask.missing is None else apply(mask.missing)
    return replace(mask, values=apply(mask.values), missing=missing)


def _order(raster: Raster) -> NDArray[Any]:
    """Return what reading did to its stored axes. That of a slice's depth is left out."""
    order = anatomy.order_of(raster.turn)
    return order[order[:, 0] < len(raster.sides)]


def _stored_sides(raster: Raster) -> tuple[int, ...]:
    return tuple(raster.sides[axis] for axis in _order(raster)[:, 0])


def _transposed(mask: Raster) -> Raster:
    return reordered(mask, np.array([[axis, 1] for axis in range(len(mask.sides))][::-1]))


def _is_nifti(raster: Raster) -> bool:
    if raster.axes == 2:
        return raster.turn is not None
    return raster.turn is not None or raster.affine is not None


def _is_itks_picture(scan: Raster) -> bool:
    """Say whether the header is the one that ITK gives a picture or a stack of them."""
    if scan.axes == 2:  # a slice is read with its columns and rows as ITK has them
        return _order(scan).tolist() == [[1, 1], [0, 1]]
    return scan.turn == _ITK_ORDER and np.allclose(anatomy.origin(scan), 0)


def _unknown(mask_name: str) -> ValueError:
    return ValueError(
        f"the header of {mask_name}, or its own, has no place in the patient, so it is unknown "
        "which way round they fit; save the mask as NIfTI with the image's geometry"
    )


def joined(image: Raster, mask: Raster, mask_name: str) -> Raster:
    """Return the mask with the image's axes. Sides that fit in no way are left to the caller.

    NIfTI files are joined voxel for voxel. Beside a picture, NumPy stores a NIfTI's axes in the
    picture's order, and ITK in reverse. The sides tell which it was, or else the header must.
    """
    if sorted(image.sides) != sorted(mask.sides):
        return mask
    if image.slices or mask.slices:  # the files of a series have no stored order
        raise _unknown(mask_name)
    both_oriented = image.axes == 3 and image.affine is not None and mask.affine is not None
    if both_oriented and image.turn != mask.turn:
        raise _unknown(mask_name)

    stored = reordered(mask, anatomy.undoing(_order(mask)))
    if _is_nifti(image) != _is_nifti(mask):
        scan = image if _is_nifti(image) else mask
        sides = _stored_sides(image)
        fits, fits_reversed = stored.sides == sides, stored.sides == sides[::-1]
        unturned = (_order(scan) == [[axis, 1] for axis in range(len(sides))]).all()
        if fits_reversed and (
            _is_itks_picture(scan) or (unturned and not fits and image.axes == 2)
        ):
            stored = _transposed(stored)
        elif not (fits and (unturned or not fits_reversed)):
            raise _unknown(mask_name)
    return reordered(stored, _order(image))
