"""Reading a new run's data, the rules that this takes, and making the data ready to train on."""

from dataclasses import replace

from sanain_fast.data.dataset import Data, Hints
from sanain_fast.data.preprocess import fitting, markers
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.preprocess.survey import uneven_contrast
from sanain_fast.data.sources import catalogue
from sanain_fast.data.splits import identical
from sanain_fast.runs import folds
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.task import task_for, task_named
from sanain_fast.training.planning.decisions import Choices, Decisions, all_of


def _choices(found: Data, asked: Settings) -> Choices:
    if found.facts.get("legend", {}).get("separates"):
        yield "task", "objects", "the masks tell their objects apart"
    yield "task", task_for(found.targets), "it fits the labels"
    if found.group_column:
        yield "group_column", found.group_column, "its name is that of a group"
    if asked.recipe:
        yield "resize", "each", "the papers fit every sample to the input"
    yield "resize", "alike", "a size may tell a label"
    surveys = found.splits["train"].surveys if "train" in found.splits else None
    if found.targets == "mask" and uneven_contrast(surveys or ()):
        yield "standardise_each", True, "the files differ much in contrast"


def load(settings: Settings, any_task: bool = False) -> Data:
    """Return the data as its source finds it. With `any_task`, the labels say what they are."""
    task = task_named(settings.task)
    targets, separate = (None, None) if any_task else (task.targets, task.separates)
    hints = Hints.of(settings, targets=targets, separate=separate)
    return catalogue.read(settings.data, settings.size, margin=settings.margin, hints=hints)


def read(decisions: Decisions) -> Data:
    """Load the data, and decide what must be known before its splits are cut."""
    asked, any_task = decisions.settings, "task" not in decisions.values
    found = load(asked, any_task)
    if asked.no_data is None and (marker := markers.undeclared(found)) is not None:
        reason = "this usual marker lies far below all other values"
        decisions.take(all_of({"no_data": marker}, reason))
        with naming(f"with {marker:.0f} as no data, since it lies far below all other values"):
            found = load(decisions.settings, any_task)
    decisions.take(_choices(found, asked))
    return found


def of_the_input(settings: Settings) -> tuple[str, bool, int | None]:
    """Return the settings that `shaped` applies, and that a trial may change."""
    return settings.resize, settings.standardise_each, settings.size


def shaped(found: Data, asked: Settings) -> Data:
    """Set how the samples of a user's own data are to be resized and standardised."""
    task, fitted, notes = task_named(asked.task), found.preprocessing, found.notes
    samples = [sample for split in found.splits.values() for sample in split.surveys or ()]
    if samples and not task.dense:
        if asked.size and asked.size != max(fitted.size):  # a rule raised it after the reading
            larger = fitting.geometry([("", sample) for sample in samples], asked.size)
            fitted = replace(fitted, size=larger.size, voxel=larger.voxel)
        if asked.resize != "each":
            fitted = fitting.at_one_scale(fitted, samples, asked.size, strictly=not task.rescales)
        if asked.resize == "mirror":
            if not task.rescales:
                raise ValueError(f"--resize mirror would add to what --task {asked.task} counts")
            fitted = replace(fitted, mirrored=True)
        notes += tuple(fitting.described(fitted, samples))
    return replace(found, preprocessing=fitted, notes=notes, hints=Hints.of(asked))


def completed(found: Data, asked: Settings, fold: int | None = None) -> Data:
    """Return the three splits of a run, or of one of its folds."""
    found = identical.kept_together(found, identical.found_in(found, asked.folds))
    found = folds.cut(shaped(found, asked), asked, fold)
    strata = task_named(asked.task)(found.classes).strata
    return catalogue.complete(found, asked.data, asked.seed, strata)
