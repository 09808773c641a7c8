"""The optimiser and its schedule."""

import math
import warnings

import torch
from torch import optim

from sanain_fast.runs.methods import Method
from sanain_fast.runs.settings import LARGEST, OptimizerSettings

_WARM_UP = 0.05  # of all steps


def _decays(settings: OptimizerSettings, epochs_done: int) -> int:
    regular = epochs_done // settings.decay_every if settings.decay_every else 0
    return regular + sum(epochs_done >= milestone for milestone in settings.decay_at)


def create(method: Method, fused: bool) -> optim.Optimizer:
    """With `fused`, its step can be captured as a CUDA graph, and its rate can be a tensor."""
    settings, groups = method.settings, method.parameter_groups()
    decays = _decays(settings, settings.epochs - 1) if settings.schedule == "step" else 0
    if decays and settings.decay_factor > LARGEST[float] ** (1 / decays):
        raise ValueError(
            f"--decay-factor {settings.decay_factor:g} would multiply the rate by over "
            f"{LARGEST[float]:g} in {settings.epochs} epochs; a decay is below 1"
        )
    for group in groups:
        group["peak_lr"] = group.setdefault("lr", settings.learning_rate)
    decay = settings.weight_decay
    if settings.optimizer == "sgd":
        sgd = optim.SGD(
            groups, momentum=0.9, nesterov=True, weight_decay=decay, fused=fused, foreach=not fused
        )
        if fused:  # or a first step that overflows in float16 would leave the momentum unwritten
            for each in (each for group in groups for each in group["params"]):
                sgd.state[each]["momentum_buffer"] = torch.zeros_like(each)
        return sgd
    if fused:  # the first steps are eager
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    if settings.optimizer == "rmsprop":
        return optim.RMSprop(
            groups, alpha=0.9, eps=1e-7, weight_decay=decay, foreach=True, capturable=fused
        )
    kind = optim.AdamW if settings.optimizer == "adamw" else optim.Adam
    return kind(groups, weight_decay=decay, fused=fused, foreach=not fused, capturable=fused)


def rate_factor(settings: OptimizerSettings, step: int, steps_per_epoch: int) -> float:
    """Return the share of the highest rate to use after `step` steps. It needs no state."""
    if settings.schedule == "step":
        return settings.decay_factor ** _decays(settings, step // steps_per_epoch)
    steps = settings.epochs * steps_per_epoch
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
