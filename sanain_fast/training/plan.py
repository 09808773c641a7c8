"""Decide what a run trains, and say it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sanain_fast.data.dataset import Data
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.sources import catalogue
from sanain_fast.runs import run_folder, transfer
from sanain_fast.runs.methods import method_named
from sanain_fast.runs.run_folder import Config
from sanain_fast.runs.settings import Settings, flag
from sanain_fast.tasks.task import Task, task_named
from sanain_fast.training import defaults, memory, pace, preparing
from sanain_fast.training.choosing import Chooser
from sanain_fast.training.loop import Trainer
from sanain_fast.training.published_scale import with_published_scale
from sanain_fast.training.world import World

# The data may have moved, and the run may be made longer.
_FREE_ON_RESUME = ("data", "epochs", "minutes")


def _check_apart(folder: Path, source: str) -> None:
    kind, _, root = source.partition(":")
    if kind.startswith("folder") and folder.resolve().is_relative_to(Path(root).resolve()):
        raise ValueError(
            f"the run folder {folder} is inside --data {root}, where it would be read as data; "
            "give an --out elsewhere"
        )


def _within_memory(config: Config, given: Mapping[str, Any], world: World) -> Config:
    most = memory.micro_batch(config, world, bool(given.keys() & {"batch_size", "micro_batch"}))
    return replace(config, settings=replace(config.settings, micro_batch=most))


def costs(config: Config, data: Data, world: World) -> pace.Costs:
    train = data.splits["train"]
    size = max(min(config.settings.batch_size, len(train) * config.task.draws) // world.size, 1)
    return pace.measure(config.method(), train.batch(np.arange(size)), world)


def _within_time(
    config: Config, data: Data, given: Mapping[str, Any], world: World, started: float
) -> Config:
    """Choose the width and the number of epochs for `--minutes`, unless they were chosen."""
    settings, samples, cost = config.settings, config.samples, costs(config, data, world)
    assert settings.minutes is not None
    task = config.task
    left = min(world.gather(started + 60 * settings.minutes - pace.clock()))
    seconds, growth = max(left, 0) / ((settings.folds or 0) + 1), 1.0
    if method_named(settings.method).tuned and not given.keys() & {"backbone", "width", "recipe"}:
        steps = seconds / cost.step * settings.width**pace.GROWTH
        steps *= settings.crop ** (len(config.preprocessing.shape) - 1)  # in whole samples
        steps_a_pass = samples["train"] / settings.batch_size
        width = defaults.width_for(steps, steps_a_pass, task.enough_steps)
        settings, growth = replace(settings, width=width), (width / settings.width) ** pace.GROWTH
    if "epochs" not in given:
        epochs = pace.epochs_for(seconds / growth, cost, samples["val"], task.worth * task.cover)
        settings = replace(settings, epochs=epochs)
    return replace(config, settings=settings)


def _task(given: Mapping[str, Any], data: Data) -> Task:
    kind = task_named(given["task"])
    with naming(Settings(**given).data):
        return kind(data.classes, kind.fitted(data))


def new(
    given: Mapping[str, Any], folder: Path, world: World, started: float, fold: int | None = None
) -> tuple[Config, Data]:
    """Plan a run in `folder` from the `Settings` that were chosen, or one of its folds.

    `started` is the `pace.clock` at which the command began.
    """
    if given.get("init"):
        given = transfer.inherited(given, folder)
    _check_apart(folder, Settings(**given).data)
    flags = set(given)
    given, found = preparing.read(given)
    data = preparing.completed(found, Settings(**given), fold)
    settings = defaults.settings(given, data, task := _task(given, data))
    if defaults.is_tuned(settings) and not task.dense and not fold:
        chooser = Chooser(given, found, data, task, world)
        choices, changes = chooser.choices(flags), chooser.standing.changes
        if changes.keys() & preparing.OF_THE_INPUT:
            data = preparing.completed(found, Settings(**given | changes))
        settings = defaults.settings(given | changes, data, task)
        data = replace(data, notes=(*data.notes, *map(str, choices)))
    data = with_published_scale(data, settings)
    config = Config(
        settings,
        data.classes,
        data.preprocessing,
        {name: len(split) for name, split in data.splits.items()},
        catalogue.fingerprint(data),
        fold,
        task.facts,
        transfer.architecture(settings),
        identical=data.identical,
    )
    if fold:  # which is given all the settings of the whole
        return config, data
    config = _within_memory(config, given, world)
    if settings.minutes and not settings.freeze:
        config = _within_time(config, data, given, world, started)
    if config.settings.width > settings.width and "micro_batch" not in given:
        config = _within_memory(config, given, world)
    return config, data


def continued(given: Mapping[str, Any], folder: Path) -> tuple[Config, Data]:
    config = run_folder.read_config(folder)
    settings = replace(config.settings, **given)
    for name in given:
        old, asked = getattr(config.settings, name), getattr(settings, name)
        if asked != old and name not in _FREE_ON_RESUME:
            raise ValueError(
                f"{folder}: the run has {flag(name)} {old}; it cannot resume with {asked}"
            )
    config = replace(config, settings=settings)
    return config, config.data()


def sizes(config: Config) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in config.samples.items())


def describe(config: Config, data: Data, trainer: Trainer) -> None:
    settings, world, say = config.settings, trainer.world, trainer.world.say
    parameters = sum(parameter.numel() for parameter in trainer.method.model.parameters())
    say(f"data: {settings.data}")
    for note in data.notes:
        say(f"  {note}")
    say(f"  {config.task.describe()}")
    say(f"  {sizes(config)}")
    shape = " x ".join(map(str, config.preprocessing.shape))
    say(f"  {'patches' if config.task.dense else 'input'}: {shape}, channels first")
    if value_range := config.preprocessing.value_range:
        say(f"  values from {value_range[0]:g} to {value_range[1]:g} are scaled to [0, 1]")
    for warning in data.warnings:
        world.warn(warning)
    say(f"task: {settings.task}")
    say(f"model: {settings.method} on the backbone {settings.backbone}, {parameters:,} parameters")
    if settings.pose:
        mirrors = ", mirrors too" if settings.mirrors else ""
        group = f"group {settings.group}, " if settings.group else ""
        pose = f"pose {settings.pose}{mirrors}"
        framing = f"fill {settings.fill}, crop {settings.crop:g}"
        say(f"  {group}width {settings.width:g}, {pose}, {framing}")
    if settings.unstretched:
        say("  with no stretch, so it is the backbone alone")
    if settings.fusion:
        say(f"  with the {settings.spectrum} spectrum, fusion {settings.fusion}")
    within = f" in {settings.minutes:g} minutes" if settings.minutes else ""
    within = " of the last layer" if settings.freeze else within
    say(
        f"training: {settings.epochs} epochs{within}, batches of "
        f"{trainer.batch_size * world.size}, {settings.optimizer} at {settings.learning_rate:g}, "
        f"on {world.size} x {world.device.type}"
    )
    if trainer.pass_size < trainer.batch_size:
        say(f"  in parts of at most {trainer.pass_size}, to save memory")
