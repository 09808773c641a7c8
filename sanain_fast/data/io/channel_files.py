"""Samples with a file for each channel, named case_0000, case_0001 and so on, as in nnU-Net."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sanain_fast.data.io import formats
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks.alignment import aligned

_NUMBERED = re.compile(r"(.+)_(\d{4})", re.S)


def parted(stem: str) -> tuple[str, int | None]:
    """Return the sample's name and, if the stem ends in one, the channel's number."""
    match = _NUMBERED.fullmatch(stem)
    return (match[1], int(match[2])) if match else (stem, None)


def beside(path: Path, count: int) -> list[Path]:
    """Return the files of the sample that `path` is one channel of, or else `path` alone."""
    stem = formats.stem(path)
    name, channel = parted(stem)
    if channel is None or count == 1:
        return [path]
    if channel >= count:
        raise ValueError(f"{path} is channel {channel + 1}, but the model takes {count}")
    return [path.with_name(f"{name}_{at:04}{path.name[len(stem) :]}") for at in range(count)]


def stacked(paths: Sequence[Path]) -> Raster:
    """Read the files as the bands of one sample."""
    parts: list[Raster] = []
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} is missing: each sample has {len(paths)} channel files")
        part = formats.read(path).arranged()
        parts.append(aligned(parts[0], part, str(path)) if parts else part)
    missing = None
    if any(part.missing is not None for part in parts):
        marks = [np.zeros(p.values.shape, bool) if p.missing is None else p.missing for p in parts]
        missing = np.concatenate(marks, -1)
    values = np.concatenate([part.values for part in parts], -1)
    return replace(parts[0].part(()), values=values, missing=missing)
