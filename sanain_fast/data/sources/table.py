"""A table with a row for each sample: its path and label, and perhaps its group and split."""

import math
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sanain_fast.data.dataset import Data, Hints, Request
from sanain_fast.data.io import formats, workbook
from sanain_fast.data.io.sheet import Sheet, column_key, plain
from sanain_fast.data.io.tree import composed
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.sources import amounts, cells, grouping, masked
from sanain_fast.data.sources.files import Entry, gathered
from sanain_fast.data.splits.split_names import split_of

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *workbook.SUFFIXES)
_ROLES = ("path", "group", "split")
_BETWEEN = "\t"  # the cells of a label that has several
_COMMA_IN_NAMES = "comma_in_names"  # the fact that a comma does not separate a run's labels
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null"}


class _Table(NamedTuple):
    listed: dict[str, list[Entry]]
    targets: str
    label_columns: list[str]
    notes: list[str]
    group_column: str | None  # as in `Data`


def _opened(path: Path, hints: Hints) -> tuple[Sheet, list[str]]:
    """Return the table, and the names of the columns that hold its labels."""
    usual = [hints.label_column or "label"]
    instead = usual
    if hints.label_column and hints.targets != "class":
        instead = [name.strip() for name in hints.label_column.split(",")]
    elif hints.targets in (None, "mask"):
        instead = ["mask"]
    path_column = hints.path_column or "path"
    sheet = Sheet(path, [path_column, *usual], [path_column, *instead])
    if sheet.has(usual[0]):
        return sheet, usual
    if hints.label_column or sheet.has(instead[0]):
        return sheet, instead
    return sheet, []


def _role_columns(sheet: Sheet, request: Request) -> dict[str, int]:
    """Return the place of each of the `_ROLES`. Data for a trained model needs only the path."""
    given = {role: getattr(request.hints, f"{role}_column") for role in _ROLES}
    if given["group"] == grouping.NONE and not sheet.has(grouping.NONE):
        del given["group"]
    return {
        role: sheet.column(name or role, role)
        for role, name in given.items()
        if role == "path" or sheet.has(name or role) or (name and not request.preprocessing)
    }


def _unnamed_labels(sheet: Sheet, used: Collection[int], hints: Hints) -> list[str]:
    """Several labels or numbers may be all the other columns, but for those such as patient_id."""
    others = sheet.others(used) if hints.targets in ("labels", "numbers") else {}
    if hints.guards_splits:
        return [name for name, values in others.items() if not grouping.identifies(name, values)]
    return list(others)


def _file(folder: Path, cell: str) -> tuple[Path, str]:
    """Return the file that a cell names, and one spelling of that name."""
    name = PurePosixPath(cell.replace("\\", "/"))
    # macOS writes accents apart from their letters, and takes both forms for one name.
    forms = (str(name), *(unicodedata.normalize(form, str(name)) for form in ("NFC", "NFD")))
    paths = (folder / form for form in forms)
    if not (path := next((each for each in paths if formats.parted(each)[0].exists()), None)):
        raise ValueError(f"there is no file {folder / name}; a path starts from the table's folder")
    return path, composed(str(name))


def _check_cell(role: str, cell: str) -> None:
    if not cell:
        raise ValueError(f"the {role} is empty; fill it in, or remove the row")
    if {"\n", "\r", "\0"} & set(cell):
        raise ValueError(f"the {role} {cell[:60]!r} is not one line of text")


def files(path: Path, columns: Sequence[str], report: Callable[[Exception], None]) -> list[Path]:
    """Return the files in the first of `columns` that a table has. A bad row goes to `report`."""
    with naming(path):
        sheet = Sheet(path, *([name] for name in columns))
        at, rows = sheet.column(next(filter(sheet.has, columns), columns[0]), "path"), sheet.rows
    found = []
    for line, row in rows:
        try:
            sheet.check_length(row)
            _check_cell("path", row[at])
            found.append(_file(path.parent, row[at])[0])
        except ValueError as error:
            report(ValueError(f"{path}: line {line}: {error}"))
    return list(dict.fromkeys(found))


def groups(path: Path, columns: Sequence[str], group_column: str) -> dict[Path, str]:
    """Return the group of each of a table's `files`, which leaves the bad paths to report."""
    found: dict[Path, str] = {}
    with naming(path):
        sheet = Sheet(path, *([name] for name in columns))
        at = sheet.column(next(filter(sheet.has, columns), columns[0]), "path")
        group_at = sheet.column(group_column, "group")
        for line, row in sheet.rows:
            try:
                file = Path(os.path.abspath(_file(path.parent, row[at])[0]))
            except ValueError:
                continue
            with naming(f"line {line}"):
                _check_cell("group", row[group_at])
                if found.setdefault(file, group := plain(row[group_at])) != group:
                    raise ValueError(f"{row[at]} is in the groups {found[file]!r} and {group!r}")
    return found


def group_of(file: Path, listed: Mapping[Path, str]) -> str:
    """Return the group of a file, or of the listed folder that it lies in."""
    file = Path(os.path.abspath(file))
    for each in (file, *file.parents):
        if each in listed:
            return listed[each]
    raise ValueError(f"{file}: the table gives it no group")


def _entry(folder: Path, row: dict[str, str], labels: list[str], kind: str) -> tuple[str, Entry]:
    for role, cell in [*row.items(), *(("label", cell) for cell in labels if cell)]:
        _check_cell(role, cell)
    path, name = _file(folder, row["path"])
    if (split := split_of(row.get("split", "train"))) is None:
        raise ValueError(f"the split {row['split']!r} is not train, val or test")
    label = _BETWEEN.join(map(plain, labels))
    if kind == "mask":
        with naming(f"the mask of {name}"):
            label = str(_file(folder, labels[0])[0])
    return split, Entry(path, name, label, plain(row["group"]) if "group" in row else None)


def _spelling(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return column_key(text)


def _doubts(role: str, values: Iterable[str]) -> list[str]:
    """Warn of values that a slip may have made into a class or a group of their own."""
    first: dict[str | float, str] = {}
    for value in sorted(values):
        if value.lower() in _NO_VALUE:
            return [f"the {role} {value!r} is taken as a name, not as a missing value"]
        if first.setdefault(key := _spelling(value), value) != value:
            return [f"{first[key]!r} and {value!r} are taken as different {role}s"]
    return []


def _listing(path: Path, request: Request) -> _Table:
    sheet, names = _opened(path, request.hints)
    columns = _role_columns(sheet, request)
    names = names or _unnamed_labels(sheet, columns.values(), request.hints) or ["label"]
    places = [sheet.column(name, "label") for name in names]
    given = [[row[at] for at in places] for _, row in sheet.rows]
    names = [sheet.header[at] for at in places]
    kind = request.hints.targets or cells.kind_of(given, path.parent)
    spare = sheet.others([*columns.values(), *places])
    notes, group_column = [], None
    if request.seeks_groups and "group" not in columns:
        group_column = grouping.chosen(spare)
    if group_column:
        columns["group"] = sheet.column(group_column, "group")
        del spare[group_column]
        notes.append(grouping.note(group_column))
    if spare:
        notes.append(f"columns not used: {', '.join(spare)}")
    listed: dict[str, list[Entry]] = {}
    labels: dict[str, tuple[str, int]] = {}
    for (line, row), own in zip(sheet.rows, given, strict=True):
        with naming(f"line {line}"):
            sheet.check_length(row)
            split, entry = _entry(path.parent, {r: row[at] for r, at in columns.items()}, own, kind)
            cells.check(kind, own, names)
            label, earlier = labels.setdefault(entry.name, (entry.label, line))
            if label != entry.label:
                raise ValueError(
                    f"{entry.name} is {entry.label!r}, but {label!r} on line {earlier}"
                )
        listed.setdefault(split, []).append(entry)
    for entries in listed.values():  # as a folder has them, so that sorting the rows is harmless
        entries.sort(key=lambda entry: (entry.label, entry.name.split("/")))
    return _Table(listed, kind, names, notes, group_column)


def _with_classes(request: Request, table: _Table, classes: tuple[str, ...]) -> Data:
    listed, hint = table.listed, ""
    if not any(math.isnan(amounts.number(name)) for name in classes):
        hint = f"; {cells.IF_AMOUNTS}"
    if request.preprocessing is None and "train" in listed:
        for name in sorted({*classes} - {entry.label for entry in listed["train"]}):
            raise ValueError(f"{request.path}: the class {name!r} has no rows to train on{hint}")
    doubts = _doubts("label", classes)
    if request.hints.targets is None:
        doubts += cells.numbered_classes(classes)
    return replace(gathered(request, listed, classes), warnings=tuple(doubts))


def _with_rows(request: Request, table: _Table, distinct: tuple[str, ...]) -> Data:
    with naming(request.path):
        rows = [label.split(_BETWEEN) for label in distinct]
        if request.preprocessing:  # a trained model, whose own table has settled it
            commas = not request.hints.facts.get(_COMMA_IN_NAMES)
        else:
            commas = table.targets == "labels" and cells.commas_separate(rows)
        names, matrix = cells.matrix(table.targets, rows, table.label_columns, commas)
    data = gathered(request, table.listed, distinct)
    splits = {name: replace(s, labels=matrix[s.labels]) for name, s in data.splits.items()}
    doubts = tuple(_doubts("label", names))
    data = replace(data, splits=splits, classes=names, targets=table.targets, warnings=doubts)
    if table.targets == "labels" and any("," in name for name in names):
        return replace(data, facts={_COMMA_IN_NAMES: True})
    return data


def load(request: Request) -> Data:
    path = request.path
    if path is None or path.is_dir():
        raise ValueError(f"--data table:PATH needs a CSV or .xlsx file, got {path or 'none'}")
    with naming(path):
        table = _listing(path, request)
    entries = [entry for each in table.listed.values() for entry in each]
    if table.targets == "mask":
        listed = {name: masked.Listing.of(some) for name, some in table.listed.items()}
        data = masked.gathered(request, listed)
    else:
        make = _with_classes if table.targets == "class" else _with_rows
        data = make(request, table, tuple(sorted({entry.label for entry in entries})))
    doubts = _doubts("group", {entry.group for entry in entries if entry.group})
    notes, warnings = (*table.notes, *data.notes), (*data.warnings, *doubts)
    return replace(data, notes=notes, warnings=warnings, group_column=table.group_column)
