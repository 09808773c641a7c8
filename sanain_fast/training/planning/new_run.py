"""The order in which a new run's settings are decided."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from sanain_fast.data.dataset import Data
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.sources import catalogue, pool
from sanain_fast.runs import run_folder, transfer
from sanain_fast.runs.run_folder import Config
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks import sensitivity
from sanain_fast.tasks.task import Task, task_named
from sanain_fast.training import guessing
from sanain_fast.training.planning import defaults, doubts, machine, printing, reading
from sanain_fast.training.planning.decisions import Decisions, all_of
from sanain_fast.training.planning.facts import Facts
from sanain_fast.training.planning.published_scale import with_published_scale
from sanain_fast.training.planning.trials import Trials
from sanain_fast.training.world import World


def _task(settings: Settings, data: Data) -> Task:
    kind = task_named(settings.task)
    with naming(settings.data):
        return kind(data.classes, kind.fitted(data))


def _run(settings: Settings, data: Data, task: Task, fold: int | None) -> tuple[Config, Data]:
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
    return config, data


def planned(
    flags: Mapping[str, Any], recipe: Mapping[str, Any], world: World, started: float
) -> tuple[Config, Data]:
    """Decide what the `flags` leave open. `started` is the `pace.clock` of the command's start."""
    decisions, earlier = Decisions(flags), None
    decisions.take(all_of(recipe, "from the recipe"))
    if init := flags.get("init"):
        earlier = run_folder.read_config(Path(init)).settings
        decisions.take(all_of(transfer.inherited(earlier, decisions.values), "as in --init"))
    free = {each.name for each in fields(Settings)} - decisions.values.keys()

    found = reading.read(decisions)
    asked = decisions.settings
    data = reading.completed(found, asked)
    facts = Facts(data, _task(asked, data), asked.data, earlier)
    if asked.unlabelled:  # these two are refused before the trials take their time
        pool.check(Path(asked.unlabelled), data, guessing.columns(asked)[1])
    if asked.sensitivity:
        sensitivity.positive_class(facts.task, asked.positive)
    if defaults.is_tuned(asked) and not facts.task.dense:
        trials = Trials(decisions, found, facts, world, free)
        for name, rule in doubts.RULES.items():
            if name in free:
                decisions.take(rule(trials), revising=free)
    if reading.of_the_input(decisions.settings) != reading.of_the_input(asked):
        facts = Facts(reading.completed(found, decisions.settings), facts.task, asked.data, earlier)
    defaults.complete(decisions, facts)

    config, data = _run(decisions.settings, facts.data, facts.task, None)
    decisions.take(machine.choices(config, data, free, world, started), revising=free)
    data = printing.explained(data, decisions, world.size)
    return replace(config, settings=decisions.settings), data


def fold(settings: Settings, number: int) -> tuple[Config, Data]:
    """Return one fold of a run. It has all the settings of the whole."""
    data = reading.completed(reading.load(settings), settings, number)
    return _run(settings, data, _task(settings, data), number)
