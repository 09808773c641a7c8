"""The end of a run: its test, its metrics and its report."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.dataset import Data
from sanain_fast.evaluation import robustness
from sanain_fast.evaluation.report import Report
from sanain_fast.evaluation.scores import contests, details, scores
from sanain_fast.ops.core import backends
from sanain_fast.runs import calibration, run_folder, storage, tables
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.methods import Method
from sanain_fast.tasks import sensitivity
from sanain_fast.tasks.task import Task, imbalanced
from sanain_fast.training import listing
from sanain_fast.training.fitting import calibrated
from sanain_fast.training.loop import Trainer
from sanain_fast.training.pace import Pace

Metrics = dict[str, Any]


def _probes(method: Method, timer: Pace | None) -> int:
    """Return how many test samples the report has time to distort."""
    settings, task = method.settings, method.task
    if timer:
        return math.floor(timer.probes(robustness.POINTS) * task.cover)
    seen = method.samples * task.draws * (1 if settings.freeze else settings.epochs)
    # A few percent of the training's time, or up to a fifth if that makes them enough.
    return max(seen // 200, min(seen // 50, robustness.ENOUGH))


def _class_sizes(task: Task, data: Data) -> NDArray[np.intp]:
    return np.unique(task.strata(data.splits["train"].labels), return_counts=True)[1]


def _intervals(task: Task, metrics: Metrics) -> list[str]:
    found = {name: metrics.get(f"{key}_interval") for key, name in task.shares.items()}
    spans = [f"{name} {ends[0]:.3f} to {ends[1]:.3f}" for name, ends in found.items() if ends]
    return [f"95% interval of {', and of '.join(spans)}"] if spans else []


def finish(
    trainer: Trainer, state: State, data: Data, folder: Path, more: Metrics, timer: Pace | None
) -> Metrics:
    """Test the best model, which is the first use of the test split."""
    method, test, say = trainer.method, data.splits["test"], trainer.world.say
    task, measure = method.task, method.task.measure
    method.model.load_state_dict(state.best)
    val, val_key, settings = data.splits["val"], f"val_{measure.key}", method.settings
    on_val = trainer.outputs(val)
    if thresholded := settings.sensitivity or "shift" in state.calibration:  # it may be new, or off
        state.calibration = calibrated(method, on_val, val.labels, state.calibration)
    on_val = calibration.applied(state.calibration, on_val)
    with backends.record() as testing:
        kept = calibration.applied(state.calibration, trainer.outputs(test))
    calls = trainer.calls or testing  # a resumed run may have had no step left
    used = {op: "+".join(sorted(name for each, name in calls if each == op)) for op, _ in calls}
    if guesses := trainer.guesses:
        unlabelled = np.arange(guesses.labelled, len(guesses.split))
        logits, _ = trainer.described(guesses.split, unlabelled)
        guessed = calibration.applied(state.calibration, logits)
    calibration.attach(method.model, state.calibration)
    metrics: Metrics = scores(task, kept, test, "test") | {
        **details(task, kept, test),
        # Weights from format 2 carry none, and `predict --probabilities` finds theirs here.
        "calibration": state.calibration or task.calibration(on_val, val.labels),
        **{key: score for key, score in scores(task, on_val, val, "val").items() if key == val_key},
        "best_epoch": state.best_row["epoch"],
        "epochs": len(state.history),
        "learned": method.learned(),
        "backends": used,
        "seconds": sum(row["seconds"] for row in state.history),
    }
    if settings.sensitivity:
        positive = sensitivity.positive_class(task, settings.positive)
        metrics |= sensitivity.scores(kept, test, positive, "test")
        metrics |= sensitivity.scores(on_val, val, positive, "val")
    if guesses:
        metrics["unlabelled"] = {"used": len(guesses.classes), "left_out": guesses.pool.left_out}
    if not trainer.world.writes:
        return metrics
    results = contests(kept, test)
    metrics |= results | more
    if thresholded:
        state.save_calibration(folder)
    tables.remove(folder, settings.inputs)
    listing.write(folder, method.model, task, data, kept)
    if guesses:
        to_label = listing.write_label_next(folder, task, guesses.pool.names, guessed)
    storage.write_json(folder / run_folder.METRICS, metrics)
    summary = task.summary(metrics, imbalanced(task.strata(test.labels)))
    summary += _intervals(task, metrics) + sensitivity.summary(metrics, str(settings.positive))
    say("\n".join([f"{summary[0]} (the model of epoch {metrics['best_epoch']})", *summary[1:]]))
    if over_folds := more.get("cross_validation", {}).get(f"test_{measure.key}"):
        say(f"cross-validation {measure.name}: {measure.spread(over_folds)}")
    offsets = state.calibration.get("offsets")
    balanced = settings.balance or settings.per_class
    if balanced and offsets and not any(offsets) and np.ptp(_class_sizes(task, data)):
        say("probabilities: they favour the rare classes, as training did, so that those are found")
    if settings.sensitivity:
        say("probabilities: they are shifted, so that the threshold lies at a half")
    if guesses:
        say(f"most worth labelling next: the first rows of {to_label}")
    for name, result in results.items():
        say(f"{name} score: {100 * result['score']:.1f}")
    learned = (
        {}
        if settings.unstretched or (settings.framed and settings.fixed_range)
        else metrics["learned"]
    )
    if learned:
        say("learned range: " + ", ".join(f"{name} {value:.3f}" for name, value in learned.items()))
    say("backend: " + (", ".join(f"{op} {name}" for op, name in used.items()) or "plain PyTorch"))

    report = Report(
        title=folder.resolve().name,
        model=method.model,
        task=task,
        test=test,
        kept=kept,
        history=state.history,
        metrics=metrics | {"learned": learned},
        summary=summary,
        settings=asdict(method.settings),
        batch_size=trainer.pass_size,
        probes=_probes(method, timer),
    )
    storage.write(folder / run_folder.REPORT, report.html().encode(errors="replace"))
    say(f"report: {folder / run_folder.REPORT}")
    return metrics
