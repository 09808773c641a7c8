"""Put a report of gpu_check.py on record, and write the record's tables into the manual."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.pages import ROOT, fill, markdown
from bench.speed.comparisons import times
from bench.speed.workloads import WORKLOADS, spelled

RECORD = ROOT / "bench/results/gpu.jsonl"
PAGES = ("README.md", "docs/gpu.md", "docs/gpu-kernels.md")
PRECISIONS = ("float32", "bfloat16")
ROUTES = ("dense", "registers", "harmonic", "rows+matmul")
PATCHES = "patches (triton)"

Row = dict[str, Any]


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def kept(row: Row) -> Row:
    """Leave out the profiles, and all trials but those of a workload's first layer."""
    short = {key: row[key] for key in row if key not in ("kernels", "trials", "calls")}
    first = [each for each in row.get("trials", ()) if PATCHES in each or each["op"] == "warp_conv"]
    return short | {"trials": first} if row.get("net") == "ours" else short


def ms(row: Row, way: str) -> float:
    return row[f"{way}_ms"][1]


def best(row: Row) -> float:
    return min(row[key][1] for key in row if key.endswith("_ms"))


def steps(rows: list[Row]) -> dict[str, dict[str, Row]]:
    return {
        name: {row["net"]: row for row in rows if row["unit"] == name and "net" in row}
        for name in WORKLOADS
    }


def workload_ratios(nets: dict[str, Row]) -> tuple[float, float, float]:
    ours, escnn = nets["ours"], nets["escnn"]
    memory = escnn["peak_mib"] / ours["peak_mib"]
    return best(escnn) / ms(ours, "graphed"), best(nets["dense"]) / ms(ours, "graph"), memory


def workloads(rows: list[Row]) -> str:
    head = ["network", "escnn, ms", "plain CNN, ms", "ours, eager, ms", "`graphed`, ms"]
    ratios = "against escnn", "against the plain CNN", "memory, against escnn"
    lines = [[*head, "one graph, ms", *ratios]]
    for name, nets in steps(rows).items():
        ours = (ms(nets["ours"], way) for way in ("eager", "graphed", "graph"))
        spent = (f"{each:.1f}" for each in (best(nets["escnn"]), best(nets["dense"]), *ours))
        lines.append([f"`{name}`", *spent, *map(times, workload_ratios(nets))])
    return markdown(*lines)


def models(rows: list[Row]) -> dict[str, dict[str, Row]]:
    found: dict[str, dict[str, Row]] = {}
    for row in rows:
        if "library_ms" in row:
            found.setdefault(row["unit"], {})[row["dtype"]] = row
    return found


def gains(rows: list[Row], dtype: str, way: str) -> list[float]:
    return [ms(each[dtype], "library") / ms(each[dtype], way) for each in models(rows).values()]


def published(rows: list[Row]) -> str:
    ways, means = ("accelerated", "graphed"), ["**geometric mean**", ""]
    lines = [["model", "batch"]]
    lines += [[name, spelled(each["float32"]["batch"])] for name, each in models(rows).items()]
    for dtype in PRECISIONS:
        lines[0] += [f"{dtype}: before, ms", "`accelerate`", "and `graphed`"]
        columns = [gains(rows, dtype, way) for way in ways]
        for line, each, *ratios in zip(lines[1:], models(rows).values(), *columns, strict=True):
            line += [f"{ms(each[dtype], 'library'):.0f}", *map(times, ratios)]
        means += ["", *(f"**{times(geometric_mean(column))}**" for column in columns)]
    return markdown(*lines, means)


def headline(rows: list[Row]) -> str:
    escnn, plain, memory = zip(*map(workload_ratios, steps(rows).values()), strict=True)
    compared = {
        "training step, against escnn": escnn,
        "peak training memory, against escnn": memory,
        "training step, against a compiled plain CNN of the same width": plain,
    }
    for dtype in PRECISIONS:
        title = f"a published escnn model in {dtype}, after `accelerate` and `graphed`"
        compared[title] = gains(rows, dtype, "graphed")
    lines = [["times faster, or smaller", "geometric mean", "least to most", "on"]]
    for title, ratios in compared.items():
        mean, spread = (
            times(geometric_mean(ratios)),
            f"{times(min(ratios))} to {times(max(ratios))}",
        )
        lines.append([title, f"**{mean}**", spread, f"{len(ratios)} networks"])
    return markdown(*lines)


def layers(rows: list[Row]) -> str:
    calls: dict[str, dict[str, Row]] = {}
    for row in rows:
        if row["stage"] == "ops" and row["unit"] == "wide":
            calls.setdefault(str(row["arguments"]), {})[row["backend"]] = row
    lines = [["fields", "kernel", "input", "cuDNN alone, µs", *ROUTES]]
    for routes in calls.values():
        cudnn = ms(routes["cuDNN alone"], "graph")
        (batch, _, *sides), weight, _, field, _, size, *_ = routes["cuDNN alone"]["arguments"]
        cells = [f"{weight[0]} `{field}`", spelled([size] * len(sides)), spelled([batch, *sides])]
        cells.append(f"{1e3 * cudnn:,.0f}")
        for name in ROUTES:
            row = routes.get(f"{name} (triton)")
            share = "" if row is None else f"{ms(row, 'graph') / cudnn:.2f}"
            wins = share.startswith("0") and name != "dense"  # which is cuDNN itself
            cells.append(f"**{share}**" if wins else share)
        lines.append(cells)
    return markdown(*lines)


def first_layers(rows: list[Row]) -> str:
    columns = {
        "`steerable_conv`: dense": ("steerable_conv", "dense (triton)"),
        "patches": ("steerable_conv", PATCHES),
        "`warp_conv`: fused": ("warp_conv", "dense (triton)"),
        "apart": ("warp_conv", "apart"),
    }
    lines = [["first layer of, µs", *columns]]
    for name, nets in steps(rows).items():
        trials = {trial["op"]: trial for trial in nets["ours"]["trials"]}
        cells = (
            f"{trials[op][route][0]:,}" if op in trials else "" for op, route in columns.values()
        )
        lines.append([f"`{name}`", *cells])
    return markdown(*lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, nargs="?", help="replaces the record")
    if report := parser.parse_args().report:
        measured = [row for row in read(report) if "device" in row]
        if faults := [row for row in measured if "fault" in row]:
            parser.error(f"{faults[0]['unit']} has a fault: {faults[0]['fault']}")
        rows = [kept(row) for row in measured if any(key.endswith("_ms") for key in row)]
    else:
        rows = read(RECORD)
    tables = headline, workloads, published, layers, first_layers
    parts = {table.__name__: table(rows) for table in tables}
    RECORD.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    for page in PAGES:
        fill(ROOT / page, "gpu", parts)


if __name__ == "__main__":
    main()
