"""Short trainings of a small network, which show on validation data what a setting is worth."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sanain_fast.data.dataset import Data, hold_out
from sanain_fast.runs.backbones import compact_backbone
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks import class_scores
from sanain_fast.tasks.task import Task
from sanain_fast.training import pace
from sanain_fast.training.evidence import some_of
from sanain_fast.training.loop import Trainer, seed_torch
from sanain_fast.training.world import World

_SAMPLES = {"train": 2048, "val": 512}  # at most
_FEW, _HELD_OUT = 32, 0.25
_STEPS = (100, 200)  # a tenth of the run's, within these bounds
_TIME_SHARE = 0.025  # of `--minutes`, for each trial
_PIXELS = 2**22  # in one pass, which bounds the memory
_CORNER = 0.4  # of each side


def sampled(data: Data, task: Task) -> Data:
    """Return the part of the data that trials use. It has no test split.

    A tiny validation split shows nothing, so a share of the training samples then takes its place.
    """
    train, val = data.splits["train"], data.splits["val"]
    if len(val) < _FEW:
        rest, held = hold_out(train, _HELD_OUT, 0, task.strata)
        if len(held) > len(val):
            train, val = rest, held
    splits = {"train": train, "val": val}
    return replace(data, splits={n: s.subset(some_of(s, _SAMPLES[n])) for n, s in splits.items()})


def _small(settings: Settings, shape: tuple[int, ...]) -> Settings:
    """Keep how the samples are shown, and replace the run's model and its optimiser."""
    shown = ("task", "seed", "pose", "augment", "crop", "fill", "max_shift", "mirrors")
    batches = ("batch_size", "balance", "label_smoothing")
    return Settings(
        **{name: getattr(settings, name) for name in (*shown, *batches)},
        micro_batch=settings.micro_batch or max(_PIXELS // math.prod(shape[1:]), 4),
        method="backbone",
        backbone=compact_backbone(shape),
        group="C4" if len(shape) == 3 else None,
        width=1.0 if len(shape) == 3 else 0.5,
        epochs=1,
        learning_rate=1e-2,
    )


class Trial:
    """A small network for `data`, shown its samples as a run's `settings` say.

    It is trained when it is first asked something, for a small share of what the run has.
    """

    def __init__(
        self, settings: Settings, data: Data, task: Task, world: World, run_steps: int
    ) -> None:
        self.settings, self.task, self.world, self.run_steps = settings, task, world, run_steps
        self.train, self.val = data.splits["train"], data.splits["val"]
        self.shape = data.preprocessing.shape

    @cached_property
    def trainer(self) -> Trainer:
        small, world = _small(self.settings, self.shape), self.world
        method = partial(BackboneAlone, small, self.shape, self.task, len(self.train))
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
        outputs, labels = self.trainer.outputs(self.val), torch.as_tensor(self.val.labels)
        pairs = zip(outputs.split(1), labels.split(1), strict=True)
        return torch.stack([self.task.loss(*pair) for pair in pairs]).double()

    def corner_auc(self) -> float:
        """Return how well one corner of a sample tells its class from the most similar one.

        This is the mean AUC over the classes. It is about 0.5 if what decides the class lies in
        the middle or in one small place, and also if the trial has learned nothing.
        """
        axes = len(self.shape) - 1
        corners = [replace(self.val, finish=_Corner(ends)) for ends in product((0, 1), repeat=axes)]
        logits = torch.cat([self.trainer.outputs(corner) for corner in corners]).double()
        labels = torch.as_tensor(self.val.labels).repeat(len(corners))
        rows = {own: logits[labels == own] for own in labels.unique().tolist()}

        def auc(own: int, other: int) -> float:
            leads = [rows[each][:, own] - rows[each][:, other] for each in (own, other)]
            return class_scores.auc(leads[0], leads[1].sort().values)

        hardest = [min((auc(a, b) for b in rows if b != a), default=0.5) for a in rows]
        return float(np.mean(hardest))


@dataclass(frozen=True)
class _Corner:
    """Cuts a corner from a batch. `ends` has 0 for the start of an axis, and 1 for its end."""

    ends: tuple[int, ...]

    def __call__(self, x: Tensor) -> Tensor:
        for axis, end in enumerate(self.ends, 2):
            side = math.ceil(_CORNER * x.shape[axis])
            x = x.narrow(axis, end * (x.shape[axis] - side), side)
        return x
