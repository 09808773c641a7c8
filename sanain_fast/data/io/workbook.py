"""The sheets of an .xlsx file, with the text that a CSV saved from them would have."""

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from sanain_fast.data.io.libraries import science, without_warnings

SUFFIXES = (".xlsx", ".xlsm")
_LITERAL = re.compile(r'"[^"]*"|\\.')  # text within a number's format

Row = tuple[int, list[str]]  # its line's number, and its cells


def _text(cell: Any) -> str:
    """A number keeps all its digits, with the leading zeros or the % that its format shows."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        form = cell.number_format or ""
        if "%" in _LITERAL.sub("", form):
            return f"{100 * value:.15g}%"
        digits = str(value) if isinstance(value, int) else f"{value:.15g}"
        return digits.zfill(len(form)) if set(form) == {"0"} else digits
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()


def _rows(results: Any, formulas: Any) -> Iterator[Row]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs state them wrongly
    for line, (cells, sources) in enumerate(zip(results.rows, formulas.rows, strict=True), 1):
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise ValueError(
                    f"the formula in {source.coordinate} has no stored result; open the file in "
                    "a spreadsheet, and save it"
                )
        if any(texts := [*map(_text, cells)]):
            yield line, texts


def _filled(rows: list[Row]) -> list[Row]:
    """Give every row as many cells as the longest has."""
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def sheets(path: Path, most_bytes: int) -> dict[str, list[Row]]:
    """Return the rows that are not empty, for each visible sheet by its name."""
    load = science("openpyxl").load_workbook
    try:
        with ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > most_bytes:
                raise ValueError(f"it unpacks to over the limit of {most_bytes >> 20} MiB")
        with (
            without_warnings(),
            closing(load(path, read_only=True, data_only=True)) as results,
            closing(load(path, read_only=True)) as formulas,
        ):
            shown = [each for each in results.worksheets if each.sheet_state == "visible"]
            return {each.title: _filled([*_rows(each, formulas[each.title])]) for each in shown}
    except OSError:
        raise
    except Exception as error:  # the library raises many kinds
        raise ValueError(f"cannot read it as a workbook: {error}") from error
