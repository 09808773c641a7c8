"""NIfTI-1 and NIfTI-2 through nibabel, with their scaling, orientation and voxel size."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from sanain_fast.data import anatomy, transparency
from sanain_fast.data.libraries import logged, science
from sanain_fast.data.raster import Raster, check_size

NAME = "NIfTI"
SUFFIXES = (".nii", ".nii.gz")
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code, for metres and microns
_LARGE = 2**25  # values, beyond which scaled integers become float32 and not float64


def holds(head: bytes) -> bool:
    return head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0"


def _opened(path: Path) -> Any:
    with logged("nibabel.global"):
        return science("nibabel").load(path, mmap=False)


def _affine(image: Any) -> NDArray[np.float64]:
    header = image.header
    placed = header["sform_code"] or header["qform_code"]
    affine = image.affine.copy() if placed else np.diag([*header["pixdim"][1:4].tolist(), 1])
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    return affine


def _values(stored: Any) -> NDArray[Any]:
    if math.prod(stored.shape) <= _LARGE or (stored.slope, stored.inter) == (1, 0):
        return np.asanyarray(stored)
    values = stored.get_unscaled().astype(np.float32, copy=False)
    values *= stored.slope
    values += stored.inter
    return values


def volume(path: Path, alpha: Callable[[Raster], Raster]) -> Raster:
    """Return three axes, however thin. `alpha` is applied to voxels of the type RGBA."""
    image = _opened(path)
    if not isinstance(image, science("nibabel").Nifti1Image):
        raise ValueError(f"it holds a {type(image).__name__}, which is no grid of voxels")
    check_size(image.shape)
    if sum(side > 1 for side in image.shape[3:]) > 1:
        raise ValueError(f"its shape {list(image.shape)} has several axes beyond those of space")
    values = _values(image.dataobj)
    colours = values.dtype.names or ()
    if colours:
        values = structured_to_unstructured(values)
    raster = anatomy.oriented(values.reshape(*(*image.shape, 1, 1)[:3], -1), _affine(image))
    return alpha(raster) if len(colours) == 4 else raster


def squeezed(raster: Raster) -> Raster:
    sides = raster.values.shape[:3]
    return Raster(raster.values.squeeze(sides.index(1)), 2) if 1 in sides else raster


def read(path: Path) -> Raster:
    return squeezed(volume(path, transparency.of_measurements))


def read_labels(path: Path) -> Raster:
    return squeezed(volume(path, transparency.of_labels))


def write(path: Path, values: NDArray[Any], like: Path) -> None:
    """Save one value for each voxel that `read` gives of `like`, in its order and geometry."""
    image = _opened(like)
    stored = anatomy.restored(values, _affine(image), (*image.shape, 1, 1)[:3])
    header = image.header.copy()
    header.set_data_dtype(values.dtype)
    header.set_intent("none")
    header["cal_min"] = header["cal_max"] = 0
    header.extensions.clear()
    type(image)(stored.reshape(image.shape[:3]), None, header).to_filename(path)
