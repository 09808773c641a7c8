"""The tables of the pages. Each function gives its lines, the heading first."""

from collections.abc import Callable, Mapping

from bench.pages import markdown
from bench.speed import comparisons as by
from bench.speed.comparisons import Comparison, megabytes, milliseconds, times, times_with_spread
from bench.speed.results import Results, Rows, table_in
from bench.speed.rows import AUGERINO, COPIES, ESCNN, OURS, PEERS, SHARES
from bench.speed.turns import mean_ratio

Lines = list[list[str]]

# Table 9 of the SANAIN paper: ms and MB on its GPU, by copies, alike for Augerino and Lila.
PAPER = dict(zip(COPIES, [(8, 1801), (12, 1891), (16, 2077), (21, 2841), (49, 4213)], strict=True))
PAPER_SANAIN = 6, 1871


def _cell(how: Comparison, rows: Rows, named: bool = False) -> str:
    gain = how.in_case(rows)
    if gain is None:
        return "not measured"
    return (
        f"{times_with_spread(gain.ratio)}, {gain.peer}" if named else times_with_spread(gain.ratio)
    )


def _mean_line(title: str, how: Comparison, results: Results) -> list[str]:
    ratios = {case: gain.ratio for case, gain in how.gains(results).items()}
    if not ratios:
        return [title, "not measured", "", ""]
    mean = f"**{times_with_spread(mean_ratio(ratios.values()))}**"
    if len(ratios) == 1:
        return [title, mean, "", f"`{next(iter(ratios))}`"]
    each = [found.median for found in ratios.values()]
    return [title, mean, f"{times(min(each))} to {times(max(each))}", f"{len(ratios)} networks"]


def headline(results: Results) -> Lines:
    lines = [_mean_line(title, how, results) for title, how in by.HEADLINES.items()]
    return [["times faster, or smaller", "geometric mean", "least to most", "on"], *lines]


def summary(results: Results) -> Lines:
    lines = [*headline(results), _mean_line("all threads against one", by.THREADS, results)]
    for case, gain in by.FIXED_COST.gains(results).items():
        title = "a step with next to no arithmetic, as a share of a real one"
        lines.append([title, f"**{by.percent_with_spread(gain.ratio)}**", "", f"`{case}`"])
    return lines


def copies(results: Results) -> Lines:
    heading = [
        *("copies", "Augerino, ms", "Lila, ms", "Augerino, MB", "Lila, MB"),
        *("Augerino's time over ours", "in the paper, ms", "in the paper, MB"),
    ]
    taken = table_in(results, "copies").get("affnist", {})
    sizes = table_in(results, "copies memory").get("affnist", {})
    lines = []
    for count, paper in PAPER.items():
        if (rows := [f"Augerino {count}", f"Lila {count}"])[1] in taken:
            line = [str(count), *(milliseconds(taken[row].median) for row in rows)]
            line += [megabytes(sizes[row].median) for row in rows]
            gain = _cell(Comparison("copies", rows[:1]), taken)
            lines.append([*line, gain, *(f"{figure:,}" for figure in paper)])
    if lines:
        ours = milliseconds(taken["ours"].median), "", megabytes(sizes["ours"].median), "", ""
        lines.append(["**SANAIN, 2**", *ours, *(f"{figure:,}" for figure in PAPER_SANAIN)])
    return [heading, *lines]


def training(results: Results) -> Lines:
    sizes, threads = table_in(results, "training memory"), table_in(results, "threads")
    lines = [
        [
            *(f"`{case}`", rows["ours"].note, milliseconds(rows["ours"].median)),
            *(_cell(by.TRAINING, rows), _cell(by.TRAINING_BEST, rows, named=True)),
            *(_cell(by.MEMORY, sizes.get(case, {})), _cell(by.THREADS, threads.get(case, {}))),
        ]
        for case, rows in table_in(results, "training").items()
    ]
    heading = ["workload", "batch", "ms", "against escnn", "against the best peer"]
    return [[*heading, "memory, against escnn", "against one thread"], *lines]


def inference(results: Results) -> Lines:
    single = table_in(results, "one input")
    lines = [
        [
            *(f"`{case}`", milliseconds(rows["ours"].median), _cell(by.INFERENCE, rows)),
            *(
                _cell(by.INFERENCE_BEST, rows, named=True),
                milliseconds(single[case]["ours"].median),
            ),
            *(_cell(by.OPENVINO, single[case]), _cell(by.ONE_INPUT_BEST, single[case], named=True)),
        ]
        for case, rows in table_in(results, "inference").items()
    ]
    heading = ["workload", "batch, ms", "against escnn", "against the best peer"]
    return [[*heading, "one input, ms", "against OpenVINO", "against the best peer"], *lines]


def losses(results: Results) -> Lines:
    lines = [
        [title, f"`{case}`", times_with_spread(gain.ratio), gain.peer]
        for title, how in by.AGAINST_THE_BEST.items()
        for case, gain in how.gains(results).items()
        if gain.ratio.median < 1
    ]
    if not lines and table_in(results, "training"):
        lines = [["none in this run", "", "", ""]]
    return [["step", "network", "our speed over the peer's", "peer"], *lines]


def _every(results: Results, table: str, spell: Callable[[float], str] = milliseconds) -> Lines:
    cases = table_in(results, table)
    lines = [
        [row, *(spell(rows[row].median) if row in rows else "" for rows in cases.values())]
        for row in (*OURS, *PEERS, AUGERINO)
        if any(row in rows for rows in cases.values())
    ]
    unit = "ms" if spell is milliseconds else "MB"
    return [[f"{table}, {unit}", *(f"`{case}`" for case in cases)], *lines]


def every_training(results: Results) -> Lines:
    return _every(results, "training")


def every_inference(results: Results) -> Lines:
    return _every(results, "inference")


def every_single(results: Results) -> Lines:
    return _every(results, "one input")


def every_memory(results: Results) -> Lines:
    return _every(results, "training memory", megabytes)


def command(results: Results) -> Lines:
    lines = []
    for case, described in table_in(results, "command").items():
        for step in ("training", "inference"):
            rows = table_in(results, table := f"command {step}")[case]
            first = [case, described[""].note] if step == "training" else ["", ""]
            ours = [step, rows["ours"].note, milliseconds(rows["ours"].median)]
            best = _cell(Comparison(table, PEERS, OURS), rows, named=True)
            lines.append([*first, *ours, _cell(Comparison(table, ESCNN), rows), best])
    return [
        ["data", "network", "", "batch", "ms", "against escnn", "against the best peer"],
        *lines,
    ]


def fixed_cost(results: Results) -> Lines:
    lines = [
        [f"`{case}`", *(text for r in rows.values() for text in (r.note, milliseconds(r.median)))]
        for case, rows in table_in(results, "fixed cost").items()
    ]
    return [["", "a real batch", "ms", "a tiny one", "ms"], *lines]


def growth(results: Results) -> Lines:
    lines = []
    for case, rows in table_in(results, "growth").items():
        sizes = table_in(results, "growth memory")[case]
        for row in list(rows)[1:]:
            how = Comparison("growth", [row], ["base"])
            lines.append([row, _cell(how, rows), _cell(how, sizes)])
    return [["input", "time", "memory"], *lines]


def shares(results: Results) -> Lines:
    both = table_in(results, "training shares"), table_in(results, "inference shares")
    lines = [
        [f"`{case}`", *(" / ".join(f"{100 * t[case][p].median:.0f}" for t in both) for p in SHARES)]
        for case in both[0]
    ]
    return [["% of training / of inference", *SHARES], *lines]


def layers(results: Results) -> Lines:
    both = table_in(results, "layer forward"), table_in(results, "layer training")
    how = Comparison("layer", ["dense"])
    lines = [[case, *(_cell(how, table[case]) for table in both)] for case in both[0]]
    return [["layer", "forward", "forward and backward"], *lines]


def floors(results: Results) -> Lines:
    how = Comparison("floor", ["ours"], ["floor"])
    lines = [
        [case, milliseconds(rows["ours"].median), _cell(how, rows)]
        for case, rows in table_in(results, "floor").items()
    ]
    rates = table_in(results, "rates").get("torch")
    if rates is None:
        return [[]]
    flops, bandwidth = 2 * rates["multiply-adds"].median / 1e9, rates["bytes"].median / 1e9
    floor = f"over its floor at {flops:.0f} GFLOP/s and {bandwidth:.0f} GB/s"
    return [["op, forward", "ms", floor], *lines]


def unwarp(results: Results) -> Lines:
    how, sizes = Comparison("unwarp", ["grid_sample"]), table_in(results, "unwarp memory")
    lines = [
        [case, milliseconds(rows["ours"].median), _cell(how, rows), _cell(how, sizes[case])]
        for case, rows in table_in(results, "unwarp").items()
    ]
    return [["copies × batch × classes × size", "ms", "times faster", "times smaller"], *lines]


def written(results: Results) -> Lines:
    calls = table_in(results, "written calls")
    lines = [
        [row, f"{calls[case][row].median:.0f}", milliseconds(result.median)]
        for case, rows in table_in(results, "written").items()
        for row, result in rows.items()
    ]
    return [["the network is", "Python calls in the package", "ms"], *lines]


def published(results: Results) -> Lines:
    lines = [
        [
            *(case, rows["before"].note),
            *(f"{1e3 * rows[row].median:,.0f}" for row in ("before", "after")),
            _cell(by.PUBLISHED, rows),
        ]
        for case, rows in table_in(results, "published").items()
    ]
    if ratios := [gain.ratio for gain in by.PUBLISHED.gains(results).values()]:
        mean = times_with_spread(mean_ratio(ratios))
        lines.append(["**geometric mean**", "", "", "", f"**{mean}**"])
    return [["model", "batch", "before, ms", "after, ms", "speed-up"], *lines]


def sweep(results: Results) -> Lines:
    kinds: dict[str, list[float]] = {}
    for case, gain in Comparison("sweep", ["before"], ["after"]).gains(results).items():
        kind = "convolutions" if "convolution" in case else "other layers"
        kinds.setdefault(kind, []).append(gain.ratio.median)
    lines = []
    for kind, ratios in kinds.items():
        ratios.sort()
        marks = (times(ratios[index]) for index in (0, len(ratios) // 2, -1))
        lines.append([kind, str(len(ratios)), *marks, str(sum(each < 0.95 for each in ratios))])
    return [["", "layers", "worst", "median", "best", "under 0.95×"], *lines]


def errors(results: Results) -> Lines:
    columns, lines = ["outputs", "gradients", "the original's own gradients"], []
    for kind, table in (("models", "published errors"), ("single layers", "sweep errors")):
        if cases := table_in(results, table).values():
            lines.append([kind, *(f"{max(r[name].median for r in cases):.0e}" for name in columns)])
    return [["", *columns], *lines]


Tables = Mapping[str, Callable[[Results], Lines]]  # by the name of their place in a page
BENCHMARKS: Tables = {
    each.__name__: each
    for each in (
        *(summary, copies, training, inference, command, losses, shares, fixed_cost),
        *(written, growth, floors, layers, unwarp),
        *(every_training, every_inference, every_single, every_memory),
    )
}
README: Tables = {"headline": headline}
ESCNN_GUIDE: Tables = {"models": published, "layers": sweep, "errors": errors}


def spelled(tables: Tables, results: Results) -> dict[str, str]:
    found = {name: table(results) for name, table in tables.items()}
    return {name: markdown(*t) if len(t) > 1 else "Not measured." for name, t in found.items()}
