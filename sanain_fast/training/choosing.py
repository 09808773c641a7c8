"""The settings that could lose what decides a label. Evidence from the data decides each one."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sanain_fast.data.dataset import Data
from sanain_fast.data.preprocess.survey import uneven_contrast
from sanain_fast.data.sources import catalogue
from sanain_fast.runs.settings import UNSTRETCHED, Settings, flag
from sanain_fast.tasks.task import Task, plain_unless_copies
from sanain_fast.training import defaults, preparing, trials
from sanain_fast.training.evidence import Fellows
from sanain_fast.training.trials import Trial
from sanain_fast.training.world import World

_CORNER_AUC = 0.7
_CLEAR_GAIN, _LEAST_GAIN = 0.1, 0.03  # a share of the loss, and an amount of it


class Choice(NamedTuple):
    name: str  # of a setting
    value: Any
    reason: str

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return f"{flag(self.name if self.value else 'no_' + self.name)}: {self.reason}"
        value = f"{self.value:g}" if isinstance(self.value, float) else self.value
        return f"{flag(self.name)} {value}: {self.reason}"


def _margin(deviation: float, samples: int) -> float:
    """Return how far a mean of so many samples may be off by chance, at about 95%."""
    if samples < 3:
        return math.inf
    return (2 + 5 / (samples - 1)) * deviation / math.sqrt(samples)  # a little over Student's t


@dataclass
class _Option:
    """One way to train: the `settings` that follow from some `changes`, and a part of the data."""

    changes: dict[str, Any]
    settings: Settings
    part: Data
    trial: Trial


class Chooser:
    """Takes the doubts one at a time. Each starts from the choices that were made before it.

    Args:
        given: the settings that are not left to the rules of `defaults`.
        found, data: the run's data as it was read, and as it was completed with those settings.
    """

    def __init__(
        self, given: Mapping[str, Any], found: Data, data: Data, task: Task, world: World
    ) -> None:
        self.given, self.found, self.data, self.task, self.world = given, found, data, task, world
        self.sample = trials.sampled(data, task)
        self.standing = self._option({})

    def choices(self, flags: Collection[str]) -> list[Choice]:
        """Decide what no flag gives. The result is then in `standing.changes`."""
        doubts = {
            "resize": self._resize,
            "standardise_each": self._standardise_each,
            "augment": self._augment,
            "crop": self._crop,
            "pose": self._pose,
        }
        found = [decide() for name, decide in doubts.items() if name not in flags]
        return [choice for choice in found if choice]

    def _option(self, changes: dict[str, Any]) -> _Option:
        given, data, part = {**self.given, **changes}, self.data, self.sample
        if changes.keys() & preparing.OF_THE_INPUT:
            shaped = preparing.shaped(self.found, Settings(**given))
            data = part = catalogue.prepared(replace(shaped, splits=part.splits))
        settings = defaults.settings(given, data, self.task)
        steps = settings.epochs * max(len(self.data.splits["train"]) // settings.batch_size, 1)
        trial = Trial(settings, part, self.task, self.world, steps)
        return _Option(changes, settings, part, trial)

    def _with(self, **changes: Any) -> _Option:
        return self._option(self.standing.changes | changes)

    @cached_property
    def _fellows(self) -> Fellows:
        part = self.standing.part
        return Fellows(part, self.task.strata(part.splits["train"].labels))

    def _compare(self, name: str, other: Any, doubt: str, **more: Any) -> Choice:
        """Change a setting if that lowers the loss clearly, and beyond chance.

        `more` settings change along with it.
        """
        rival, usual = self._with(**{name: other}, **more), getattr(self.standing.settings, name)
        before, after = self.standing.trial.losses(), rival.trial.losses()
        gains = before - after
        chance = _margin(float(gains.std(correction=min(len(gains) - 1, 1))), len(gains))
        if gains.mean() > max(_CLEAR_GAIN * float(before.mean()), _LEAST_GAIN, chance):
            self.standing = rival
            found = f"this cut a trial's loss from {before.mean():.3g} to {after.mean():.3g}"
            return Choice(name, other, f"{doubt}, and {found}")
        found = f"a loss of {after.mean():.3g} against {before.mean():.3g}"
        return Choice(name, usual, f"{doubt}, but the other way won no trial clearly ({found})")

    def _resize(self) -> Choice | None:
        if not self.data.preprocessing.scale:
            return None
        doubt = "the files differ in size"
        if not self.task.rescales:
            return Choice("resize", "alike", f"{doubt}, and a number may depend on their scale")
        return self._compare("resize", "each", doubt)

    def _standardise_each(self) -> Choice | None:
        surveys, statistics = self.data.splits["train"].surveys, self.data.preprocessing.statistics
        if self.standing.settings.pretrained or not (surveys and statistics):
            return None
        # In a picture of 8 bits, little contrast is what calm water or a clear sky looks like. A
        # short trial would still favour evening it out, and lose the brightness for good.
        if statistics.units.full_scale == 255:
            return None
        if not (uneven_contrast(surveys) or any(map(statistics.wild, surveys))):
            return None
        return self._compare("standardise_each", True, "the files differ much in contrast")

    def _augment(self) -> Choice | None:
        settings = self.standing.settings
        if self.task.targets != "class" or not settings.augment:
            return None
        if not self._fellows.told_by_place_or_size():
            return None
        stretches = settings.method == "sanain" and plain_unless_copies(self.given)
        doubt = "an object's size or place tells its class"
        return self._compare("augment", 0.0, doubt, **(UNSTRETCHED if stretches else {}))

    def _crop(self) -> Choice | None:
        if (crop := self.standing.settings.crop) == 1:
            return None
        auc, samples = self.standing.trial.corner_auc(), len(self.standing.part.splits["val"])
        margin = min(_margin(math.sqrt(auc * (1 - auc)), samples), 1)
        found = f"in a trial, a corner told it with an AUC of {auc:.2f} ± {margin:.2f}"
        if auc - margin >= _CORNER_AUC:
            return Choice("crop", crop, f"a part shows the class; {found}")
        self.standing = self._with(crop=1.0)
        return Choice("crop", 1.0, f"a part may lack what decides the class; {found}")

    def _pose(self) -> Choice | None:
        if self.standing.settings.pose != "any":
            return None
        if not self._fellows.oriented():
            return Choice("pose", "any", "similar samples lie at all angles to each other")
        return self._compare("pose", "learned", "similar samples tend to lie the same way")
