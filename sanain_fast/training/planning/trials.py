"""Short trainings of a small network, which show on validation data what a setting is worth."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sanain_fast.data.dataset import Data
from sanain_fast.data.sources import catalogue
from sanain_fast.runs.backbones import compact_backbone
from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks import class_scores
from sanain_fast.training import pace
from sanain_fast.training.loop import Trainer, seed_torch
from sanain_fast.training.planning import defaults, reading
from sanain_fast.training.planning.decisions import Decisions
from sanain_fast.training.planning.facts import Facts
from sanain_fast.training.world import World

# The run's settings that a trial's network takes over.
KEPT = (
    *("task", "seed", "pose", "augment", "crop", "fill", "max_shift", "mirrors"),
    *("batch_size", "balance", "label_smoothing", "precision", "zoom"),
)
_OF_A_FRAME = (
    *("method", "init_range"),
    *("frame", "frame_share", "frame_side", "frame_reach", "frame_head"),
)
_STEPS = (100, 200)  # a tenth of the run's, within these bounds
_TIME_SHARE = 0.025  # of `--minutes`, for each trial
_PIXELS = 2**22  # at once, which bounds the memory
_CORNER = 0.4  # of each side


def _small(settings: Settings, shape: tuple[int, ...]) -> Settings:
    """Keep how the samples are shown, and replace the run's model and its optimiser."""
    small = Settings(
        **{name: getattr(settings, name) for name in KEPT},
        micro_batch=settings.micro_batch or max(_PIXELS // math.prod(shape[1:]), 4),
        method="backbone",
        backbone=compact_backbone(settings.seen(shape)),
        group="C4" if len(shape) == 3 else None,
        width=1.0 if len(shape) == 3 else 0.5,
        epochs=1,
        learning_rate=1e-2,
    )
    if not settings.framed:
        return small
    kept = {name: getattr(settings, name) for name in _OF_A_FRAME}
    return replace(small, **kept, copies=1, fixed_range=True)


class Trial:
    """A small network for the `facts`' excerpt, shown its samples as a run's `settings` say.

    It is trained when it is first asked something, for a small share of what the run has.
    """

    def __init__(self, settings: Settings, facts: Facts, world: World, run_steps: int) -> None:
        self.settings, self.facts, self.world, self.run_steps = settings, facts, world, run_steps
        splits = facts.read_once if world.device.type == "cpu" else facts.excerpt.splits
        self.train, self.val = splits["train"], splits["val"]
        self.shape, self.task = facts.shape, facts.task

    def with_seed(self, seed: int) -> "Trial":
        return Trial(replace(self.settings, seed=seed), self.facts, self.world, self.run_steps)

    @cached_property
    def trainer(self) -> Trainer:
        small, world = _small(self.settings, self.shape), self.world
        method = partial(method_named(small.method), small, self.shape, self.task, len(self.train))
        seed_torch(small.seed)
        trainer = Trainer(method().to(world.device), world, workers=0)
        steps = min(max(self.run_steps // 10, _STEPS[0]), _STEPS[1])
        if minutes := self.settings.minutes:
            cost = pace.measure(method(), self.train.batch(np.arange(trainer.batch_size)), world)
            steps = min(steps, math.ceil(_TIME_SHARE * 60 * minutes / cost.step))
        else:
            steps = min(steps, self.run_steps)
        trainer.epoch(1, self.train, tqdm(disable=True), steps)
        return trainer

    def losses(self) -> Tensor:
        """Return each validation sample's loss."""
        return self._losses

    @cached_property
    def _losses(self) -> Tensor:
        return self.task.sample_losses(self.trainer.outputs(self.val), self.val.labels)

    def corner_auc(self) -> float:
        """Return how well one corner of a sample tells its class from the most similar one.

        This is the mean AUC over the classes. It is about 0.5 if what decides the class lies in
        the middle or in one small place, and also if the trial has learned nothing.
        """
        ends = product((0, 1), repeat=self.facts.axes)
        corners = [replace(self.val, finish=partial(_corner, each)) for each in ends]
        logits = torch.cat([self.trainer.outputs(corner) for corner in corners]).double()
        labels = torch.as_tensor(self.val.labels).repeat(len(corners))
        rows = {own: logits[labels == own] for own in labels.unique().tolist()}

        def auc(own: int, other: int) -> float:
            leads = [rows[each][:, own] - rows[each][:, other] for each in (own, other)]
            return class_scores.auc(leads[0], leads[1].sort().values)

        hardest = [min((auc(a, b) for b in rows if b != a), default=0.5) for a in rows]
        return float(np.mean(hardest))


class Trials:
    """The trials of one run, each made once.

    `found` is its data as it was read, and `free` names the settings that no flag gave.
    """

    def __init__(
        self, decisions: Decisions, found: Data, facts: Facts, world: World, free: Collection[str]
    ) -> None:
        self.free = free
        self.decisions, self.found, self.facts, self.world = decisions, found, facts, world
        self._facts = {reading.of_the_input(decisions.settings): facts}
        self._trials: dict[Settings, Trial] = {}

    def trial(self, **changes: object) -> Trial:
        """Return the trial of the decisions so far and `changes`, with defaults for the rest."""
        supposed = Decisions(self.decisions.values | changes)
        facts = self._facts_under(supposed.settings)
        defaults.complete(supposed, facts)
        settings = supposed.settings
        steps = settings.epochs * max(self.facts.samples // settings.batch_size, 1)
        return self._trials.setdefault(settings, Trial(settings, facts, self.world, steps))

    def _facts_under(self, settings: Settings) -> Facts:
        """Return the facts for an input that may be made another way, from the excerpt alone."""
        whole, key = self.facts, reading.of_the_input(settings)
        if key not in self._facts:
            shaped = reading.shaped(self.found, settings)
            excerpt = catalogue.prepared(replace(shaped, splits=whole.excerpt.splits))
            self._facts[key] = Facts(excerpt, whole.task, whole.source, whole.earlier)
            self._facts[key].excerpt = excerpt
        return self._facts[key]


def _corner(ends: tuple[int, ...], x: Tensor) -> Tensor:
    """Cut a corner from a batch. `ends` has 0 for the start of an axis, and 1 for its end."""
    for axis, end in enumerate(ends, 2):
        side = math.ceil(_CORNER * x.shape[axis])
        x = x.narrow(axis, end * (x.shape[axis] - side), side)
    return x
