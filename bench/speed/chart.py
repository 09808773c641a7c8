"""The benchmarks' chart: the time by copies, and the gains by workload."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.speed import comparisons as by
from bench.speed.results import Results, table_in
from bench.speed.rows import COPIES

BLUE, PALE, AMBER, GREY = "#1f5fa8", "#6aa5dc", "#e0a040", "#666666"
BARS = {
    "training, against escnn": (by.TRAINING, BLUE),
    "inference, against escnn": (by.INFERENCE, PALE),
    "training, against the best peer": (by.TRAINING_BEST, AMBER),
}


def _copies(axes: Axes, results: Results) -> None:
    rows = table_in(results, "copies").get("affnist", {})
    for method, style in (("Augerino", "o-"), ("Lila", "s:")):
        if counts := [count for count in COPIES if f"{method} {count}" in rows]:
            taken = [1e3 * rows[f"{method} {count}"].median for count in counts]
            axes.plot(counts, taken, style, color=GREY, markersize=4, label=method)
    if rows:
        axes.plot([2], [1e3 * rows["ours"].median], "o", color=BLUE, label="SANAIN, ours")
        axes.legend(frameon=False, fontsize=8)
    axes.set(xscale="log", yscale="log", xlabel="copies", ylabel="inference on affnist, ms")
    axes.set_xticks(COPIES, map(str, COPIES))
    axes.set_xticks([], minor=True)


def _workloads(axes: Axes, results: Results) -> None:
    names = list(table_in(results, "training"))
    for index, (title, (how, color)) in enumerate(BARS.items()):
        if ratios := {case: gain.ratio for case, gain in how.gains(results).items()}:
            places = [names.index(case) + 0.28 * (index - 1) for case in ratios]
            heights = [each.median for each in ratios.values()]
            below = [each.median - each.low for each in ratios.values()]
            above = [each.high - each.median for each in ratios.values()]
            whiskers = {"yerr": [below, above], "error_kw": {"linewidth": 0.8}}
            axes.bar(places, heights, 0.26, label=title, color=color, **whiskers)
            axes.legend(
                frameon=False, fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3
            )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(names)), names, fontsize=8, rotation=20)
    axes.set_ylabel("times faster")


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 2.6))
    _copies(left, results)
    _workloads(right, results)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
