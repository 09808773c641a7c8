"""Reading a new run's data, and making it ready to train on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sanain_fast.data.dataset import Data, Hints
from sanain_fast.data.preprocess import fitting, markers
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.sources import catalogue
from sanain_fast.data.splits import identical
from sanain_fast.runs import folds
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.task import task_for, task_named

OF_THE_INPUT = {"resize", "standardise_each"}  # the settings that `shaped` applies


def read(given: Mapping[str, Any]) -> tuple[dict[str, Any], Data]:
    """Read the data, and add to `given` what that decides: the task, the groups and the reading."""
    asked = Settings(**given)
    targets = task_named(asked.task).targets if "task" in given else None
    hints = Hints.of(asked, targets=targets)
    found = catalogue.read(asked.data, asked.size, margin=asked.margin, hints=hints)
    if "no_data" not in given and (marker := markers.undeclared(found)) is not None:
        with naming(f"with {marker:.0f} as no data, since it lies far below all other values"):
            given, found = read({**given, "no_data": marker})
        note = f"--no-data {marker:.0f}: this usual marker lies far below all other values"
        return given, replace(found, notes=(*found.notes, note))
    if found.group_column:
        given = {**given, "group_column": found.group_column}
    name = given.get("task") or task_for(found.targets)
    resize = "each" if asked.recipe else "alike"
    return {"task": name, "resize": resize, **task_named(name).reading(found), **given}, found


def shaped(found: Data, asked: Settings) -> Data:
    """Set how the samples of a user's own data are to be resized and standardised."""
    task, fitted, notes = task_named(asked.task), found.preprocessing, found.notes
    samples = [sample for split in found.splits.values() for sample in split.surveys or ()]
    if samples and not task.dense:
        if asked.resize == "alike":
            fitted = fitting.at_one_scale(fitted, samples, asked.size, strictly=not task.rescales)
        notes += tuple(fitting.described(fitted, samples))
    return replace(found, preprocessing=fitted, notes=notes, hints=Hints.of(asked))


def completed(found: Data, asked: Settings, fold: int | None = None) -> Data:
    """Return the three splits of a run, or of one of its folds."""
    found = identical.kept_together(found, identical.found_in(found, asked.folds))
    found = folds.cut(shaped(found, asked), asked, fold)
    strata = task_named(asked.task)(found.classes).strata
    return catalogue.complete(found, asked.data, asked.seed, strata)
