"""A folder of DICOM files that are the slices of one volume."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sanain_fast.data.io import formats
from sanain_fast.data.io.formats import dicom
from sanain_fast.data.io.raster import Raster, check_size
from sanain_fast.data.io.stacking import Place
from sanain_fast.data.io.tree import entries

_KIND = "a DICOM series"


def slices_among(paths: Sequence[Path]) -> list[Path]:
    kinds = ((path, formats.of(path)) for path in paths if not path.is_dir())
    return [path for path, kind in kinds if kind and kind.NAME == dicom.NAME]


def _header(path: Path) -> Any:
    with formats.reading(path, dicom.NAME):
        return dicom.header(path)


def any_stack(paths: Sequence[Path], placed: bool) -> bool:
    """Say whether any two files are slices of one series and, if `placed`, lie one on the other."""
    first: dict[str, Place | None] = {}
    for path in paths:
        with suppress(ValueError, OSError), formats.reading(path, dicom.NAME):  # reported when read
            facts = dicom.header(path)
            series, here = facts.get("SeriesInstanceUID"), dicom.place(facts)
            if dicom.shape(facts)[0] > 1:
                continue
            if series in first and not placed:
                return True
            there = first.get(series)
            if here and there and here.parallel(there) and np.any(here.corner != there.corner):
                return True
            first[series] = here
    return False


def read(folder: Path, rule: dicom.ColourRule = dicom.sample, scouts: bool = False) -> Raster:
    headers = {path: _header(path) for path in slices_among(entries(folder))}
    headers = {path: facts for path, facts in headers.items() if "Rows" in facts}  # no reports
    if not scouts and not all(map(dicom.is_scout, headers.values())):
        headers = {path: facts for path, facts in headers.items() if not dicom.is_scout(facts)}
    with formats.reading(folder, _KIND):
        if len(headers) < 2:
            raise ValueError(f"a volume needs several DICOM images, and it holds {len(headers)}")
        if (count := len({facts.get("SeriesInstanceUID") for facts in headers.values()})) > 1:
            raise ValueError(f"it holds {count} series; give each its own folder")
        shapes = np.array([dicom.shape(facts) for facts in headers.values()])
        if (shapes[:, 1:] != shapes[0, 1:]).any():
            raise ValueError("its slices differ in size")
        check_size([int(shapes[:, 0].sum()), *shapes[0, 1:].tolist()])
        numbers = {path: dicom.number(facts) for path, facts in headers.items()}
        if len(set(numbers.values())) < len(numbers) and not all(
            map(dicom.place, headers.values())
        ):
            raise ValueError("its slices have neither positions nor numbers to order them by")
    found = []
    for path in sorted(numbers, key=numbers.__getitem__):
        with formats.reading(path, dicom.NAME):
            found += dicom.frames(path, headers[path], rule)
    with formats.reading(folder, _KIND):
        return dicom.stacked(found, rule)


def read_labels(folder: Path) -> Raster:
    raster = read(folder, dicom.labels)
    with formats.reading(folder, _KIND):
        return replace(raster, palette=dicom.palette(_header(slices_among(entries(folder))[0])))
