"""Numbers as spreadsheets show them, such as 1,234.5, 1.234,5, 12.5%, $40 and 3 mm."""

import math
import re
from collections.abc import Iterable, Sequence

_UNIT = re.compile(r"\A([+\-]?) ?([$€£¥]) ?| ?([%‰$€£¥]|°[CF]?|(?<=\d )[^\W\d]\S*)\Z")
_NEGATIVE = re.compile(r"\A\((.+)\)\Z|\A(.+)-\Z")  # as in accounts
_GROUPED = re.compile(
    r"[+\-]?[1-9]\d{0,2}(?P<mark>[,. '’])(\d{2,3}(?P=mark))*\d{3}(?P<rest>[.,]\d+)?"
)


def _split(cell: str) -> tuple[str, str]:
    """Return a cell's digits with their sign, and its unit."""
    cell = " ".join(cell.replace("−", "-").split())  # which also makes every space a plain one
    cell = _NEGATIVE.sub(r"-\1\2", cell)
    if not (found := _UNIT.search(cell)):
        return cell, ""
    return _UNIT.sub(r"\1", cell, count=1), found[2] or found[3]


def _read(cell: str, decimal: str) -> float:
    """Return the number, given its decimal mark, or NaN."""
    digits, _ = _split(cell)
    if (found := _GROUPED.fullmatch(digits)) and found["mark"] != decimal:
        if found["rest"] and found["rest"][0] != decimal:
            return math.nan
        digits = digits.replace(found["mark"], "")
    if decimal == "," and "." in digits:
        return math.nan
    try:
        return float(digits.replace(decimal, "."))
    except ValueError:
        return math.nan


def number(cell: str) -> float:
    """Return a cell's number with either decimal mark, or NaN. 12.5% is 12.5."""
    value = _read(cell, ".")
    return _read(cell, ",") if math.isnan(value) else value


def is_plain(cell: str) -> bool:
    """Say whether a cell is a whole number and no more, as the name of a class may be."""
    return re.fullmatch(r"[+\-]?\d+(\.0*)?", cell) is not None


def units(cells: Iterable[str]) -> dict[str, str]:
    """Return a cell for each unit, and one under "" if some have none. A 0 needs no unit."""
    return {_split(cell)[1]: cell for cell in cells if number(cell) != 0}


def check_unit(column: Sequence[str]) -> None:
    """Refuse a column that has both 12% and 0.3, where the first may mean 0.12 or 12."""
    if len(examples := units(column)) > 1:
        one, other, *_ = examples.values()
        raise ValueError(f"{one!r} and {other!r} have different units; write them alike")


def numbers(cells: Sequence[str]) -> list[float]:
    """Read all the cells with the one decimal mark that suits them all."""
    point, comma = ([_read(cell, mark) for cell in cells] for mark in ".,")
    not_point, not_comma = (
        [cell for cell, value in zip(cells, values, strict=True) if math.isnan(value)]
        for values in (point, comma)
    )
    if not_point and not_comma:
        raise ValueError(
            f"{not_point[0]!r} has a decimal comma, but {not_comma[0]!r} a decimal point; "
            "write them alike"
        )
    if not_point:
        return comma
    if not not_comma and (doubtful := [cell for cell in cells if "," in cell]):
        raise ValueError(f"the comma in {doubtful[0]!r} may mark thousands; save plain numbers")
    return point
