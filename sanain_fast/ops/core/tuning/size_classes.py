"""Which calls are so alike that one trial serves them all: those of one kind and about one size."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor

from sanain_fast.ops.core.spec import Spec

# A trial serves calls so many doublings smaller or larger. Training repeats a shape many times, so
# a closer fit pays there. Predictions may have a new shape each time.
_REACH_IN_TRAINING, _REACH = 1, 3


def kind(spec: Spec) -> tuple[Hashable, ...]:
    """Describe a call, but for its batch size and its spatial sizes."""
    learns, names = torch.is_grad_enabled(), iter(spec.tensor_names())
    parts: list[Hashable] = []
    for declared, argument in zip(spec.parameters.split(", "), spec.flat(), strict=True):
        name = next(names, "")
        if isinstance(argument, Tensor):
            shape = tuple(argument.shape)
            if (batch := spec.batch_axes.get(name)) is not None:
                shape = (*shape[:batch], *shape[batch + 1 : batch + 2], argument.ndim)
            parts.append((shape, argument.dtype, learns and argument.requires_grad))
        elif not declared.startswith("SymInt"):
            parts.append(tuple(argument) if isinstance(argument, list) else argument)
    is_channels_last = spec.x.stride(spec.batch_axes["x"] + 1) == 1
    return spec.op, is_channels_last, *parts


def levels(spec: Spec) -> list[int]:
    """Return log₂ of the call's size, and then of the others whose trial would serve it."""
    own = round(math.log2(max(spec.x.numel(), 1)))
    learns = torch.is_grad_enabled() and any(t.requires_grad for t in spec.tensors().values())
    reach = _REACH_IN_TRAINING if learns else _REACH
    return sorted(range(own - reach, own + reach + 1), key=lambda level: abs(level - own))
