"""How a run fits itself into `--minutes`.

Its epochs are equal shares of the time. Each takes as many steps as the speed of the last one
allows, so the schedule ends on time though the machine's speed changes.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from sanain_fast.data.dataset import Data
from sanain_fast.runs.methods import Method
from sanain_fast.runs.run_folder import Config
from sanain_fast.training.augment import Augmentation
from sanain_fast.training.replay import Replay
from sanain_fast.training.step import Step
from sanain_fast.training.world import World

REPORT_SHARE = 0.05  # of the time
_CLOSING_SECONDS = 3  # to draw the charts and exit
_TIMED_SECONDS = 0.5

clock = time.monotonic


@dataclass
class Costs:
    """Seconds for one training step, and for one sample in `eval()`."""

    step: float
    sample: float


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    work()  # the first call builds tables, and on a GPU tries the kernels
    calls, start = 0, clock()
    while not calls or (calls < 5 and clock() - start < _TIMED_SECONDS):
        work()
        torch.get_device_module(device).synchronize()
        calls += 1
    return max(clock() - start, 1e-9) / calls


def measure(method: Method, batch: tuple[torch.Tensor, torch.Tensor], world: World) -> Costs:
    """Time a method that is then thrown away on one process's batch. All get the slowest's."""
    settings, device = method.settings, world.device
    x, target = (tensor.to(device) for tensor in batch)
    step = Step(
        method.to(device), method.task.batch_score, device, settings.micro_batch, settings.precision
    )
    augment = Augmentation(settings, method.shape, device)

    def work() -> None:
        step(*augment(x, target, method.task))

    if device.type == "cuda" and method.capturable:  # as the run will; it gives any notice itself
        seconds = _seconds(Replay(work, device, lambda reason: None).warmed_up(), device)
    else:
        seconds = _seconds(work, device)
    part = x[: settings.micro_batch or len(x)]
    with torch.no_grad():
        sample = _seconds(lambda: method.model.eval()(part), device) / (len(part) * world.size)
    found = world.gather((seconds, sample * method.task.cover))
    return Costs(*map(max, zip(*found, strict=True)))


def costs_of(config: Config, data: Data, world: World) -> Costs:
    train = data.splits["train"]
    size = max(min(config.settings.batch_size, len(train) * config.task.draws) // world.size, 1)
    return measure(config.method(), train.batch(np.arange(size)), world)


class Pace:
    """Gives out the steps that fit before `deadline`, with time left to test and to report.

    The model must then see `more` samples, beside the validation and test splits.
    """

    def __init__(
        self, deadline: float, costs: Costs, samples: Mapping[str, int], world: World, more: int = 0
    ) -> None:
        self.deadline, self.costs, self.samples, self.world = deadline, costs, samples, world
        self.more = more
        self.report_seconds = REPORT_SHARE * max(deadline - clock(), 0)
        self.between = samples["val"] * costs.sample  # what an epoch takes beside its steps

    def steps(self, epochs_left: int) -> int:
        scoring = (self.samples["val"] + self.samples["test"] + self.more) * self.costs.sample
        closing = scoring + self.report_seconds + _CLOSING_SECONDS
        share = (self.deadline - closing - clock()) / epochs_left - self.between
        return min(self.world.gather(max(1, math.floor(share / self.costs.step))))

    def probes(self, variants: int) -> int:
        """Return for how many samples the report has time to predict so many variants."""
        return math.floor(self.report_seconds / (variants * self.costs.sample))

    def learn(self, steps: int, stepping: float, validating: float, whole: float) -> None:
        """Take the seconds of an epoch's steps, of its validation, and of all of it."""
        self.costs = Costs(max(stepping, 1e-9) / steps, max(validating, 1e-9) / self.samples["val"])
        self.between = whole - stepping
