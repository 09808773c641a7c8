"""ITK's MetaImage: one file, or a header beside its values."""

import math
import re
from pathlib import Path
from typing import Any

from sanain_fast.data.io import itk
from sanain_fast.data.io.libraries import science
from sanain_fast.data.io.raster import Map, Raster

NAME = "MetaImage"
SUFFIXES = (".mha", ".mhd")
_DATA_FILE = re.compile(rb"^\s*ElementDataFile *= *(.*)\n?", re.MULTILINE)  # ends the header
_COMPRESSED = re.compile(rb"^CompressedData *= *[Tt1]", re.MULTILINE)
_COMPRESSED_BYTES = re.compile(rb"^CompressedDataSize *= *(\d+)", re.MULTILINE)


def holds(head: bytes) -> bool:
    return bool(re.match(rb"ObjectType *= *Image\b", head))


def _opened(path: Path) -> Any:
    """ITK would print its own lines about a file that is cut short, so that is checked first."""
    if not (last := _DATA_FILE.search(head := itk.head(path))):
        raise ValueError("its header has no ElementDataFile")
    if last[1].strip().upper() == b"LOCAL":
        held = path.stat().st_size - last.end()
    else:
        held = itk.data_file(path, last[1]).stat().st_size
    reader, header = itk.opened(path, "MetaImageIO"), head[: last.end()]
    if _COMPRESSED.search(header):
        needed = max(map(int, _COMPRESSED_BYTES.findall(header)), default=0)
    else:
        value = science("SimpleITK").Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        needed = math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * value
    if held < needed:
        raise ValueError(f"it is cut short: its values take {needed:,} bytes, but it has {held:,}")
    return reader


def read(path: Path) -> Raster:
    return itk.read(path, _opened(path))


def write(path: Path, content: Map) -> None:
    assert content.source
    itk.write(path, content, _opened(content.source))
