"""A whole run, new or resumed, with its folds."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from sanain_fast.data.dataset import Data
from sanain_fast.data.sources import catalogue
from sanain_fast.models import pretrained
from sanain_fast.runs import folds, run_folder, transfer
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.run_folder import Config
from sanain_fast.runs.settings import Settings, flag
from sanain_fast.tasks import sensitivity
from sanain_fast.training import fitting, pace
from sanain_fast.training.claim import Claim, can_resume, check_apart, check_free, check_unlabelled
from sanain_fast.training.finishing import Metrics, finish
from sanain_fast.training.frozen import FrozenTrainer
from sanain_fast.training.guessing import Guesses
from sanain_fast.training.loop import Trainer, seed_torch
from sanain_fast.training.pace import Pace
from sanain_fast.training.planning import new_run, printing
from sanain_fast.training.world import World, joined

# The data may have moved, the run may be made longer, and its threshold is no part of training.
_FREE_ON_RESUME = ("data", "unlabelled", "epochs", "minutes", "sensitivity", "positive")


def _continued(given: Mapping[str, Any], folder: Path) -> tuple[Config, Data]:
    stored = run_folder.read_config(folder)
    config = stored.with_settings(**given)
    for name in given:
        old, asked = getattr(stored.settings, name), getattr(config.settings, name)
        free = name in _FREE_ON_RESUME and (name, old) != ("unlabelled", None)
        if asked != old and not free:
            raise ValueError(
                f"{folder}: the run has {flag(name)} {old}; it cannot resume with {asked}"
            )
    return config, config.data()


@dataclass(frozen=True)
class _Job:
    """What a run shares with its folds."""

    world: World
    workers: int | None
    tensorboard: bool
    started: float

    def _pace(
        self, config: Config, data: Data, state: State, guesses: Guesses | None
    ) -> Pace | None:
        """Share what is left of `--minutes` among the runs that are still to come."""
        settings = config.settings
        if not settings.minutes or settings.freeze:
            return None
        costs = pace.costs_of(config, data, self.world)
        left = self.started + 60 * settings.minutes - pace.clock()
        share = 1 - len(state.history) / settings.epochs
        share /= settings.folds + 2 - config.fold if settings.folds and config.fold else 1
        more = config.samples["test"] if config.task.dense else 0  # their masks are kept
        more += len(guesses.classes) if guesses else 0  # they are ranked for labelling
        return Pace(pace.clock() + left * share, costs, config.samples, self.world, more)

    def train(self, config: Config, data: Data, claim: Claim, resumed: bool) -> Metrics:
        world, settings, folder = self.world, config.settings, claim.folder
        if settings.sensitivity:
            positive = sensitivity.positive_class(config.task, settings.positive)
            positives = int((data.splits["val"].labels == positive).sum())
            doubts = sensitivity.doubts(settings.sensitivity, positives)
            data = replace(data, warnings=(*data.warnings, *doubts))
        if guesses := Guesses(settings, data) if settings.unlabelled else None:
            notes, warnings = guesses.pool.notes, guesses.pool.warnings
            data = replace(data, notes=(*data.notes, *notes), warnings=(*data.warnings, *warnings))
        seed_torch(settings.seed)
        method, continues = config.method(), resumed and (folder / run_folder.CHECKPOINT).exists()
        if not continues:
            transfer.initialize(method.model, config)
        kind = FrozenTrainer if settings.freeze else Trainer
        trainer = kind(method.to(world.device), world, self.workers, guesses)
        state = State(trainer.method, trainer.optimizer, trainer.step.scaler, config.samples["val"])
        if continues:
            state.load(folder)
        if guesses and state.guesses is not None:
            if state.unlabelled != guesses.fingerprint:
                raise ValueError(
                    f"--unlabelled {settings.unlabelled}: samples were added, removed or renamed "
                    "since the run began, so it cannot resume"
                )
            guesses.take(state.guesses.numpy())
        if len(state.history) > settings.epochs:
            raise ValueError(f"{folder}: --epochs is below the {len(state.history)} already done")
        if config.fold:
            world.say(f"fold {config.fold} of {settings.folds}: {printing.sizes(config)}")
        else:
            printing.describe(config, data, trainer)
        world.gather(None)  # every process has read what it needs
        with ExitStack() as stack:
            log, more = None, {}
            if world.writes:
                claim.start(config, state, resumed)
                if self.tensorboard:
                    log = stack.enter_context(fitting.tensorboard(folder))
            if settings.folds and not config.fold:
                numbers = range(1, settings.folds + 1)
                results = [self._fold(settings, claim, number, resumed) for number in numbers]
                more["cross_validation"] = folds.summary(results)
                world.say(f"the run's own model: {printing.sizes(config)}")
            if state.history:
                world.say(f"resuming after epoch {len(state.history)}")
            timer = self._pace(config, data, state, guesses)
            try:
                fitting.fit(trainer, state, data, claim, log, timer)
            except FloatingPointError as error:
                message = f"{folder}: {error}"
                if state.history:
                    message += f"; {run_folder.CHECKPOINT} keeps epoch {len(state.history)}"
                raise ValueError(f"{message}; start anew with a lower --learning-rate") from None
            return finish(trainer, state, data, folder, more, timer)

    def _fold(self, settings: Settings, whole: Claim, number: int, resume: bool) -> Metrics:
        folder = whole.folder / run_folder.FOLDS / str(number)
        with Claim(folder, self.world, whole) as claim:
            if resume and can_resume(folder):
                return self.train(*_continued(asdict(settings), folder), claim, True)
            return self.train(*new_run.fold(settings, number), claim, False)


def train(
    given: Mapping[str, Any],
    folder: Path,
    device: torch.device,
    *,
    recipe: Mapping[str, Any],
    resume: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    tensorboard: bool = False,
    started: float,
) -> None:
    """Run `sanain-fast train`. `given` holds the `Settings` that the user chose.

    `recipe` holds those that a new run takes where `given` has none. `--minutes` counts from the
    `pace.clock` of `started`.
    """
    if "data" in given:
        given = {**given, "data": catalogue.canonical(given["data"])}
    if "backbone" in given:
        given = {**given, "backbone": pretrained.absolute(given["backbone"])}
    if "init" in given:
        given = {**given, "init": str(Path(given["init"]).resolve())}
    if given.get("unlabelled") is not None:
        path = Path(given["unlabelled"]).expanduser().resolve(strict=True)
        check_unlabelled(folder, given.get("data", ""), path)
        given = {**given, "unlabelled": str(path)}
    with joined(device) as world, Claim(folder, world) as claim:
        check_free(folder, given.get("data", ""), resume, overwrite)
        if resume := resume and can_resume(folder):
            config, data = _continued(given, folder)
        else:
            check_apart(folder, given.get("data", ""), given.get("init"))
            config, data = new_run.planned(given, recipe, world, started)
        _Job(world, workers, tensorboard, started).train(config, data, claim, resume)
