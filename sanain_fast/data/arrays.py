"""Arrays from .npz and .npy files. Each header is checked before its array is allocated."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sanain_fast.data.dataset import IN_MEMORY_BYTES

MAX_VALUES = 512**3  # in one stored sample


def _read(file: IO[bytes], size: int, stacked: bool) -> NDArray[Any]:
    """Read the `size` bytes of an .npy. One too large for memory is mapped from a scratch file."""
    first_version = npy.read_magic(file) == (1, 0)
    header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, fortran_order, dtype = header(file)
    if dtype.kind not in "biufUS":
        raise ValueError(f"an array holds {dtype} values, but only numbers and strings are read")
    if math.prod(sample := shape[stacked:]) > MAX_VALUES:
        raise ValueError(
            f"a sample of shape {list(sample)} is over the limit of {MAX_VALUES:,} values"
        )
    needed = math.prod(shape) * dtype.itemsize
    if needed > size - file.tell():
        raise ValueError(f"an array of shape {list(shape)} is cut short")
    if needed <= IN_MEMORY_BYTES:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    if needed > shutil.disk_usage(scratch := tempfile.gettempdir()).free:
        raise ValueError(f"unpacking it needs {needed:,} free bytes in {scratch}; set TMPDIR")
    with tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(file, unpacked)
        unpacked.flush()
        return np.memmap(unpacked, dtype, "r", shape=shape, order="F" if fortran_order else "C")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise ValueError(f"{path}: cannot read the file: {error}") from error


def read_npy(path: Path) -> NDArray[Any]:
    """Return the one sample in an .npy file."""
    with _naming(path), path.open("rb") as file:
        return _read(file, path.stat().st_size, stacked=False)


def npz_keys(path: Path) -> list[str]:
    with _naming(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_npz(path: Path, key: str) -> NDArray[Any]:
    """Return an array whose first axis runs over samples."""
    with _naming(path), zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
        return _read(file, archive.getinfo(file.name).file_size, stacked=True)
