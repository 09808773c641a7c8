"""A whole run: decide what to train, train it, test it and write its folder."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from sanain_fast.data import sources
from sanain_fast.data.dataset import Data
from sanain_fast.evaluation.scores import scores
from sanain_fast.ops import backends
from sanain_fast.training import run_folder, storage
from sanain_fast.training.checkpoint import State
from sanain_fast.training.loop import Trainer, seed_torch
from sanain_fast.training.methods import fitting_backbone, method_named
from sanain_fast.training.run_folder import Config
from sanain_fast.training.settings import Settings, flag
from sanain_fast.training.world import World, joined

_FREE_ON_RESUME = ("data", "epochs")  # the data may have moved, and the run may be made longer


def _new(given: Mapping[str, Any]) -> tuple[Config, Data]:
    asked = Settings(**given)
    data = sources.complete(sources.read(asked.data, asked.size), asked.data, asked.seed)
    samples = {name: len(split) for name, split in data.splits.items()}
    chosen = {"backbone": fitting_backbone(data.preprocessing.shape, samples["train"])}
    settings = Settings(
        **{**chosen, **data.defaults, **method_named(asked.method).defaults, **given}
    )
    return Config(
        settings, data.classes, data.preprocessing, samples, sources.fingerprint(data)
    ), data


def _continued(given: Mapping[str, Any], folder: Path) -> tuple[Config, Data]:
    config = run_folder.read_config(folder)
    settings = replace(config.settings, **given)
    for name in given:
        old, new = getattr(config.settings, name), getattr(settings, name)
        if new != old and name not in _FREE_ON_RESUME:
            raise ValueError(
                f"{folder}: the run has {flag(name)} {old}; it cannot resume with {new}"
            )
    config = replace(config, settings=settings)
    return config, config.data()


def _describe(config: Config, data: Data, trainer: Trainer) -> None:
    settings, world, say = config.settings, trainer.world, trainer.world.say
    names = ", ".join(config.classes[:10]) + (", ..." if len(config.classes) > 10 else "")
    parameters = sum(parameter.numel() for parameter in trainer.method.model.parameters())
    say(f"data: {settings.data}")
    for note in data.notes:
        say(f"  {note}")
    say(f"  {len(config.classes)} classes: {names}")
    say("  " + ", ".join(f"{count:,} {name}" for name, count in config.samples.items()))
    say(f"  input: {' x '.join(map(str, config.preprocessing.shape))}, channels first")
    say(f"model: {settings.method} on the backbone {settings.backbone}, {parameters:,} parameters")
    say(
        f"training: {settings.epochs} epochs, batches of {trainer.batch_size * world.size}, "
        f"{settings.optimizer} at {settings.learning_rate:g}, on {world.size} x {world.device.type}"
    )


def _fit(trainer: Trainer, state: State, data: Data, folder: Path) -> None:
    world, steps, epochs = trainer.world, trainer.steps_per_epoch, trainer.settings.epochs
    done, val = len(state.history), data.splits["val"]
    hidden = None if world.writes else True  # None hides it from logs
    with tqdm(
        total=epochs * steps, initial=done * steps, unit="step", disable=hidden, leave=False
    ) as bar:
        for epoch in range(done + 1, epochs + 1):
            bar.set_description(f"epoch {epoch}/{epochs}")
            start = time.perf_counter()
            row = {"epoch": epoch, **trainer.epoch(epoch, data.splits["train"], bar)}
            row |= scores(trainer.logits(val), val.labels, "val")
            if not math.isfinite(row["val_loss"]):
                raise FloatingPointError(
                    f"the validation loss became {row['val_loss']} in epoch {epoch}"
                )
            state.record(row | trainer.method.learned() | {"seconds": time.perf_counter() - start})
            if world.writes:
                state.save(folder)
                bar.write(
                    f"epoch {epoch}/{epochs}: loss {row['train_loss']:.3f}, "
                    f"train error {row['train_error']:.2f}%, val error {row['val_error']:.2f}%"
                )


def _finish(trainer: Trainer, state: State, data: Data, folder: Path) -> None:
    """Test the best model, which is the first use of the test split."""
    method, test, say = trainer.method, data.splits["test"], trainer.world.say
    method.model.load_state_dict(state.best)
    with backends.record() as calls:
        logits = trainer.logits(test)
    used = {op: "+".join(sorted(name for each, name in calls if each == op)) for op, _ in calls}
    metrics: dict[str, Any] = scores(logits, test.labels, "test") | {
        "val_error": state.best_row["val_error"],
        "best_epoch": state.best_row["epoch"],
        "epochs": len(state.history),
        "learned": method.learned(),
        "backends": used,
        "seconds": sum(row["seconds"] for row in state.history),
    }
    if trainer.world.writes:
        storage.write_json(folder / run_folder.METRICS, metrics)
    say(f"test error: {metrics['test_error']:.2f}% (the model of epoch {metrics['best_epoch']})")
    if learned := metrics["learned"]:
        say("learned range: " + ", ".join(f"{name} {value:.3f}" for name, value in learned.items()))
    say("backend: " + (", ".join(f"{op} {name}" for op, name in used.items()) or "plain PyTorch"))
    say(f"run folder: {folder}")


def _prepare(folder: Path, config: Config, state: State, world: World) -> None:
    """Make the folder match the state. Until now, nothing in it has been touched."""
    world.gather(None)  # every process has read what it needs
    if not world.writes:
        return
    folder.mkdir(parents=True, exist_ok=True)
    stale = run_folder.FILES if not state.history else (run_folder.METRICS, run_folder.REPORT)
    if len(state.history) < config.settings.epochs:
        for name in stale:
            (folder / name).unlink(missing_ok=True)
    run_folder.write_config(folder, config)
    if state.history:
        state.publish(folder)
        world.say(f"resuming after epoch {len(state.history)}")


def train(
    given: Mapping[str, Any],
    folder: Path,
    device: torch.device,
    *,
    resume: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
) -> None:
    """Run `sanain-fast train`. `given` holds the `Settings` that the user chose."""
    if "data" in given:
        given = {**given, "data": sources.canonical(given["data"])}
    found = [name for name in run_folder.FILES if (folder / name).exists()]
    if found and not (resume or overwrite):
        raise ValueError(
            f"{folder} already holds a run ({found[-1]}); "
            "give --resume to continue it, --overwrite to replace it, or another --out"
        )
    resume = resume and bool(found)
    if resume and run_folder.WEIGHTS in found and run_folder.CHECKPOINT not in found:
        raise ValueError(f"{folder / run_folder.CHECKPOINT} is missing, so the run cannot resume")

    with joined(device) as world:
        config, data = _continued(given, folder) if resume else _new(given)
        seed_torch(config.settings.seed)
        trainer = Trainer(config.method().to(world.device), world, workers)
        state = State(trainer.method, trainer.optimizer)
        if resume and run_folder.CHECKPOINT in found:
            state.load(folder)
        if len(state.history) > config.settings.epochs:
            raise ValueError(f"{folder}: --epochs is below the {len(state.history)} already done")
        _describe(config, data, trainer)
        _prepare(folder, config, state, world)
        try:
            _fit(trainer, state, data, folder)
        except FloatingPointError as error:
            kept = f"epoch {len(state.history)} is kept" if state.history else "nothing was saved"
            raise FloatingPointError(
                f"{error}; try a lower --learning-rate ({folder / run_folder.CHECKPOINT}: {kept})"
            ) from None
        _finish(trainer, state, data, folder)
