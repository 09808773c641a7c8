"""A whole run: train it, test it and write its folder."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from sanain_fast.data.dataset import Data
from sanain_fast.data.sources import catalogue
from sanain_fast.evaluation import robustness
from sanain_fast.evaluation.report import Report
from sanain_fast.evaluation.scores import contests, details, scores
from sanain_fast.models import pretrained
from sanain_fast.ops.core import backends
from sanain_fast.runs import calibration, folds, run_folder, storage, transfer
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.methods import Method
from sanain_fast.runs.run_folder import Config
from sanain_fast.training import defaults, pace, plan
from sanain_fast.training.claim import Claim
from sanain_fast.training.frozen import FrozenTrainer
from sanain_fast.training.idle_flags import idle_flags
from sanain_fast.training.loop import Trainer, seed_torch
from sanain_fast.training.pace import Pace
from sanain_fast.training.world import World, joined

Log = Callable[[Mapping[str, float]], None]
Metrics = dict[str, Any]


def _out_of_patience(state: State) -> bool:
    patience = state.method.settings.patience
    return bool(state.history) and 0 < patience <= len(state.history) - state.best_row["epoch"]


def _fit(
    trainer: Trainer, state: State, data: Data, claim: Claim, log: Log | None, timer: Pace | None
) -> None:
    world, length, epochs = trainer.world, trainer.steps_per_epoch, trainer.settings.epochs
    done, train, val = len(state.history), data.splits["train"], data.splits["val"]
    task, measure = trainer.task, trainer.task.measure
    hidden = None if world.writes else True  # None hides it from logs
    shape = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
    with tqdm(
        total=epochs * length, initial=done * length, bar_format=shape, disable=hidden, leave=False
    ) as bar:
        for epoch in range(done + 1, epochs + 1):
            if _out_of_patience(state):
                world.say(f"stopping early: no epoch was better than {state.best_row['epoch']}")
                return
            bar.set_description(f"epoch {epoch}/{epochs}")
            start, steps = pace.clock(), timer.steps(epochs - epoch + 1) if timer else None
            row = {"epoch": epoch, **trainer.epoch(epoch, train, bar, steps)}
            trained = pace.clock()
            with trainer.averaged(), trainer.step.precision():
                kept = trainer.outputs(val)
                row |= scores(task, kept, val, "val") | trainer.method.learned()
                end = pace.clock()
                state.record(row | {"seconds": end - start})
            if improved := state.best_row is state.history[-1]:
                state.calibration = task.calibration(kept, val.labels)
            if world.writes:
                claim.replace()
                if improved:
                    claim.drop_derived()
                state.save(claim.folder)
                if log:
                    log(state.history[-1])
                shown = ", ".join(
                    f"{split} {measure.name} {measure.text(row.get(f'{split}_{measure.key}'))}"
                    for split in ("train", "val")
                )
                bar.write(f"epoch {epoch}/{epochs}: loss {row['train_loss']:.3f}, {shown}")
            if timer and steps:
                timer.learn(steps, trainer.stepping, end - trained, pace.clock() - start)


def _probes(method: Method, timer: Pace | None) -> int:
    """Return how many test samples the report has time to distort."""
    settings, task = method.settings, method.task
    if timer:
        return math.floor(timer.probes(robustness.POINTS) * task.cover)
    seen = method.samples * task.draws * (1 if settings.freeze else settings.epochs)
    # A few percent of the training's time, or up to a fifth if that makes them enough.
    return max(seen // 200, min(seen // 50, robustness.ENOUGH))


def _finish(
    trainer: Trainer, state: State, data: Data, folder: Path, more: Metrics, timer: Pace | None
) -> Metrics:
    """Test the best model, which is the first use of the test split."""
    method, test, say = trainer.method, data.splits["test"], trainer.world.say
    task, measure = method.task, method.task.measure
    method.model.load_state_dict(state.best)
    with backends.record() as testing:
        kept = calibration.applied(state.calibration, trainer.outputs(test))
    calls = trainer.calls or testing  # a resumed run may have had no step left
    used = {op: "+".join(sorted(name for each, name in calls if each == op)) for op, _ in calls}
    val, val_key = data.splits["val"], f"val_{measure.key}"
    on_val = calibration.applied(state.calibration, trainer.outputs(val))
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
    if not trainer.world.writes:
        return metrics
    results = contests(kept, test)
    metrics |= results | more
    storage.write_json(folder / run_folder.METRICS, metrics)
    summary = task.summary(metrics, defaults.imbalanced(task.strata(test.labels)))
    say("\n".join([f"{summary[0]} (the model of epoch {metrics['best_epoch']})", *summary[1:]]))
    if over_folds := more.get("cross_validation", {}).get(f"test_{measure.key}"):
        say(f"cross-validation {measure.name}: {measure.spread(over_folds)}")
    offsets = state.calibration.get("offsets")
    if (method.settings.balance or method.settings.per_class) and offsets and not any(offsets):
        say("probabilities: they favour the rare classes, as training did, so that those are found")
    for name, result in results.items():
        say(f"{name} score: {100 * result['score']:.1f}")
    learned = {} if method.settings.unstretched else metrics["learned"]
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


@contextmanager
def _tensorboard(folder: Path) -> Iterator[Log]:
    from torch.utils.tensorboard import SummaryWriter

    writers: list[SummaryWriter] = []

    def log(row: Mapping[str, float]) -> None:
        if not writers:  # the purge hides what a killed or replaced run logged from this epoch on
            writers.append(SummaryWriter(folder / run_folder.TENSORBOARD, purge_step=row["epoch"]))
        for name, value in row.items():
            if name != "epoch":
                writers[0].add_scalar(name, value, row["epoch"])
        writers[0].flush()

    try:
        yield log
    finally:
        for writer in writers:
            writer.close()


def _can_resume(folder: Path) -> bool:
    """Return whether the folder holds a run."""
    found = run_folder.files(folder)
    if folder / run_folder.WEIGHTS in found and folder / run_folder.CHECKPOINT not in found:
        raise ValueError(f"{folder / run_folder.CHECKPOINT} is missing, so the run cannot resume")
    return bool(found)


def _check_free(folder: Path, source: str, resume: bool, overwrite: bool) -> None:
    """Refuse a folder in which the run would replace what the user did not give up."""
    found, data = run_folder.files(folder), Path(source.partition(":")[2]).resolve()
    if data in map(Path.resolve, found):
        raise ValueError(f"the run would replace --data {data}; give another --out")
    if not found or overwrite:
        return
    name = found[-1].relative_to(folder)
    if not run_folder.holds_run(folder):
        raise ValueError(
            f"{folder} holds no run, but has {name}, which a run would replace; give another --out"
        )
    if not resume:
        raise ValueError(
            f"{folder} already holds a run ({name}); "
            "give --resume to continue it, --overwrite to replace it, or another --out"
        )


@dataclass(frozen=True)
class _Job:
    """What a run shares with its folds. `given` names the settings that the user chose."""

    world: World
    given: Collection[str]
    workers: int | None
    tensorboard: bool
    started: float

    def _pace(self, config: Config, data: Data, state: State) -> Pace | None:
        """Share what is left of `--minutes` among the runs that are still to come."""
        settings = config.settings
        if not settings.minutes or settings.freeze:
            return None
        costs = plan.costs(config, data, self.world)
        left = self.started + 60 * settings.minutes - pace.clock()
        share = 1 - len(state.history) / settings.epochs
        share /= settings.folds + 2 - config.fold if settings.folds and config.fold else 1
        return Pace(pace.clock() + left * share, costs, config.samples, self.world)

    def run(self, config: Config, data: Data, claim: Claim, resumed: bool) -> Metrics:
        world, settings, folder = self.world, config.settings, claim.folder
        seed_torch(settings.seed)
        method, continues = config.method(), resumed and (folder / run_folder.CHECKPOINT).exists()
        if not continues:
            transfer.initialize(method.model, config)
        kind = FrozenTrainer if settings.freeze else Trainer
        trainer = kind(method.to(world.device), world, self.workers)
        state = State(trainer.method, trainer.optimizer, trainer.step.scaler)
        if continues:
            state.load(folder)
        if len(state.history) > settings.epochs:
            raise ValueError(f"{folder}: --epochs is below the {len(state.history)} already done")
        if config.fold:
            world.say(f"fold {config.fold} of {settings.folds}: {plan.sizes(config)}")
        else:
            plan.describe(config, data, trainer)
            for warning in idle_flags(settings, self.given, world.size):
                world.warn(warning)
        world.gather(None)  # every process has read what it needs
        with ExitStack() as stack:
            log, more = None, {}
            if world.writes:
                claim.start(config, state, resumed)
                if self.tensorboard:
                    log = stack.enter_context(_tensorboard(folder))
            if settings.folds and not config.fold:
                numbers = range(1, settings.folds + 1)
                results = [self._fold(config, claim, number, resumed) for number in numbers]
                more["cross_validation"] = folds.summary(results)
                world.say(f"the run's own model: {plan.sizes(config)}")
            if state.history:
                world.say(f"resuming after epoch {len(state.history)}")
            timer = self._pace(config, data, state)
            try:
                _fit(trainer, state, data, claim, log, timer)
            except FloatingPointError as error:
                message = f"{folder}: {error}"
                if state.history:
                    message += f"; {run_folder.CHECKPOINT} keeps epoch {len(state.history)}"
                raise ValueError(f"{message}; start anew with a lower --learning-rate") from None
            return _finish(trainer, state, data, folder, more, timer)

    def _fold(self, whole: Config, parent: Claim, number: int, resume: bool) -> Metrics:
        given, folder = asdict(whole.settings), parent.folder / run_folder.FOLDS / str(number)
        with Claim(folder, self.world, parent) as claim:
            if resume and _can_resume(folder):
                return self.run(*plan.continued(given, folder), claim, True)
            return self.run(
                *plan.new(given, folder, self.world, self.started, number), claim, False
            )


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
    with joined(device) as world, Claim(folder, world) as claim:
        _check_free(folder, given.get("data", ""), resume, overwrite)
        resume = resume and _can_resume(folder)
        config, data = (
            plan.continued(given, folder)
            if resume
            else plan.new({**recipe, **given}, folder, world, started)
        )
        _Job(world, given, workers, tensorboard, started).run(config, data, claim, resume)
