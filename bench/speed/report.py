"""Rewrite the pages' tables and their chart from the stored results.

python -m bench.speed.report [cpu | cuda]
"""

import math
import sys
from pathlib import Path

from bench.pages import ROOT, fill
from bench.speed import chart, tables
from bench.speed.results import Results, read, table_in


def stored(device: str) -> Path:
    return ROOT / f"bench/results/{device}.csv"


def conditions(results: Results) -> str:
    """Say what the figures were measured on, and what is missing from them."""
    sentences = [rows[""].note for rows in table_in(results, "machine").values()]
    if taken := [rows[""].median for rows in table_in(results, "duration").values()]:
        sentences.append(f"The run took {math.ceil(sum(taken) / 60)} min.")
    if missing := table_in(results, "missing"):
        sentences.append(f"Not measured: {', '.join(f'`{job}`' for job in missing)}.")
    return " ".join(sentences)


def rewrite(results: Results, device: str, root: Path = ROOT) -> None:
    machine = {"machine": conditions(results)}
    parts = machine | tables.spelled(tables.BENCHMARKS, results)
    if device == "cpu":
        fill(root / "docs/benchmarks.md", device, parts)
        fill(root / "README.md", device, machine | tables.spelled(tables.README, results))
        fill(root / "docs/escnn.md", "peers", tables.spelled(tables.ESCNN_GUIDE, results))
    else:
        head = "# Benchmarks on a GPU\n\n[The CPU's page](benchmarks.md) explains each table."
        sections = [f"## {name}\n\n{text}" for name, text in parts.items()]
        page = "\n\n".join([head, f"![A chart of the gains](speed-{device}.png)", *sections])
        (root / f"docs/benchmarks-{device}.md").write_text(f"{page}\n", encoding="utf-8")
    chart.draw(results, root / f"docs/speed-{device}.png")


if __name__ == "__main__":
    (device,) = sys.argv[1:] or ["cpu"]
    rewrite(read(stored(device)), device)
