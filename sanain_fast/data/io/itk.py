"""NRRD and MetaImage through SimpleITK. A file gives what the NIfTI that ITK makes of it would."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import anatomy
from sanain_fast.data.io.formats import nifti
from sanain_fast.data.io.libraries import science
from sanain_fast.data.io.raster import MILLIMETRES, Map, Raster, check_size

_HEADER_BYTES = 2**20
_TO_RAS = np.diag([-1, -1, 1, 1])  # ITK's axes run to the left, the back and the top
_UNIT = re.compile(rb'^space units: *"([^"]*)"', re.MULTILINE)


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def data_file(header: Path, name: bytes) -> Path:
    """Return the file of values that a header names. It must lie beside that header."""
    text = name.decode(errors="replace").strip().removeprefix("./")
    if Path(text).name != text or not (path := header.with_name(text)).is_file():
        raise ValueError(f"its values are in {text!r}, which is not one file beside it")
    return path


def opened(path: Path, decoder: str) -> Any:
    """Return a reader that knows the header."""
    reader = science("SimpleITK").ImageFileReader()
    reader.SetImageIO(decoder)
    reader.SetFileName(str(path))
    _call(reader.ReadImageInformation)
    if reader.GetDimension() not in (2, 3):
        raise ValueError(f"it has {reader.GetDimension()} axes; save each volume on its own")
    check_size([*reader.GetSize(), reader.GetNumberOfComponents()])
    return reader


def _call(step: Any) -> Any:
    try:
        return step()
    except RuntimeError as error:  # its first lines name places in ITK's source
        raise ValueError(str(error).strip().splitlines()[-1]) from None


def read(path: Path, reader: Any) -> Raster:
    image, axes = _call(reader.Execute), reader.GetDimension()
    sides = (*image.GetSize(), 1)[:3]
    values = science("SimpleITK").GetArrayFromImage(image).reshape(*sides[::-1], -1)
    affine = np.eye(4)
    affine[:axes, :axes] = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
    affine[:axes, 3] = image.GetOrigin()
    if unit := _UNIT.search(head(path)):
        affine[:3] *= MILLIMETRES.get(unit[1].decode(errors="replace"), 1)
    return nifti.as_sample(anatomy.oriented(values.transpose(2, 1, 0, 3), _TO_RAS @ affine))


def write(path: Path, content: Map, like: Any) -> None:
    """Save a map with the geometry that the reader `like` found."""
    library = science("SimpleITK")
    stored: NDArray[Any] = anatomy.restored(content.values, content.raster.turn).T
    image = library.GetImageFromArray(stored.reshape(like.GetSize()[::-1]), isVector=False)
    image.SetSpacing(like.GetSpacing())
    image.SetOrigin(like.GetOrigin())
    image.SetDirection(like.GetDirection())
    library.WriteImage(image, str(path), useCompression=True)
