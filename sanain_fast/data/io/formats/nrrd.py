"""NRRD, as 3D Slicer saves it: one file, or a header beside its values."""

import re
from pathlib import Path
from typing import Any

from sanain_fast.data.io import itk
from sanain_fast.data.io.raster import Map, Raster

NAME = "NRRD"
SUFFIXES = (".nrrd", ".seg.nrrd", ".nhdr")
_DATA_FILE = re.compile(rb"^data ?file: *(.*)$", re.MULTILINE | re.IGNORECASE)
_END_OF_HEADER = re.compile(rb"\n\r?\n")


def holds(head: bytes) -> bool:
    return head.startswith(b"NRRD000")


def _opened(path: Path) -> Any:
    header, *_ = _END_OF_HEADER.split(itk.head(path), maxsplit=1)
    for name in _DATA_FILE.findall(header):
        itk.data_file(path, name)
    return itk.opened(path, "NrrdImageIO")


def read(path: Path) -> Raster:
    return itk.read(path, _opened(path))


def write(path: Path, content: Map) -> None:
    assert content.source
    itk.write(path, content, _opened(content.source))
