"""The rows of a table, as spreadsheets save it."""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

from sanain_fast.data.io import workbook
from sanain_fast.data.io.tree import composed
from sanain_fast.data.io.workbook import Row

MAX_BYTES = 2**28
_DELIMITERS = ",;\t"
_HEADER_WITHIN = 100  # rows

Rows = Callable[[], Iterable[Row]]  # one way to read a file: by a delimiter, or from a sheet


def plain(cell: str) -> str:
    """Remove the differences that a sheet does not show, such as a no-break space."""
    return " ".join(composed(cell).split())


def column_key(name: str) -> str:
    return plain(name).casefold()


def _keys(names: Collection[str]) -> set[str]:
    return set(map(column_key, names))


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


def _ways(path: Path, wanted: Sequence[Collection[str]]) -> list[Rows]:
    if path.suffix.lower() not in workbook.SUFFIXES:
        text = _text(path)
        return [partial(_rows, text, delimiter) for delimiter in _DELIMITERS]
    sheets = workbook.sheets(path, MAX_BYTES)
    tables = [
        name
        for name, rows in sheets.items()
        if any(_keys(names) <= _keys(row) for names in wanted for _, row in rows[:_HEADER_WITHIN])
    ]
    if len(tables) > 1:
        raise ValueError(
            f"the sheets {tables[0]!r} and {tables[1]!r} both list samples; join them, or hide one"
        )
    return [rows.copy for rows in sheets.values()]


def _header(ways: Sequence[Rows], wanted: Sequence[Collection[str]]) -> tuple[Rows, Row]:
    """Return the way to read the table, and its header. See `Sheet`."""
    candidates: list[tuple[Rows, Row]] = []
    faults = []
    for way in ways:
        try:
            for row in islice(way(), _HEADER_WITHIN):
                candidates.append((way, row))
        except ValueError as error:
            faults.append(error)
    if not candidates:
        raise faults[0] if faults else ValueError("the table is empty")
    for names in wanted:
        for way, (line, cells) in candidates:
            if _keys(names) <= _keys(cells):
                return way, (line, cells)

    def likeness(candidate: tuple[Rows, Row]) -> tuple[int, int, int]:
        line, cells = candidate[1]
        return len(_keys([*chain(*wanted)]) & _keys(cells)), sum(map(bool, cells)), -line

    return max(candidates, key=likeness)


class Sheet:
    """A table, whose header is the first row that has all of the `wanted` columns.

    That also settles the delimiter, or a workbook's sheet. Each further set of columns is tried if
    no row has the one before. Failing all, the header is the row most like them, and `column` says
    what it lacks.
    """

    def __init__(self, path: Path, *wanted: Collection[str]) -> None:
        self._read, (self._header_line, self.header) = _header(_ways(path, wanted), wanted)

    @cached_property
    def rows(self) -> list[Row]:
        """Those under the header that are not empty, each with a cell for every column."""
        found = [
            (line, cells + [""] * (len(self.header) - len(cells)))
            for line, cells in self._read()
            if line > self._header_line
        ]
        if not found:
            raise ValueError("there are no rows under the header")
        return found

    def has(self, name: str) -> bool:
        return column_key(name) in _keys(self.header)

    def column(self, name: str, role: str) -> int:
        keys, key = list(map(column_key, self.header)), column_key(name)
        if keys.count(key) > 1:
            raise ValueError(f"two columns are named {name!r}")
        if key not in keys:
            names = ", ".join(map(repr, filter(None, self.header)))
            raise ValueError(
                f"no column is named {name!r}, only {names}; "
                f"name the one to use with --{role}-column"
            )
        return keys.index(key)

    def others(self, used: Collection[int]) -> dict[str, list[str]]:
        """Return the `plain` cells of each column that has a name and is not among the `used`."""
        return {
            name: [plain(cells[at]) for _, cells in self.rows]
            for at, name in enumerate(self.header)
            if name and at not in used
        }

    def check_length(self, cells: list[str]) -> None:
        if any(cells[len(self.header) :]):
            raise ValueError("it has more cells than the header; quote text with a delimiter")
