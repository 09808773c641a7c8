"""The tables that a finished run leaves for its user, who may well edit them where they lie.

So only a file that is still as the run wrote it is ever removed or replaced.
"""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.runs import outputs, storage

SPLITS = "splits.csv"
PREDICTIONS = "test-predictions.csv"
MASKS = "test-masks.npz"
LABEL_NEXT = "label-next.csv"
_STEMS = tuple(Path(name).stem for name in (SPLITS, PREDICTIONS, MASKS, LABEL_NEXT))

# What a spreadsheet would run, or turn into a number, a date or a truth value that reads otherwise.
_NOT_TEXT = re.compile(
    r"[\t\r\n]|\s*[=+\-@]|(?!(0|[1-9]\d{0,10})\Z)\.?\d[\d\s.,:/%e+\-]*\Z|(true|false)\Z"
    r"|(jan|feb|mar|march|apr|may|jun|jul|aug|sept?|oct|nov|dec)[ \-]?\d+\Z",
    re.IGNORECASE,
)


def as_text(name: str) -> str:
    return "'" + name if _NOT_TEXT.match(name) else name


def remove(folder: Path, keep: Sequence[Path] = ()) -> None:
    """Remove the tables that are as a run wrote them, but for those to `keep`."""
    for path in outputs.unchanged(folder):
        if path.name.startswith(_STEMS) and path.resolve() not in keep:
            path.unlink()
            outputs.note(path, None)


@contextmanager
def _writing(wanted: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a file to fill, and its path to be: the `wanted` one, or else NAME-2 and so on."""
    others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in count(2))
    path = next(each for each in others if not each.exists()) if wanted.exists() else wanted
    with storage.replacing(path) as partial:
        yield partial, path
        outputs.note(path, outputs.digest(partial))


def write(wanted: Path, rows: Iterable[Sequence[str]]) -> Path:
    with (
        _writing(wanted) as (partial, path),
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def write_arrays(wanted: Path, arrays: Iterable[tuple[str, NDArray[Any]]]) -> Path:
    """Write an .npz, with one array in memory at a time."""
    with (
        _writing(wanted) as (partial, path),
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
    return path
