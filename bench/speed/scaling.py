"""How our training step shrinks with threads, and how it grows with its input."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from bench.speed import memory, workloads
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace, Step, Turn, in_turns, timed
from bench.speed.workloads import DENSE, DEVICE, spelled

# A real batch, and one on which the same layers have next to no arithmetic.
REAL_AND_TINY = {
    "compact64": ((32, 1, 40, 40), (2, 1, 8, 8)),
    "unet": ((8, 3, 64, 64), (2, 3, 8, 8)),
}
GROWN = {
    "base": (8, 1, 96, 96),
    "10× the batch": (80, 1, 96, 96),
    "10× the pixels": (8, 1, 288, 320),
}


def _step(workload: str, shape: Sequence[int]) -> Step:
    model = workloads.create(workload, shape[1]).to(DEVICE)
    return workloads.training_step(model, *workloads.batch(shape, workload in DENSE))


def threads(workload: str, pace: Pace) -> Iterator[Result]:
    shape = workloads.input_shape(workload)

    def on(count: int) -> Turn:
        turn = timed(_step(workload, shape), 0.2)

        def with_these_threads() -> float:
            torch.set_num_threads(count)
            return turn()

        return with_these_threads

    turns = {"one thread": on(1), "all threads": on(torch.get_num_threads())}
    if pace.warms_up:
        in_turns(turns, 1)
    return results_of("threads", workload, in_turns(turns, 2 * pace.rounds), spelled(shape))


def fixed_cost(workload: str, pace: Pace) -> Iterator[Result]:
    torch.set_num_threads(1)
    shapes = dict(zip(("real", "tiny"), REAL_AND_TINY[workload], strict=True))
    steps = {row: _step(workload, shape) for row, shape in shapes.items()}
    for row, seconds in pace.times_of_short(steps, 0.1).items():
        yield Result("fixed cost", workload, row, seconds, spelled(shapes[row]))


def growth(workload: str, pace: Pace) -> Iterator[Result]:
    steps = {row: _step(workload, shape) for row, shape in GROWN.items()}
    yield from results_of("growth", workload, pace.times(steps, 0.2))
    peaks = {row: partial(memory.training_peak, "ours", workload, GROWN[row]) for row in GROWN}
    yield from results_of("growth memory", workload, memory.in_fresh_processes(peaks))
