"""Rewrite the tables of docs/results.md from the record, with published figures beside them."""

from collections.abc import Callable, Iterable
from statistics import mean, stdev

from bench.accuracy import figure2, record
from bench.accuracy.record import Row
from bench.accuracy.studies import STUDIES
from bench.pages import ROOT, fill, markdown

_MISSING = "not measured"
_TIMES = {"wall_seconds": "wall time, s", "cpu_seconds": "CPU time, s"}

# Each study's title, and the best published test error.
_AFFINE = {
    "sim2mnist-style": ("SIM2MNIST-style", ""),
    "sim2mnist-clutter": ("SIM2MNIST-style, with clutter", "3.98 on SIM2MNIST"),
    "rs-mnist": ("RS-MNIST", "4.20"),
    "rs-mnist-centred": ("RS-MNIST, centred", ""),
    "mnist-scale": ("MNIST-scale", "1.70"),
    "upright": ("upright, tested affNIST-style", "1.55 on affNIST"),
    "modelnet10": ("distorted ModelNet10", ""),
    "plankton": ("plankton", ""),
    "textures": ("textures", ""),
    "eurosat": ("EuroSAT-1k", ""),
}
_PATCHES = {
    "eurosat": "**our {}**, 5 minutes",
    "eurosat-baselines": "{}, 5 minutes",
    "pretrained": "**our invariant ResNet-18**, {}, 10 minutes",
    "pretrained-baselines": "{}, 10 minutes",
    "eurosat-frozen": "**our invariant ResNet-18**, {}",
}
_VOLUMES = {"vessels": "**our {}**, 5 minutes", "vessels-baselines": "{}, 5 minutes"}
_DIGITS = {"digits": "embedded digits", "affnist-style": "affNIST-style, `--minutes 60`"}
_OBJECTS = ("nuclei", "balls")
_KINDS = ("translation", "rotation", "uniaxial scale", "isotropic scale", "shear", "affine")
# The paper's test errors on affNIST, from its tables 4, 9 and 10.
_PAPER = {
    "SANAIN": "0.56",
    "without the variance term": "0.86",
    "without the range term": "1.01",
    "without both": "1.34",
    "the backbone alone": "1.01",
    "Augerino, 2 copies": "1.27",
    "Augerino, 4 copies": "0.95",
    "Lila, 2 copies": "1.13",
    "CNN with augmentation": "1.65",
}

Column = Callable[[list[Row]], str]


def _spread(values: Iterable[float], digits: int) -> str:
    found = list(values)
    if not found:
        return _MISSING
    spread = f" ± {stdev(found):.{digits}f}" if len(found) > 1 else ""
    return f"{mean(found):,.{digits}f}{spread}"


def _figure(key: str, digits: int = 2) -> Column:
    return lambda runs: _spread((run[key] for run in runs), digits)


def _mean_of(key: str) -> Column:
    return lambda runs: f"{mean(run[key] for run in runs):,.0f}"


def _invariance(kind: str) -> Column:
    return lambda runs: _spread((run["invariance"][kind] for run in runs), 3)


def _cores(runs: list[Row]) -> str:
    return ", ".join(sorted({run["hardware"].rpartition("(")[2].rstrip(")") for run in runs}))


def _table(rows: dict[str, list[Row]], columns: dict[str, Column]) -> str:
    """A row without runs says so in its first column."""
    lines = [["", *columns]]
    for title, runs in rows.items():
        if runs:
            lines.append([title, *(cell(runs) for cell in columns.values())])
        else:
            lines.append([title, _MISSING, *[""] * (len(columns) - 1)])
    return markdown(*lines)


def _rows(name: str, runs: list[Row]) -> dict[str, list[Row]]:
    """Return each row's runs. One with other flags than the study now has does not count."""
    study = STUDIES[name]
    own = [run for run in runs if run["study"] == name and run["row"] in study.rows]
    own = [run for run in own if run["flags"] == study.flags_of(run["row"], run["seed"])]
    return {row: [run for run in own if run["row"] == row] for row in study.rows}


def _beside(runs: list[Row], titles: dict[str, str], **more: str) -> str:
    """Put studies in one table. A title has {} for a row's name, and `more` names more figures."""
    rows = {
        title.format(row): group
        for name, title in titles.items()
        for row, group in _rows(name, runs).items()
    }
    columns: dict[str, Column] = {"seeds": lambda group: str(len(group))}
    for key, title in {"test_error": "test error, %", **more}.items():
        columns[title] = _figure(key, 3 if key == "test_auc" else 2)
    columns |= {title: _mean_of(key) for key, title in _TIMES.items()}
    return _table(rows, columns | {"cores": _cores})


def _choice(run: Row) -> str:
    if run.get("frame", "none") not in ("none", None):
        return f"`--frame {run['frame']}`"
    if run.get("zoom", 1) > 1:
        return f"`--zoom {run['zoom']:g}`"
    return "stretched copies" if run.get("init_range", 1) > 1 else "neither"


def _affine(runs: list[Row]) -> str:
    measured = "seeds", "default, %", "backbone alone, %", "CPU time of each, s"
    lines = [["", "flags", *measured, "the default chose", "published, %"]]
    for name, (title, published) in _AFFINE.items():
        ours, _ = groups = _rows(name, runs).values()
        errors = (_figure("test_error")(group) for group in groups)
        times = " and ".join(_mean_of("cpu_seconds")(group) for group in groups if group)
        chosen = ", ".join(sorted({_choice(run) for run in ours}))
        if alike := [run["one_copy_error"] for run in ours if "one_copy_error" in run]:
            chosen += f"; {_spread(alike, 2)} with one copy"
        seeds = str(len(ours)) if ours else ""
        lines.append([title, f"`{STUDIES[name].flags}`", seeds, *errors, times, chosen, published])
    return markdown(*lines)


def _invariances(name: str, runs: list[Row]) -> str:
    columns = {kind: _invariance(kind) for kind in _KINDS}
    columns["affine, within the image"] = _figure("invariance_in_frame", 3)
    return _table(_rows(name, runs), columns | {"test error, %": _figure("test_error")})


def _figure2(runs: list[Row]) -> str:
    own = [run for run in runs if run["study"] == figure2.STUDY]
    rows = {row: [run for run in own if run["row"] == row] for row in figure2.ROWS}
    kinds = "none", "rotation", "turned stretch", "affine"
    columns = {kind: _invariance(kind) for kind in kinds}
    return _table(rows, columns | {"test error, %": _figure("test_error", 1)})


def _learned_range(runs: list[Row]) -> str:
    ends = [run["learned"]["scale_max"] for run in runs if "scale_max" in run["learned"]]
    return f"{mean(ends):.2f}" if ends else ""


def _methods(runs: list[Row]) -> str:
    columns: dict[str, Column] = {
        "seeds": lambda group: str(len(group)),
        "test error, %": _figure("test_error", 1),
        "of which 6 and 9": lambda group: f"{mean(run['six_nine_error'] for run in group):.1f}",
        "paper, %": lambda group: _PAPER.get(group[0]["row"], ""),
        "range": _learned_range,
        "step, ms": _mean_of("step_ms"),
        "prediction, ms": _mean_of("inference_ms"),
    }
    return _table(_rows("paper-terms", runs) | _rows("paper-peers", runs), columns)


def _objects(runs: list[Row]) -> str:
    """The baselines are on record beside our own runs."""
    rows = {}
    for name in _OBJECTS:
        own = [run for run in runs if run["study"] == name]
        for row in ["default", *sorted({run["row"] for run in own} - {"default"})]:
            title = "**our default**" if row == "default" else row
            rows[f"{name}, {title}"] = [run for run in own if run["row"] == row]
    columns: dict[str, Column] = {
        "seeds": lambda group: str(len(group)),
        "F1": _figure("test_f1", 3),
        "average precision": _figure("test_average_precision", 3),
        "error of the count, %": _figure("test_count_error", 1),
    }
    return _table(rows, columns | {title: _mean_of(key) for key, title in _TIMES.items()})


def tables(runs: list[Row]) -> dict[str, str]:
    of_two_classes = {"test_auc": "AUC", "test_balanced_error": "balanced error, %"}
    return {
        "affine": _affine(runs),
        "any-pose": _invariances("any-pose", runs),
        "patches": _beside(runs, _PATCHES, distorted_error="distorted, %"),
        "volumes": _beside(runs, _VOLUMES, **of_two_classes),
        "solar": _beside(runs, {"solar": "**our {}**"}, **of_two_classes),
        "unlabelled": _beside(runs, {"few-labels": "{}"}),
        "all-digits": _beside(runs, _DIGITS),
        "objects": _objects(runs),
        "figure2": _figure2(runs),
        "methods": _methods(runs),
    }


if __name__ == "__main__":
    fill(ROOT / "docs/results.md", "accuracy", tables(record.read()))
