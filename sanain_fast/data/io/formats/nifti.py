"""NIfTI-1 and NIfTI-2 through nibabel, with their scaling, orientation and voxel size."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from sanain_fast.data.io import anatomy, transparency
from sanain_fast.data.io.libraries import logged, science
from sanain_fast.data.io.raster import Raster, check_size

NAME = "NIfTI"
SUFFIXES = (".nii", ".nii.gz")
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code, for metres and microns
_LARGE = 2**25  # values, beyond which scaled integers become float32 and not float64


def holds(head: bytes) -> bool:
    return head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0"


def _opened(path: Path) -> Any:
    with logged("nibabel.global"):
        return science("nibabel").load(path, mmap=False)


def _in_millimetres(affine: NDArray[Any], header: Any) -> NDArray[np.float64]:
    return np.diag([_MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)] * 3 + [1]) @ affine


def _oriented(values: NDArray[Any], image: Any) -> Raster:
    header = image.header
    if not (header["sform_code"] or header["qform_code"]):
        steps = _in_millimetres(np.diag([*header["pixdim"][1:4].tolist(), 1]), header)
        return replace(anatomy.oriented(values, steps), affine=None, turn=anatomy.AS_STORED)
    rigid = None
    with suppress(ValueError, science("nibabel.spatialimages").HeaderDataError):
        # Beside an sform, the qform is often left invalid.
        if header["qform_code"] and anatomy.spans(qform := header.get_qform()):
            rigid = _in_millimetres(qform, header)
    return anatomy.oriented(values, _in_millimetres(image.affine, header), rigid=rigid)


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
    raster = _oriented(values.reshape(*(*image.shape, 1, 1)[:3], -1), image)
    return alpha(raster) if len(colours) == 4 else raster


def slice_axes(raster: Raster) -> list[int] | None:
    """Return the two axes in the plane of a volume that is one voxel thick."""
    sides = raster.values.shape[:3]
    return [axis for axis in range(3) if axis != sides.index(1)] if 1 in sides else None


def _is_bare_array(raster: Raster) -> bool:
    """Say whether the header gives no more than the size of a voxel."""
    if raster.affine is None:
        return True
    return raster.turn is None and np.array_equal(raster.affine, np.diag(raster.affine.diagonal()))


def as_sample(raster: Raster) -> Raster:
    """Lay a slice as DICOM does, so that it runs to the patient's left, back or feet."""
    if (axes := slice_axes(raster)) is None:
        return raster
    if _is_bare_array(raster):
        return anatomy.as_slice(raster, *axes)
    return anatomy.as_slice(raster, axes[1], axes[0], -1)


def read(path: Path) -> Raster:
    return as_sample(volume(path, transparency.of_measurements))


def read_labels(path: Path) -> Raster:
    return as_sample(volume(path, transparency.of_labels))


def write(path: Path, values: NDArray[Any], like: Path, turn: tuple[float, ...] | None) -> None:
    """Save one value for each voxel of `like`, which was read with this turn, in its geometry."""
    image = _opened(like)
    stored = anatomy.restored(values, turn)
    header = image.header.copy()
    header.set_data_dtype(values.dtype)
    header.set_intent("none")
    header["cal_min"] = header["cal_max"] = 0
    header.extensions.clear()
    type(image)(stored.reshape(image.shape[:3]), None, header).to_filename(path)
