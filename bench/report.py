"""Turn pytest-benchmark's JSON into the committed results, the docs' tables and their chart.

python -m bench.report BENCHMARK.json
"""

import csv
import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from bench.pages import ROOT, fill, markdown
from bench.workloads import DEVICE, WORKLOADS
from sanain_fast.ops import extension

Results = dict[tuple[str, str, str], dict[str, Any]]  # by table, case and row
FIGURES = ["median", "q1", "q3", "rounds", "memory", "build", "floor", "rate", "bandwidth"]
ESCNN = ("escnn", "escnn compile", "escnn export")
HEADLINES = {
    "training step, against the faster escnn": ("training", "median", ESCNN),
    "batch inference, against the fastest escnn": ("batch", "median", ESCNN),
    "batch inference, against Augerino with 2 copies": ("batch", "median", ["Augerino 2"]),
    "peak training memory, against escnn": ("footprint", "memory", ["escnn"]),
    "building the model, against escnn": ("footprint", "build", ["escnn"]),
}


def read(benchmarks: list[dict[str, Any]]) -> Results:
    results = {}
    for benchmark in benchmarks:
        info = benchmark["extra_info"]
        figures = info if info["table"] == "footprint" else benchmark["stats"] | info
        key = info["table"], info["case"], info["row"]
        results[key] = {name: figures[name] for name in FIGURES if name in figures}
    return results


def milliseconds(result: dict[str, Any] | None) -> str:
    if result is None:
        return ""
    value, spread = 1e3 * result["median"], 5e2 * (result["q3"] - result["q1"])
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{digits}f} ± {spread:,.{digits}f}"


def gain(results: Results, workload: str, table: str, figure: str, peers: Any) -> float:
    keys = [(table, workload, peer) for peer in peers]
    best = min(results[key][figure] for key in keys if key in results)
    return best / results[table, workload, "ours"][figure]


def cases(results: Results, table: str) -> list[str]:
    return list(dict.fromkeys(case for name, case, _ in results if name == table))


def ratio(results: Results, table: str, case: str, over: str, under: str, figure: str) -> str:
    return f"{results[table, case, over][figure] / results[table, case, under][figure]:.2f}×"


def tables(results: Results) -> dict[str, str]:
    headline = [
        [title, *(f"{gain(results, name, *how):.1f}×" for name in WORKLOADS)]
        for title, how in HEADLINES.items()
    ]
    models = []
    for _, name, row in (key for key in results if key[0] == "batch"):
        times = [milliseconds(results.get((t, name, row))) for t in ("training", "batch", "single")]
        size = results.get(("footprint", name, row))
        sizes = [f"{size['memory'] / 1e6:,.0f}", f"{size['build']:.3f}"] if size else ["", ""]
        models.append([f"`{name}`", row, *times, *sizes])
    passes = ("layer forward", "layer training")
    layers = [
        [case, *(ratio(results, table, case, "dense", "ours", "median") for table in passes)]
        for case in cases(results, passes[0])
    ]
    floors = [
        [case, milliseconds(r), f"{1e3 * r['floor']:.2f}", f"{r['median'] / r['floor']:.1f}×"]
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
    escnn, ours = (r for key, r in sorted(results.items()) if key[0] == "accelerate")
    names = [f"`{name}`" for name in WORKLOADS]
    columns = [
        "training step, ms",
        "batch inference, ms",
        "one input, ms",
        "memory, MB",
        "build, s",
    ]
    return {
        "headline": markdown(["times faster, or smaller", *names], *headline),
        "models": markdown(["workload", "row", *columns], *models),
        "layers": markdown(["layer", "forward", "forward and backward"], *layers),
        "floors": markdown(["op, forward", "ms", "floor, ms", "ratio"], *floors)
        + f"\n\nThe measured rates are {2 * rates['rate'] / 1e9:.0f} GFLOP/s and "
        f"{rates['bandwidth'] / 1e9:.0f} GB/s.",
        "growth": markdown(["input", "time", "memory"], *growth),
        "threads": markdown(["", *names], ["two threads against one", *threads]),
        "accelerate": markdown(
            ["escnn, ms", "accelerated, ms", "ratio"],
            [milliseconds(escnn), milliseconds(ours), f"{escnn['median'] / ours['median']:.1f}×"],
        ),
    }


def chart(results: Results, path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, (title, how) in enumerate(list(HEADLINES.items())[:3]):
        gains = [gain(results, name, *how) for name in WORKLOADS]
        places = [place + 0.27 * (index - 1) for place in range(len(gains))]
        color = ("#1f5fa8", "#6aa5dc", "#e0a040")[index]
        axes.bar_label(axes.bar(places, gains, 0.25, label=title, color=color), fmt="%.1f×", size=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(WORKLOADS)), WORKLOADS)
    axes.set_ylabel("times faster")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    figure.savefig(path, dpi=130)


def main(path: str) -> None:
    run = json.loads(Path(path).read_text())
    results = read(run["benchmarks"])
    processor = (
        f"{run['machine_info']['cpu']['brand_raw']} ({extension.describe().rsplit(', ', 1)[0]})"
    )
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else processor
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "escnn", "sanain-fast"))
    (ROOT / "bench/results").mkdir(exist_ok=True)
    with open(ROOT / f"bench/results/{DEVICE}.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["table", "case", "row", *FIGURES, "device", "versions"])
        for key, result in results.items():
            figures = [f"{result[name]:.4g}" if name in result else "" for name in FIGURES]
            writer.writerow([*key, *figures, device, versions])

    parts = tables(results) | {"machine": f"Measured on {device}, with {versions}, in float32."}
    page = ROOT / ("docs/benchmarks.md" if DEVICE == "cpu" else "docs/benchmarks-cuda.md")
    if not page.exists():
        slots = (f"## {name}\n\n<!-- {DEVICE}: {name} -->\n<!-- end -->\n" for name in parts)
        page.write_text("\n".join(["# Benchmarks on a GPU\n", *slots]))
    fill(page, DEVICE, parts)
    fill(ROOT / "README.md", DEVICE, parts)
    chart(results, ROOT / f"docs/speed-{DEVICE}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
