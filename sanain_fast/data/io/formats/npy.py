"""One sample in an .npy file, which does not say what its axes are."""

from pathlib import Path

from sanain_fast.data.io import arrays
from sanain_fast.data.io.raster import Raster

NAME = "an array"
SUFFIXES = (".npy",)


def holds(head: bytes) -> bool:
    return head.startswith(b"\x93NUMPY")


def read(path: Path) -> Raster:
    return Raster(arrays.whole(path))
