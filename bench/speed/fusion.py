"""What planning costs: one input through a network of 13 layers, written in three ways."""

from collections.abc import Iterator

import sanain_fast as sf
from bench.speed import workloads
from bench.speed.results import Result
from bench.speed.turns import Pace
from tests.fusion import networks


def measure(case: str, pace: Pace) -> Iterator[Result]:
    models = {
        "the named backbone": networks.named(),
        "built from `Sequential` and `Residual`": networks.own(),
        "written in escnn and accelerated, with more multiplies": sf.accelerate(
            networks.in_escnn()
        ),
    }
    x, _ = workloads.batch((1, 3, 32, 32))
    steps = {row: workloads.inference(model, x) for row, model in models.items()}
    for row, seconds in pace.times_of_short(steps, 0.05).items():
        with networks.python_calls() as calls:
            steps[row]()
        yield Result("written", case, row, seconds)
        yield Result("written calls", case, row, [len(calls)])
