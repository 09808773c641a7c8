"""The rules that fit a run to its memory and to `--minutes`. They measure the whole model."""

import math
from collections.abc import Collection

import numpy as np

from sanain_fast.data.dataset import Data
from sanain_fast.runs.run_folder import Config
from sanain_fast.training import pace
from sanain_fast.training.planning import defaults
from sanain_fast.training.planning.decisions import Choices
from sanain_fast.training.planning.memory import Memory
from sanain_fast.training.world import World

_GROWTH = 1.5  # a step costs about the width to this power
_WIDTHS = (0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_VIEWS, _STEPS = 30, (2_500, 40_000)  # a width must see each sample so often, within these steps
_VALIDATION_SHARE, _EPOCHS = 0.04, (3, 20)  # of the time, within these bounds


def width_for(steps: float, steps_an_epoch: float) -> float:
    """Return the widest model that still gets enough steps, given those of a width of 1."""
    enough = np.clip(_VIEWS * steps_an_epoch, *_STEPS)
    return max((w for w in _WIDTHS if steps / w**_GROWTH >= enough), default=_WIDTHS[0])


def choices(
    config: Config, data: Data, free: Collection[str], world: World, started: float
) -> Choices:
    """Choose those of the width, the epochs and the micro-batch that are `free`."""
    settings, task, memory = config.settings, config.task, Memory(config, world)
    if settings.minutes and not settings.freeze:
        timed = config.with_settings(micro_batch=settings.micro_batch or memory.fitting)
        costs, width = pace.costs_of(timed, data, world), settings.width
        left = min(world.gather(started + 60 * settings.minutes - pace.clock()))
        seconds = max(left, 0) / ((settings.folds or 0) + 1)
        widened = str(settings.backbone).startswith(defaults.WIDENED)
        if widened and "width" in free and defaults.is_tuned(settings):
            whole = settings.crop ** len(config.preprocessing.size)  # a crop counts for its share
            steps = seconds / costs.step * settings.width**_GROWTH * whole
            width = width_for(steps, config.samples["train"] / settings.batch_size)
            yield "width", width, "no wider model gets enough steps in the time"
        # After an epoch, the model sees the validation split and the samples for its norms.
        seen = config.samples["val"] + 256 / (task.worth * task.cover)
        each = seen * costs.sample * (width / settings.width) ** _GROWTH
        epochs = int(np.clip(math.floor(_VALIDATION_SHARE * seconds / each), *_EPOCHS))
        yield "epochs", epochs, "more would spend too much of the time on validation"
        if width != settings.width:
            memory = Memory(config.with_settings(width=width), world)
    in_parts = "micro_batch" in free and memory.batch > memory.fitting
    if in_parts:
        yield "micro_batch", memory.fitting, "a whole batch would take too much memory"
    memory.warn(memory.fitting if in_parts else settings.micro_batch)
