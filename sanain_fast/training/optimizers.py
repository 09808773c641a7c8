"""The optimiser and its schedule."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, optim

from sanain_fast._torch_private import foreach_add_, fused_adam_, fused_adamw_
from sanain_fast.runs.methods import Method
from sanain_fast.runs.settings import LARGEST, OptimizerSettings

_ADAM_STATE = "exp_avg", "exp_avg_sq", "step"
_WARM_UP = 0.05  # of all steps


def _decays(settings: OptimizerSettings, epochs_done: int) -> int:
    regular = epochs_done // settings.decay_every if settings.decay_every else 0
    return regular + sum(epochs_done >= milestone for milestone in settings.decay_at)


def create(method: Method, device: torch.device) -> optim.Optimizer:
    """On a GPU, its step can be captured as a CUDA graph, and its rate can be a tensor."""
    settings, groups = method.settings, method.parameter_groups()
    decays = _decays(settings, settings.epochs - 1) if settings.schedule == "step" else 0
    if decays and settings.decay_factor > LARGEST[float] ** (1 / decays):
        raise ValueError(
            f"--decay-factor {settings.decay_factor:g} would multiply the rate by over "
            f"{LARGEST[float]:g} in {settings.epochs} epochs; a decay is below 1"
        )
    for group in groups:
        group["peak_lr"] = group.setdefault("lr", settings.learning_rate)
    decay, on_gpu = settings.weight_decay, device.type == "cuda"
    fused = on_gpu or device.type == "cpu"
    if settings.optimizer == "sgd":
        sgd = optim.SGD(
            groups, momentum=0.9, nesterov=True, weight_decay=decay, fused=fused, foreach=not fused
        )
        if fused:  # or a first step that overflows in float16 would leave the momentum unwritten
            for each in (each for group in groups for each in group["params"]):
                sgd.state[each]["momentum_buffer"] = torch.zeros_like(each)
        return sgd
    if on_gpu:  # the first steps are eager
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    if settings.optimizer == "rmsprop":
        return optim.RMSprop(
            groups, alpha=0.9, eps=1e-7, weight_decay=decay, foreach=True, capturable=on_gpu
        )
    kind = optim.AdamW if settings.optimizer == "adamw" else optim.Adam
    return kind(groups, weight_decay=decay, fused=fused, foreach=not fused, capturable=on_gpu)


def step_on_cpu(optimizer: optim.Optimizer) -> None:
    """`optimizer.step()`. It calls Adam's kernel itself, as torch's wrapping takes as long."""
    groups = optimizer.param_groups
    trained = [[each for each in group["params"] if each.grad is not None] for group in groups]
    states = [[optimizer.state[each] for each in some] for some in trained]
    if not (isinstance(optimizer, optim.Adam) and all(map(all, states))):
        optimizer.step()  # which also makes the first state
    else:
        for group, some, state in zip(groups, trained, states, strict=True):
            if some:
                _adam(group, some, state)
    for some in trained:  # the fused kernels leave no sign that the weights have changed
        torch.autograd.graph.increment_version(some)


def _adam(group: dict[str, Any], parameters: list[Tensor], states: list[dict[str, Tensor]]) -> None:
    means, squares, steps = ([each[key] for each in states] for key in _ADAM_STATE)
    grads = [each.grad for each in parameters if each.grad is not None]
    options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    options["beta1"], options["beta2"] = group["betas"]
    foreach_add_(steps, 1)
    kernel = fused_adamw_ if group["decoupled_weight_decay"] else fused_adam_
    kernel(parameters, grads, means, squares, [], steps, **options)


def rate_factor(settings: OptimizerSettings, step: int, steps_per_epoch: int) -> float:
    """Return the share of the highest rate to use after `step` steps. It needs no state."""
    if settings.schedule == "step":
        return settings.decay_factor ** _decays(settings, step // steps_per_epoch)
    steps = settings.epochs * steps_per_epoch
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
