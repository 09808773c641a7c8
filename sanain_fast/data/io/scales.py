"""Where a sample's pixels lie, in the units that its file gives."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import formats
from sanain_fast.data.io.formats import dicom, tiff
from sanain_fast.data.io.raster import MILLIMETRES, Raster


class Scale(NamedTuple):
    """The centre of the pixel at some indices lies at `steps` @ indices + `first`: x, y and z."""

    steps: NDArray[np.float64]
    first: NDArray[np.float64]
    unit: str


def _from_corner(sides: tuple[float, ...], unit: str) -> Scale:
    """As in ImageJ and QuPath, x runs along the last axis, from the first pixel's outer corner."""
    steps = np.diag(sides)[::-1]
    return Scale(steps, steps.sum(1) / 2, unit)


def _stated(source: Path, axes: int) -> Scale | None:
    kind = formats.found_in(source).NAME
    with formats.reading(source, kind):
        if kind == tiff.NAME and (size := tiff.pixel_size(source, axes)):
            return _from_corner(*size)
        if kind == dicom.NAME and axes == 2 and (dots := dicom.dots_per_inch(dicom.header(source))):
            return _from_corner(tuple(MILLIMETRES["inch"] / each for each in dots[::-1]), "mm")
    return None


def scale_of(raster: Raster, source: Path | None) -> Scale:
    """Take an arranged sample, and the file that holds just that, if there is one."""
    axes = len(raster.sides)
    if raster.affine is not None:
        return Scale(raster.affine[:3, :axes], raster.affine[:3, 3], "mm")
    if raster.ground and axes == 2:
        return Scale(raster.ground.transform[:2, :2], raster.ground.transform[:2, 2], "map")
    if source and not source.is_dir() and (stated := _stated(source, axes)):
        return stated
    if raster.spacing and raster.turn:  # a NIfTI file without a place, whose first axis is x
        return Scale(np.diag(raster.spacing), np.zeros(axes), "mm")
    return _from_corner(raster.spacing or (1.0,) * axes, "mm" if raster.spacing else "pixel")
