"""The measurements, and the CSV file that keeps them."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Result(NamedTuple):
    table: str
    case: str
    row: str = ""
    values: Sequence[float] = ()  # seconds round by round, or one figure such as bytes
    note: str = ""

    @property
    def median(self) -> float:
        return median(self.values)


Results = dict[str, list[Result]]  # by the job that measured them, which is "PART:CASE"
Rows = dict[str, Result]  # those of one case in one table, by name


def results_of(
    table: str, case: str, values: Mapping[str, Sequence[float]], note: str = ""
) -> Iterator[Result]:
    return (Result(table, case, row, each, note) for row, each in values.items())


def table_in(results: Results, table: str) -> dict[str, Rows]:
    """Return a table's cases, in the order in which they were measured."""
    cases: dict[str, Rows] = {}
    for found in results.values():
        for result in found:
            if result.table == table:
                cases.setdefault(result.case, {})[result.row] = result
    return cases


def _spelled(values: Iterable[float]) -> str:
    return " ".join(f"{value:.4g}" for value in values)


def write(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    with open(draft, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["job", "table", "case", "row", "median", "values", "note"])
        for job, found in results.items():
            for each in found:
                middle = _spelled([each.median] if each.values else [])
                writer.writerow([job, *each[:3], middle, _spelled(each.values), each.note])
    draft.replace(path)


def read(path: Path) -> Results:
    results: Results = {}
    with open(path, newline="", encoding="utf-8") as file:
        for line in csv.DictReader(file):
            values = [float(value) for value in line["values"].split()]
            result = Result(line["table"], line["case"], line["row"], values, line["note"])
            results.setdefault(line["job"], []).append(result)
    return results
