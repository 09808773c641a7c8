"""What the label cells of a table say: a class, any labels, numbers or a mask's path."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import formats
from sanain_fast.data.sources import amounts

LARGEST = 1e15  # of a number to learn, whose square must fit float32
_MOST_CLASSES = 20  # different numbers that are plainly names, as magnifications or grades are
IF_AMOUNTS = "if the labels are amounts, give --task regress"
_TRUTH = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}
_MOST_UNITS = 3  # more are the words of names, as in 1 oak and 2 pine
_CLASS_ROWS = 3  # that a class needs, to be in every split

Rows = Sequence[Sequence[str]]  # the label cells of each sample


def _parts(cell: str, separators: str = ";|") -> set[str]:
    return {part.strip() for part in re.split(f"[{separators}]", cell)} - {""}


def are_truths(cells: Iterable[str]) -> bool:
    """Say whether each cell is empty, or a yes or a no in some form."""
    return {cell.lower() for cell in cells} - {""} <= _TRUTH.keys()


def kind_of_whole_numbers(labels: Iterable[float]) -> str:
    """Say whether whole numbers, one a sample, name classes or are amounts such as ages."""
    counts = Counter(labels)
    if len(counts) <= _MOST_CLASSES:
        return "class"
    if np.median(list(counts.values())) < _CLASS_ROWS:
        return "numbers"
    if min(counts) in (0, 1) and max(counts) - min(counts) + 1 == len(counts):
        return "class"
    raise ValueError(
        f"the labels are {len(counts):,} whole numbers from {min(counts):g} to {max(counts):g}, "
        "which may be amounts or the names of classes; give --task regress or --task classify"
    )


def kind_of(rows: Rows, folder: Path) -> str:
    """Name the targets. A few different numbers are the names of classes, as grades are."""
    cells = {cell for row in rows for cell in row}
    if len(rows[0]) > 1:
        return "labels" if are_truths(cells) else "numbers"
    paths = [folder / cell.replace("\\", "/") for cell in cells]
    if all(map(formats.by_name, paths)) and any(path.is_file() for path in paths):
        return "mask"
    numbers = {cell for cell in cells if math.isfinite(amounts.number(cell))}
    many = len(numbers) > min(_MOST_CLASSES, len(rows) / 2) and len(numbers) >= 0.9 * len(cells)
    if many and len(amounts.units(numbers)) <= _MOST_UNITS:
        if not all(map(amounts.is_plain, numbers)):
            return "numbers"
        if len(numbers) > _MOST_CLASSES:
            return kind_of_whole_numbers(amounts.number(c) for (c,) in rows if c in numbers)
    shared = Counter(part for cell in cells for part in _parts(cell))
    # Where every cell has as many parts, they more likely spell one name, as in genus;species.
    lengths = {len(_parts(cell)) for cell in cells}
    return "labels" if len(lengths) > 1 and max(shared.values()) > 1 else "class"


def numbered_classes(names: Sequence[str]) -> list[str]:
    """Say so if many numbers were taken for classes, since counts can look the same."""
    if len(names) <= _MOST_CLASSES or any(math.isnan(amounts.number(name)) for name in names):
        return []
    return [f"each of {len(names):,} numbers is taken as a class; {IF_AMOUNTS}"]


def commas_separate(rows: Rows) -> bool:
    """Say whether commas stand between labels. Beside ; or | they belong to a label's name."""
    cells = {cell for row in rows for cell in row}
    if not any(";" in cell or "|" in cell for cell in cells):
        return True
    names = {part for cell in cells for part in _parts(cell)}
    for name in sorted(names):
        if "," in name and _parts(name, ",") <= names:
            raise ValueError(
                f"{name!r} may be one label or several, since each part is a label too; "
                "put ; between labels, or take the comma out of the name"
            )
    return False


def check(kind: str, row: Sequence[str], columns: Sequence[str]) -> None:
    for cell, column in zip(row, columns, strict=True):
        if not cell and (kind != "labels" or len(row) > 1):
            raise ValueError(
                f"the {column if len(row) > 1 else 'label'} is empty; fill it in, or remove the row"
            )
        if kind == "numbers" and not abs(amounts.number(cell)) <= LARGEST:
            raise ValueError(f"the {column} {cell[:60]!r} is not a number within ±{LARGEST:g}")
        if kind == "labels" and len(row) > 1 and cell.lower() not in _TRUTH:
            raise ValueError(f"the {column} {cell[:60]!r} is neither 0 nor 1")


def matrix(
    kind: str, rows: Rows, columns: Sequence[str], commas: bool
) -> tuple[tuple[str, ...], NDArray[np.float32]]:
    """Return the names of the numbers or labels, and [rows, names]. See `commas_separate`."""
    cells = [cell for row in rows for cell in row]
    if kind == "numbers":
        for column in zip(*rows, strict=True):
            amounts.check_unit(column)
        values = amounts.numbers(cells)
    elif {cell.lower() for cell in cells} <= _TRUTH.keys():
        values = [_TRUTH[cell.lower()] for cell in cells]
    else:
        sets = [_parts(cell, ";|," if commas else ";|") for cell in cells]
        if not (columns := sorted(set().union(*sets))):
            raise ValueError("no row has a label")
        values = [name in some for some in sets for name in columns]
    return tuple(columns), np.array(values, np.float32).reshape(len(rows), -1)
