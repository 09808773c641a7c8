"""What a run says before it trains: its data, its model, and the reason for each choice."""

from collections import defaultdict
from dataclasses import replace

from sanain_fast.data.dataset import Data
from sanain_fast.runs.run_folder import Config
from sanain_fast.runs.settings import flag
from sanain_fast.training.loop import Trainer
from sanain_fast.training.planning.decisions import Decisions
from sanain_fast.training.planning.idle import idle


def _as_flag(name: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return flag(name) if value else f"no {flag(name)}"
    if isinstance(value, tuple):
        return " ".join([flag(name), *map(str, value)])
    return f"{flag(name)} {value:.10g}" if isinstance(value, float) else f"{flag(name)} {value}"


def explained(data: Data, decisions: Decisions, processes: int) -> Data:
    """Add a note with the reason for each choice that has an effect, and warn of idle flags."""
    settings, reasons, warnings = decisions.settings, decisions.reasons, list(data.warnings)
    causes, chosen = idle(settings), defaultdict(list)
    for name, value in decisions.values.items():
        if name in reasons and name not in causes:
            chosen[reasons[name]].append(_as_flag(name, value))
        elif name not in reasons and (cause := causes.get(name)):
            why = f" (chosen: {reasons[cause]})" if cause in reasons else ""
            condition = _as_flag(cause, getattr(settings, cause))
            warnings.append(f"{flag(name)} has no effect with {condition}{why}")
    if settings.sync_norm and processes == 1:
        warnings.append("--sync-norm has no effect in a single process")
    notes = (*data.notes, *(f"{', '.join(flags)}: {reason}" for reason, flags in chosen.items()))
    return replace(data, notes=notes, warnings=tuple(warnings))


def sizes(config: Config) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in config.samples.items())


def describe(config: Config, data: Data, trainer: Trainer) -> None:
    settings, world, say = config.settings, trainer.world, trainer.world.say
    parameters = sum(parameter.numel() for parameter in trainer.method.model.parameters())
    say(f"data: {settings.data}")
    for note in (*data.notes, config.task.describe(), sizes(config)):
        say(f"  {note}")
    shape = " x ".join(map(str, config.preprocessing.shape))
    say(f"  {'patches' if config.task.dense else 'input'}: {shape}, channels first")
    if value_range := config.preprocessing.value_range:
        say(f"  values from {value_range[0]:g} to {value_range[1]:g} are scaled to [0, 1]")
    say(f"task: {settings.task}")
    around = "" if settings.method == "backbone" else f"{settings.method} on "
    say(f"model: {around}the backbone {settings.backbone}, {parameters:,} parameters")
    if (zoom := trainer.method.zoom) > 1:
        say(f"  averaged over five copies, zoomed from {1 / zoom:.2g} to {zoom:.2g}")
    elif settings.framed:
        say(f"  it sees each object in its frame, on {settings.frame_side} pixels a side")
    elif settings.unstretched:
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
    if settings.precision is None and world.device.type == "cuda":
        name = str(trainer.step.dtype).removeprefix("torch.")
        reason = "this GPU has it" if name == "bfloat16" else "this GPU lacks bfloat16"
        say(f"  --precision {name}: {reason}")
    if trainer.pass_size < trainer.batch_size:
        say(f"  in parts of at most {trainer.pass_size}, to save memory")
    for warning in data.warnings:
        world.warn(warning)
