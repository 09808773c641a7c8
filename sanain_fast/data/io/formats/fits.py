"""FITS through astropy, which applies BSCALE and BZERO, and makes BLANK pixels NaN."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sanain_fast.data.io import fits_extensions, formats
from sanain_fast.data.io.libraries import science
from sanain_fast.data.io.raster import Raster, check_size

NAME = "FITS"
SUFFIXES = (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz", ".fz")


def holds(head: bytes) -> bool:
    return head.startswith(b"SIMPLE  =")


@contextmanager
def opened(path: Path, ignore_blank: bool = False) -> Iterator[Any]:
    """Yield the file's units, or the one that the path names, as in a.fits[SCI,2]."""
    fits, (name, part) = science("astropy.io.fits"), formats.parted(path)
    with name.open("rb") as file, fits.open(file, memmap=False, ignore_blank=ignore_blank) as units:
        yield units if part is None else [fits_extensions.named(units, part)]


def images(units: Any) -> list[Any]:
    """Return the units that hold pixels. Only their headers are read."""
    found: list[Any] = []
    for unit in units:
        if unit.is_image and unit.shape and all(unit.shape):
            if not found:  # before the search for the next header reads through its data
                check_size(unit.shape)
            found.append(unit)
    if not found:
        raise ValueError("it holds no image, only tables or headers")
    return found


def stacked(bands: list[Any]) -> Raster:
    """Decode units of one shape as the bands of one sample."""
    stored, several = bands[0].shape, len(bands) > 1
    check_size([len(bands), *stored] if several else stored)
    # Radio astronomy keeps axes of length 1 for frequency and polarisation.
    shape = [side for side in stored[:-2] if side > 1] + [*stored[-2:]]
    if not 2 <= len(shape) <= (3 if several else 4):
        raise ValueError(f"its data of shape {shape} is neither an image nor a volume")
    try:
        planes = [unit.data.reshape(shape) for unit in bands]
    except (TypeError, ValueError, EOFError) as error:
        raise ValueError(f"its data is cut short or damaged: {error}") from error
    if several or len(shape) == 2:
        return Raster(np.stack(planes, -1), len(shape))
    return Raster(planes[0])


def read(path: Path) -> Raster:
    with opened(path) as units:
        bands, others = fits_extensions.sorted_out(images(units))
        unread = tuple(f"{path}[{fits_extensions.name_of(unit, units)}]" for unit in others)
        return replace(stacked(bands), unread=unread)


def read_labels(path: Path) -> Raster:
    """Keep whole numbers whole: BLANK pixels are marked as missing, and not made NaN."""
    with opened(path, ignore_blank=True) as units:
        bands, _ = fits_extensions.sorted_out(images(units))
        blanks = np.array([_blank(unit.header) for unit in bands])  # decoding rewrites the header
        raster = stacked(bands)
    missing = raster.values == blanks
    return replace(raster, missing=missing if missing.any() else None)


def _blank(header: Any) -> float:
    """Return the scaled value that marks no data, or NaN, which equals nothing."""
    if header["BITPIX"] < 0 or not isinstance(header.get("BLANK"), int):
        return np.nan
    return header["BLANK"] * header.get("BSCALE", 1) + header.get("BZERO", 0)
