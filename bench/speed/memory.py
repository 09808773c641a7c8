"""Peak memory, each figure measured in a fresh process (Linux)."""

import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from bench.speed import workloads
from bench.speed.processes import isolated
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace, Step
from bench.speed.workloads import DEVICE


def _resident(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def in_use() -> int:
    gc.collect()
    return torch.cuda.memory_allocated() if DEVICE == "cuda" else _resident("VmRSS")


def peak_of(*steps: Step) -> int:
    """Return the most bytes that the process holds during these steps."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    for step in steps:
        step()
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else _resident("VmHWM")


def in_fresh_processes(rows: Mapping[str, Callable[[], int]]) -> dict[str, list[float]]:
    """Nothing is timed, so on a CPU two run at once, and their idle threads sleep."""
    sleeping = mock.patch.dict(os.environ, OMP_WAIT_POLICY="passive")
    with sleeping, ThreadPoolExecutor(2 if DEVICE == "cpu" else 1) as pool:
        peaks = pool.map(isolated, rows.values())
        return {row: [peak] for row, peak in zip(rows, peaks, strict=True)}


def training_peak(row: str, workload: str, shape: Sequence[int]) -> int:
    """Return the bytes of the model and two of its steps, above those of the idle process."""
    import sanain_fast.models  # noqa: F401

    if row == "escnn":
        from tests.escnn_twin import twin
    # An optimiser imports much of torch on first use, which belongs to the idle process.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).zero_grad()
    idle = in_use()

    model = workloads.create(workload)
    if row == "escnn":
        model = workloads.around(twin(model.backbone), model)
    step = workloads.training_step(
        model.to(DEVICE), *workloads.batch(shape, workload in workloads.DENSE), row
    )
    return peak_of(step, step) - idle


def measure(workload: str, pace: Pace) -> Iterator[Result]:
    shape = workloads.input_shape(workload)
    rows = ("ours", "escnn") if workloads.HAS_ESCNN else ("ours",)
    peaks = in_fresh_processes({row: partial(training_peak, row, workload, shape) for row in rows})
    return results_of("training memory", workload, peaks, workloads.spelled(shape))
