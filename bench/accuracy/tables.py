"""Rewrite the tables of docs/results.md from the record, with the paper's figures beside them."""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from statistics import mean, stdev

from bench.accuracy import record
from bench.accuracy.record import Row
from bench.accuracy.studies import STUDIES
from bench.pages import ROOT, fill, markdown

_PAPER = {
    "recipe": {"SANAIN": "0.56 ± 0.04"},
    "methods": {
        "SANAIN, uniaxial": "0.56 ± 0.04",
        "backbone alone": "1.01",
        "CNN with augmentation": "1.65",
        "Augerino": "0.95 ± 0.03",  # with four copies
        "Lila": "1.13 ± 0.09",  # with two
        "SANAIN without the variance term": "0.86",
        "SANAIN without the range term": "1.01",
        "SANAIN with cross-entropy alone": "1.34",
    },
    "sim2mnist": {"SANAIN": "3.98"},
    "cifar10": {"SANAIN": "6.72"},
}

_PATCHES = {
    "eurosat": "**our {}**, 5 minutes",
    "eurosat-baselines": "{}, 5 minutes",
    "pretrained": "**our invariant ResNet-18**, {}, 10 minutes",
    "pretrained-baselines": "{}, 10 minutes",
    "eurosat-frozen": "**our invariant ResNet-18**, {}",
}
_VOLUMES = {"vessels": "**our {}**, 5 minutes", "vessels-baselines": "{}, 5 minutes"}
_OTHERS = {"solar": "solar cells", "plankton": "plankton", "textures": "textures"}
_OBJECTS = ("nuclei", "balls")
_DIGITS = {
    name: f"{title}, `{STUDIES[name].flags}`".removesuffix(", ``")
    for name, title in {
        "digits": "embedded digits",
        "affnist-style": "affNIST-style",
        "any-pose": "affNIST-style",
        "sim2mnist-style": "SIM2MNIST-style",
        "upright": "upright, tested affNIST-style",
    }.items()
}


def _spread(values: Iterable[float], digits: int) -> str:
    found = list(values)
    spread = f" ± {stdev(found):.{digits}f}" if len(found) > 1 else ""
    return f"{mean(found):,.{digits}f}{spread}"


def _range(runs: list[Row]) -> str:
    learned = {name: [run["learned"][name] for run in runs] for name in runs[0]["learned"]}
    if not learned:
        return ""
    if "scale_max" in learned:
        return f"up to {_spread(learned['scale_max'], 2)}"
    turn = _spread(map(math.degrees, learned.pop("rotation")), 1)
    widest = max(learned, key=lambda name: mean(learned[name]))
    return f"{turn}°; {widest} {_spread(learned[widest], 2)}"


def _invariance(kind: str) -> Callable[[list[Row]], str]:
    return lambda runs: _spread((run["invariance"][kind] for run in runs), 3)


def _seconds(runs: list[Row]) -> dict[str, Callable[..., str]]:
    """Return a column for each machine, since times from two machines do not compare."""
    machines = sorted({run["hardware"] for run in runs})

    def cell(machine: str, group: list[Row]) -> str:
        times = [run["seconds"] for run in group if run["hardware"] == machine]
        return _spread(times, 0) if times else ""

    if len(machines) == 1:
        return {"seconds": partial(cell, machines[0])}
    return {f"seconds, {re.split(r'[ (]', each)[0]}": partial(cell, each) for each in machines}


def _table(name: str, rows: dict[str, list[Row]], columns: dict[str, Callable[..., str]]) -> str:
    runs = [run for group in rows.values() for run in group]
    machines = {f"{run['hardware']}, torch {run['torch']}" for run in runs}
    threads = "two threads" if STUDIES[name].threads == 2 else "one thread a run"
    lines = [[row, *(cell(group) for cell in columns.values())] for row, group in rows.items()]
    source = f"`scripts/accuracy DATA {name}`, with {threads}: {'; '.join(sorted(machines))}."
    return f"{markdown(['', *columns], *lines)}\n\n{source}"


def _rows(name: str, runs: list[Row]) -> dict[str, list[Row]]:
    own = [run for run in runs if run["study"] == name]
    found = {row: [run for run in own if run["row"] == row] for row in STUDIES[name].rows}
    return {row: group for row, group in found.items() if group}


def _beside(runs: list[Row], titles: dict[str, str], **more: str) -> str:
    """Put studies in one table. A title has {} for a row's name, and `more` names more figures."""
    figures = {"test_error": "test error, %", **more}
    times = {"wall_seconds": "wall time, s", "cpu_seconds": "CPU time, s"}
    lines = [["", "seeds", *figures.values(), *times.values(), "cores"]]
    for name, title in titles.items():
        for row, group in _rows(name, runs).items():
            cells = [title.format(row), str(len(group))]
            for key in figures:
                cells.append(_spread((run[key] for run in group), 3 if key == "test_auc" else 2))
            cells += [f"{mean(run[key] for run in group):,.0f}" for key in times]
            kinds = {run["hardware"].rpartition("(")[2].rstrip(")") for run in group}
            lines.append([*cells, ", ".join(sorted(kinds))])
    return markdown(*lines)


def _objects(runs: list[Row]) -> str:
    """The baselines are on record beside our own runs."""
    figures = {
        "test_f1": ("F1", 3),
        "test_average_precision": ("average precision", 3),
        "test_count_error": ("error of the count, %", 1),
    }
    times = {"wall_seconds": "wall time, s", "cpu_seconds": "CPU time, s"}
    lines = [["", "", "seeds", *(title for title, _ in figures.values()), *times.values()]]
    for name in _OBJECTS:
        own = [run for run in runs if run["study"] == name]
        for row in sorted({run["row"] for run in own}, key=lambda row: (row != "default", row)):
            group = [run for run in own if run["row"] == row]
            cells = [name, "**our default**" if row == "default" else row, str(len(group))]
            cells += [_spread((run[key] for run in group), n) for key, (_, n) in figures.items()]
            lines.append([*cells, *(f"{mean(run[key] for run in group):,.0f}" for key in times)])
    return markdown(*lines)


def tables(runs: list[Row]) -> dict[str, str]:
    of_vessels = {"test_auc": "AUC", "test_balanced_error": "balanced error, %"}
    parts = {
        "patches": _beside(runs, _PATCHES, distorted_error="distorted, %"),
        "volumes": _beside(runs, _VOLUMES, **of_vessels),
        "others": _beside(runs, _OTHERS, **of_vessels),
        "unlabelled": _beside(runs, {"few-labels": "{}"}),
        "all-digits": _beside(runs, _DIGITS),
        "objects": _objects(runs),
    }
    for name, study in STUDIES.items():
        if name in _OBJECTS:
            continue
        own = [run for run in runs if run["study"] == name]
        rows = _rows(name, runs)
        error = "validation error, %" if name.startswith("pilot") else "test error, %"
        columns = {error: lambda group: _spread((run["test_error"] for run in group), 2)}
        if paper := _PAPER.get(name):
            columns["paper, %"] = lambda group, paper=paper: paper.get(group[0]["row"], "")
        if not name.startswith("pilot"):
            columns["learned range"] = _range
            columns |= _seconds(own)
        parts[name] = _table(name, rows, columns)
        if study.probes:
            kinds = own[0]["invariance"] if own else {}
            parts[f"{name}-invariance"] = _table(name, rows, {k: _invariance(k) for k in kinds})
    return parts


if __name__ == "__main__":
    fill(ROOT / "docs/results.md", "accuracy", tables(record.read()))
