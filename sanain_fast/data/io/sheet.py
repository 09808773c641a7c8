"""The rows of a table, as spreadsheets save it."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from sanain_fast.data.io.tree import composed

MAX_BYTES = 2**28
_DELIMITERS = ",;\t"
_HEADER_WITHIN = 100  # rows

Row = tuple[int, list[str]]  # the line that it ends on, and its cells


def column_key(name: str) -> str:
    return " ".join(composed(name).casefold().split())


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the table is over the limit of {MAX_BYTES >> 20} MiB")
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))  # UTF-8, or what its mark says
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f'line {line} is not UTF-8; save the table as "CSV UTF-8"') from None


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    last = 0
    try:
        for cells in reader:
            last = reader.line_num
            if any(cells := [cell.strip() for cell in cells]):
                yield last, cells
    except csv.Error as error:
        raise ValueError(f"line {last + 1}: {error}; check its quotation marks") from None


def read(path: Path, needed: Collection[str]) -> tuple[list[str], Iterator[Row]]:
    """Return the header and the rows under it that are not empty.

    The header is the first row with the `needed` columns, which also settles the delimiter. Failing
    that, it is the row most like it, for the caller to say what it lacks.
    """
    text, keys = _text(path), set(map(column_key, needed))
    closest: list[str] = []
    faults, best = [], (0, 0, 0)
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        try:
            for line, cells in islice(rows, _HEADER_WITHIN):
                likeness = len(keys & set(map(column_key, cells))), sum(map(bool, cells)), -line
                if likeness[0] == len(keys):
                    return cells, rows
                if likeness > best:
                    closest, best = cells, likeness
        except ValueError as error:
            faults.append(error)
    if not closest:
        raise faults[0] if faults else ValueError("the table is empty")
    return closest, iter(())
