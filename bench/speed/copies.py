"""Table 9 of the SANAIN paper: inference on affNIST, against Augerino and Lila with many copies."""

from collections.abc import Iterator
from functools import partial

import sanain_fast as sf
from bench.speed import memory, workloads
from bench.speed.results import Result, results_of
from bench.speed.rows import COPIES
from bench.speed.turns import Pace, Step
from bench.speed.workloads import DEVICE, ChannelsLast

WORKLOAD = "affnist"
SHAPE = (8 if DEVICE == "cpu" else 64, *workloads.input_shape(WORKLOAD)[1:])
TRAINING_SAMPLES = 50_000  # Lila asks for them, though only its training uses them
ROWS = ["ours", *(f"{method} {count}" for method in ("Augerino", "Lila") for count in COPIES)]


def _inference(row: str) -> Step:
    """Both baselines average a plain CNN of our channel counts. Lila's has no norms."""
    model = workloads.create(WORKLOAD)
    if row != "ours":
        method, copies = row.split()
        cnn = ChannelsLast(sf.models.plain(model.backbone, batch_norm=method == "Augerino"), 2)
        if method == "Augerino":
            model = sf.models.Augerino(cnn, int(copies), "averaged")
        else:
            model = sf.models.Lila(cnn, TRAINING_SAMPLES, int(copies))
    return workloads.inference(model.to(DEVICE), workloads.batch(SHAPE)[0])


def _peak(row: str) -> int:
    assert sf.models.Augerino and sf.models.Lila  # their imports belong to the idle process
    idle = memory.in_use()
    step = _inference(row)
    return memory.peak_of(step, step) - idle


def measure(case: str, pace: Pace) -> Iterator[Result]:
    """The case "most" has only Augerino at the most copies, and "all" has the whole table."""
    rows = ROWS if case == "all" else ["ours", f"Augerino {COPIES[-1]}"]
    shape = workloads.spelled(SHAPE)
    times = pace.times({row: _inference(row) for row in rows}, 0.2)
    yield from results_of("copies", WORKLOAD, times, shape)
    peaks = memory.in_fresh_processes({row: partial(_peak, row) for row in rows})
    yield from results_of("copies memory", WORKLOAD, peaks, shape)
