"""Turn pytest-benchmark's JSON into the committed results, the docs' tables and their chart.

python -m bench.speed.report BENCHMARK.json
"""

import csv
import json
import math
import sys
from collections.abc import Collection, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure

from bench.pages import ROOT, fill, markdown
from bench.speed.dense import MAPS, ROWS
from bench.speed.workloads import DEFAULTS, DEVICE, WORKLOADS, input_shape
from sanain_fast.ops.core import extension

Results = dict[tuple[str, str, str], dict[str, Any]]  # by table, case and row
FIGURES = ["median", "q1", "q3", "rounds", "memory", "build", "floor", "rate", "bandwidth"]
ESCNN = ("escnn", "escnn compile", "escnn export")
PEERS = (*ESCNN, "escnn bfloat16", "ONNX Runtime", "OpenVINO")
OURS = ("ours", "ours bfloat16")


class Comparison(NamedTuple):
    """The best of `theirs` against the best of `ours`."""

    table: str
    theirs: Sequence[str]
    ours: Sequence[str] = ("ours",)
    figure: str = "median"


HEADLINES = {
    "training step, against escnn": Comparison("training", ESCNN),
    "inference, against escnn": Comparison("batch", ESCNN),
    "inference, against the best peer": Comparison("batch", PEERS, OURS),
    "peak training memory, against escnn": Comparison("footprint", ["escnn"], figure="memory"),
}
FURTHER = {
    "training step, against the best peer": Comparison("training", PEERS, OURS),
    "one input, against the best peer": Comparison("single", PEERS, OURS),
    "building the model, against escnn": Comparison("footprint", ["escnn"], figure="build"),
}
AUGERINO = {"inference, against Augerino": Comparison("batch", ["Augerino 2"])}


def read(benchmarks: list[dict[str, Any]]) -> Results:
    results = {}
    for benchmark in benchmarks:
        info = benchmark["extra_info"]
        timed = info["table"] not in ("footprint", "dense memory")
        figures = benchmark["stats"] | info if timed else info
        key = info["table"], info["case"], info["row"]
        results[key] = {name: figures[name] for name in FIGURES if name in figures}
    for (table, case, row), figures in list(results.items()):
        if table == "batch" and input_shape(case)[0] == 1:
            results["single", case, row] = figures
    return results


def rounded(value: float) -> str:
    """Keep two significant figures, which is what a shared machine gives."""
    digits = 1 - math.floor(math.log10(float(f"{value:.2g}")))
    return f"{round(value, digits):,.{max(digits, 0)}f}"


def times(value: float) -> str:
    return f"{rounded(value)}×"


def milliseconds(result: dict[str, Any] | None) -> str:
    if result is None:
        return ""
    value, spread = 1e3 * result["median"], 5e2 * (result["q3"] - result["q1"])
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{digits}f} ± {spread:,.{digits}f}"


def gain(results: Results, workload: str, how: Comparison) -> float:
    def best(rows: Sequence[str]) -> float:
        keys = [(how.table, workload, row) for row in rows]
        return min(results[key][how.figure] for key in keys if key in results)

    return best(how.theirs) / best(how.ours)


def gains(results: Results, names: Collection[str], comparisons: dict[str, Comparison]) -> str:
    rows = []
    for title, how in comparisons.items():
        each = [gain(results, name, how) for name in names]
        rows.append([title, *map(times, [*each, geometric_mean(each)])])
    heads = ["times faster, or smaller", *(f"`{name}`" for name in names), "geometric mean"]
    return markdown(heads, *rows)


def cases(results: Results, table: str) -> list[str]:
    return list(dict.fromkeys(case for name, case, _ in results if name == table))


def ratio(results: Results, table: str, case: str, over: str, under: str, figure: str) -> str:
    return times(results[table, case, over][figure] / results[table, case, under][figure])


def tables(results: Results) -> dict[str, str]:
    models = []
    for _, name, row in (key for key in results if key[0] == "batch"):
        taken = [milliseconds(results.get((t, name, row))) for t in ("training", "batch", "single")]
        size = results.get(("footprint", name, row))
        sizes = [f"{size['memory'] / 1e6:,.0f}", rounded(size["build"])] if size else ["", ""]
        models.append([f"`{name}`", row, *taken, *sizes])
    passes = ("layer forward", "layer training")
    layers = [
        [case, *(ratio(results, table, case, "dense", "ours", "median") for table in passes)]
        for case in cases(results, passes[0])
    ]
    floors = [
        [case, milliseconds(r), f"{1e3 * r['floor']:.2f}", times(r["median"] / r["floor"])]
        for (table, case, _), r in results.items()
        if table == "floor"
    ]
    rates = next(r for key, r in results.items() if key[0] == "floor")
    growth = [
        [row, *(ratio(results, table, case, row, "base", f) for f in ("median", "memory"))]
        for table, case, row in results
        if table == "growth" and row != "base"
    ]
    threads = [ratio(results, "threads", name, "1", "2", "median") for name in WORKLOADS]
    dense = [
        [
            "×".join(map(str, MAPS[case])),
            *(milliseconds(results["dense op", case, row]) for row in ROWS),
            ratio(results, "dense op", case, "grid_sample", "ours", "median"),
            *(f"{results['dense memory', case, row]['memory'] / 1e6:.0f}" for row in ROWS),
        ]
        for case in MAPS
    ]
    sizes = ["ours, MB", "torch, MB"]
    names = [f"`{name}`" for name in WORKLOADS]
    columns = [
        "training step, ms",
        "batch inference, ms",
        "one input, ms",
        "memory, MB",
        "build, s",
    ]
    return {
        "headline": gains(results, WORKLOADS, HEADLINES),
        "paper": gains(results, WORKLOADS, HEADLINES | FURTHER | AUGERINO),
        "defaults": gains(results, DEFAULTS, HEADLINES | FURTHER),
        "models": markdown(["workload", "row", *columns], *models),
        "layers": markdown(["layer", "forward", "forward and backward"], *layers),
        "floors": markdown(["op, forward", "ms", "floor, ms", "ratio"], *floors)
        + f"\n\nThe measured rates are {2 * rates['rate'] / 1e9:.0f} GFLOP/s and "
        f"{rates['bandwidth'] / 1e9:.0f} GB/s.",
        "growth": markdown(["input", "time", "memory"], *growth),
        "threads": markdown(["", *names], ["two threads against one", *threads]),
        "dense": markdown(
            ["copies × batch × classes × size", "ours, ms", "torch, ms", "times faster", *sizes],
            *dense,
        ),
    }


def chart(results: Results, path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, (title, how) in enumerate(list(HEADLINES.items())[:3]):
        each = [gain(results, name, how) for name in WORKLOADS]
        places = [place + 0.27 * (index - 1) for place in range(len(each))]
        color = ("#1f5fa8", "#6aa5dc", "#e0a040")[index]
        axes.bar_label(axes.bar(places, each, 0.25, label=title, color=color), fmt=times, size=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(WORKLOADS)), WORKLOADS)
    axes.set_ylabel("times faster")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    figure.savefig(path, dpi=130)


def main(path: str) -> None:
    run = json.loads(Path(path).read_text())
    results = read(run["benchmarks"])
    processor = (
        f"{run['machine_info']['cpu']['brand_raw']} ({extension.describe().rsplit(', ', 1)[0]})"
    )
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else processor
    packages = ["torch", "escnn", *["onnxruntime", "openvino"] * (DEVICE == "cpu")]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    (ROOT / "bench/results").mkdir(exist_ok=True)
    with open(ROOT / f"bench/results/{DEVICE}.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["table", "case", "row", *FIGURES, "device", "versions"])
        for key, result in results.items():
            figures = [f"{result[name]:.4g}" if name in result else "" for name in FIGURES]
            writer.writerow([*key, *figures, device, versions])

    parts = tables(results) | {"machine": f"Measured on {device}, with {versions}."}
    page = ROOT / ("docs/benchmarks.md" if DEVICE == "cpu" else "docs/benchmarks-cuda.md")
    if not page.exists():
        slots = (f"## {name}\n\n<!-- {DEVICE}: {name} -->\n<!-- end -->\n" for name in parts)
        page.write_text("\n".join(["# Benchmarks on a GPU\n", *slots]))
    fill(page, DEVICE, parts)
    fill(ROOT / "README.md", DEVICE, parts)
    chart(results, ROOT / f"docs/speed-{DEVICE}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
