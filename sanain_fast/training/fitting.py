"""The epochs of a run: each trains, is validated, and is saved."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from sanain_fast.data.dataset import Data
from sanain_fast.evaluation.scores import scores
from sanain_fast.runs import run_folder
from sanain_fast.runs.calibration import Calibration
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.methods import Method
from sanain_fast.tasks import sensitivity
from sanain_fast.tasks.task import Labels
from sanain_fast.training import pace
from sanain_fast.training.claim import Claim
from sanain_fast.training.loop import Trainer
from sanain_fast.training.pace import Pace

Log = Callable[[Mapping[str, float]], None]


def _out_of_patience(state: State) -> bool:
    patience = state.method.settings.patience
    return bool(state.history) and 0 < patience <= len(state.history) - state.best_row["epoch"]


def calibrated(
    method: Method, kept: Tensor, labels: Labels, known: Calibration | None = None
) -> Calibration:
    """Fit a calibration to the validation split unless one is `known`, and set any threshold."""
    task, settings = method.task, method.settings
    fitted = sensitivity.unshifted(known or task.calibration(kept, labels))
    if not settings.sensitivity:
        return fitted
    positive = sensitivity.positive_class(task, settings.positive)
    return sensitivity.shifted(fitted, kept, labels, positive, settings.sensitivity)


def fit(
    trainer: Trainer, state: State, data: Data, claim: Claim, log: Log | None, timer: Pace | None
) -> None:
    world, length, epochs = trainer.world, trainer.steps_per_epoch, trainer.settings.epochs
    done, train, val = len(state.history), data.splits["train"], data.splits["val"]
    task, measure = trainer.task, trainer.task.measure
    if guesses := trainer.guesses:
        train = guesses.split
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
                if guesses:
                    row["guesses"] = guesses.taken
                    drawn = (steps or length) * trainer.batch_size * world.size
                    guesses.renew(epoch, partial(trainer.described, train), drawn)
                    state.guesses, state.unlabelled = guesses.stored(), guesses.fingerprint
                state.record(row | {"seconds": pace.clock() - start})
            if improved := state.best_row is state.history[-1]:
                state.calibration = calibrated(trainer.method, kept, val.labels)
            if world.writes:
                claim.replace()
                if improved:
                    claim.drop_derived()
                state.save(claim.folder)
                if log:
                    log(state.history[-1])
                shown = ", ".join(
                    f"{split} {measure.name} {measure.text(row.get(f'{split}_{measure.key}'))}"
                    for split in (("train", "val") if task.scores_batches else ("val",))
                )
                if row.get("guesses"):
                    shown += f", with {row['guesses']:,} guesses"
                bar.write(f"epoch {epoch}/{epochs}: loss {row['train_loss']:.3f}, {shown}")
            if timer and steps:
                timer.learn(steps, trainer.stepping, end - trained, pace.clock() - start)


@contextmanager
def tensorboard(folder: Path) -> Iterator[Log]:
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
