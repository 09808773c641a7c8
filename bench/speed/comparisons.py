"""The ratios that the benchmark quotes, and how they are spelled."""

from collections.abc import Sequence
from typing import NamedTuple

from bench.speed.results import Results, Rows, table_in
from bench.speed.rows import AUGERINO, COPIES, ESCNN, OURS, PEERS
from bench.speed.turns import Ratio, ratio


class Gain(NamedTuple):
    ratio: Ratio
    peer: str  # the row that came closest to ours


class Comparison(NamedTuple):
    """The best of `theirs` against the best of `ours`, in each case of a table."""

    table: str
    theirs: Sequence[str]
    ours: Sequence[str] = ("ours",)

    def in_case(self, rows: Rows) -> Gain | None:
        ours = [rows[row] for row in self.ours if row in rows]
        theirs = [rows[row] for row in self.theirs if row in rows]
        if not (ours and theirs):
            return None
        best = min(ours, key=lambda result: result.median)
        gains = (Gain(ratio(peer.values, best.values), peer.row) for peer in theirs)
        return min(gains, key=lambda gain: gain.ratio.median)

    def gains(self, results: Results) -> dict[str, Gain]:
        found = {case: self.in_case(rows) for case, rows in table_in(results, self.table).items()}
        return {case: gain for case, gain in found.items() if gain}


TRAINING = Comparison("training", ESCNN)
TRAINING_BEST = Comparison("training", PEERS, OURS)
INFERENCE = Comparison("inference", ESCNN)
INFERENCE_BEST = Comparison("inference", PEERS, OURS)
ONE_INPUT_BEST = Comparison("one input", PEERS, OURS)
OPENVINO = Comparison("one input", ["OpenVINO"], OURS)
MEMORY = Comparison("training memory", ["escnn"])
TWO_COPIES = Comparison("inference", [AUGERINO])
THREADS = Comparison("threads", ["one thread"], ["all threads"])
FIXED_COST = Comparison("fixed cost", ["tiny"], ["real"])
PUBLISHED = Comparison("published", ["before"], ["after"])

_MOST = f"{AUGERINO} {COPIES[-1]}"
HEADLINES = {
    f"inference, against Augerino with its {COPIES[-1]} copies": Comparison("copies", [_MOST]),
    "peak memory in that inference": Comparison("copies memory", [_MOST]),
    "inference, against Augerino with 2 copies": TWO_COPIES,
    "training step, against escnn": TRAINING,
    "inference, against escnn": INFERENCE,
    "peak training memory, against escnn": MEMORY,
    "training step, against the best peer": TRAINING_BEST,
    "inference, against the best peer": INFERENCE_BEST,
    "one input, against OpenVINO": OPENVINO,
    "training step of a published escnn model, after `accelerate`": PUBLISHED,
}
AGAINST_THE_BEST = {
    "training": TRAINING_BEST,
    "inference": INFERENCE_BEST,
    "one input": ONE_INPUT_BEST,
    "the command's training": Comparison("command training", PEERS, OURS),
    "the command's inference": Comparison("command inference", PEERS, OURS),
    "training after `accelerate`": PUBLISHED,
}


def _digits(value: float) -> int:
    return 0 if value >= 9.95 else 1 if value >= 1.995 else 2


def times(value: float) -> str:
    return f"{value:.{_digits(value)}f}×"


def times_with_spread(found: Ratio) -> str:
    """The spread is half the interquartile range. A single measurement has none."""
    if found.low == found.high:
        return times(found.median)
    digits = max(_digits(found.median), 1)
    return f"{times(found.median)} ± {(found.high - found.low) / 2:.{digits}f}"


def percent_with_spread(found: Ratio) -> str:
    return f"{found.median:.1%} ± {50 * (found.high - found.low):.1f}"


def milliseconds(seconds: float) -> str:
    value = 1e3 * seconds
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}"
