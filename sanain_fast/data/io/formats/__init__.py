"""The one reader of samples' files. Each module here is a `Format`, and is found by being here."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Protocol, cast

from sanain_fast.data.io.libraries import without_warnings
from sanain_fast.data.io.raster import Raster

_HEAD_BYTES = 512
_EXTENSION = re.compile(r"(.+\.(?:fits?|fts|fz)(?:\.gz)?)\[([^][]+)\]", re.IGNORECASE)


class Format(Protocol):
    """A format whose `read` may change the stored values also has a `read_labels` that does not."""

    NAME: str  # completes "cannot read it as"
    SUFFIXES: tuple[str, ...]  # in lower case

    def holds(self, head: bytes) -> bool:
        """Say whether a file's first bytes have this format's signature."""

    def read(self, path: Path) -> Raster:
        """Check the header's size, then decode. An exception's text is given as the cause."""


@cache
def _formats() -> list[Format]:
    modules = iter_modules(__path__, f"{__name__}.")
    return [cast(Format, import_module(module.name)) for module in modules]


def parted(path: Path) -> tuple[Path, str | None]:
    """Return the file of a path such as a.fits[SCI,2], and the FITS extension that it names."""
    if found := _EXTENSION.fullmatch(path.name):
        return path.with_name(found[1]), found[2]
    return path, None


def by_name(path: Path) -> Format | None:
    name = parted(path)[0].name.lower()
    return next((each for each in _formats() if name.endswith(each.SUFFIXES)), None)


def stem(path: Path) -> str:
    """Return a file's name without its format's suffix, which may be double, as .nii.gz is."""
    file, part = parted(path)
    if part is not None:
        return "_".join([stem(file), *re.findall(r"\w+", part)])
    name, found = path.name, by_name(path)
    endings = [len(end) for end in found.SUFFIXES if name.lower().endswith(end)] if found else []
    return name[: len(name) - max(endings, default=0)]


def _by_content(path: Path) -> Format | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    # The name's own comes first, since a DICOM file may begin as a TIFF does.
    return next((each for each in (by_name(path), *_formats()) if each and each.holds(head)), None)


def of(path: Path) -> Format | None:
    """Return the format of a file in a folder, if it is a sample.

    One without a true suffix, such as a scanner's IM0001 or 1.2.840.7, is known by its content.
    """
    if not (found := by_name(path)) and not path.suffix[1:2].isalpha() and path.is_file():
        return _by_content(path)
    return found


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Make any fault within the block one line that names the file."""
    try:
        with without_warnings():
            yield
    except Exception as error:  # decoders raise many kinds
        if getattr(error, "filename", None) or str(error).startswith(f"{path}: cannot read"):
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{path}: cannot read it as {kind}: {cause}") from error


def found_in(path: Path) -> Format:
    """Return the format that a file is read as. Content outranks the suffix."""
    path = parted(path)[0]
    if path.stat().st_size == 0:
        raise ValueError(f"{path}: the file is empty")
    if (found := _by_content(path) or by_name(path)) is None:
        kinds = ", ".join(each.NAME for each in _formats())
        raise ValueError(f"{path}: it is none of the kinds that are read: {kinds}")
    return found


def read(source: str | os.PathLike[str]) -> Raster:
    """Return the sample in a file, or in a folder of DICOM slices."""
    path = Path(source)
    if path.is_dir():
        return import_module("sanain_fast.data.io.series").read(path)
    found = found_in(path)
    with reading(path, found.NAME):
        return found.read(path)


def read_labels(source: str | os.PathLike[str]) -> Raster:
    """Return a mask's stored values. A colour table is given beside them, and never applied."""
    path = Path(source)
    if path.is_dir():
        return import_module("sanain_fast.data.io.series").read_labels(path)
    found = found_in(path)
    with reading(path, found.NAME):
        return getattr(found, "read_labels", found.read)(path)
