"""Arrays from .npz and .npy files. Each header is checked before its array is allocated."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sanain_fast.data import scratch
from sanain_fast.data.io.formats import reading
from sanain_fast.data.io.raster import check_size

IN_MEMORY_BYTES = 2**25  # a larger stack of samples waits on disk
Stack = NDArray[Any] | scratch.Scratch


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)


def _read(file: IO[bytes], size: int, stacked: bool) -> Any:
    """Read the `size` bytes of an .npy, whose first axis may run over samples."""
    shape, fortran_order, dtype = _header(file)
    if dtype.kind not in "biufUS":
        raise ValueError(f"an array holds {dtype} values, but only numbers and strings are read")
    check_size(shape[stacked:])
    needed = math.prod(shape) * dtype.itemsize
    if needed > size - file.tell():
        raise ValueError(f"an array of shape {list(shape)} is cut short")
    if needed <= IN_MEMORY_BYTES or not stacked or len(shape) < 3:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    if needed > scratch.free_bytes():
        raise ValueError(
            f"unpacking it needs {needed:,} free bytes in {tempfile.gettempdir()}; set TMPDIR"
        )
    unpacked = scratch.Scratch(dtype, shape, "F" if fortran_order else "C")
    shutil.copyfileobj(file, unpacked.file)
    unpacked.file.flush()
    return unpacked


@contextmanager
def _opened(path: Path, key: str | None) -> Iterator[tuple[IO[bytes], int]]:
    """Yield an .npy file, or the one of this key in an .npz, and its size."""
    with reading(path, "an array" if key is None else "an .npz"):
        if key is None:
            with path.open("rb") as file:
                yield file, path.stat().st_size
        else:
            with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
                yield member, archive.getinfo(member.name).file_size


def keys(path: Path) -> list[str]:
    with reading(path, "an .npz"), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def shape(path: Path, key: str | None = None) -> tuple[int, ...]:
    with _opened(path, key) as (file, _):
        return _header(file)[0]


def whole(path: Path, key: str | None = None) -> NDArray[Any]:
    with _opened(path, key) as (file, size):
        return _read(file, size, stacked=False)


def stack(path: Path, key: str | None = None) -> Stack:
    """Return an array whose first axis runs over samples."""
    with _opened(path, key) as (file, size):
        return _read(file, size, stacked=True)
