"""`_pool` on Triton: one launch for the maximum, and as a rule one for the filter."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import by_rows, support
from sanain_fast.ops.pool import OP, Pool, Sweep
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.steerable.group import Array

_MOST_TAPS = 25  # of one launch


def _joined(spec: Pool) -> list[list[Sweep]]:
    """Return the sweeps of each launch. A large filter takes one launch an axis."""
    sweeps = spec.sweeps()
    maxima, filters = sweeps[: len(spec.window)], sweeps[len(spec.window) :]
    if len(spec.taps) ** len(filters) <= _MOST_TAPS:
        return [group for group in (maxima, filters) if group]
    return [group for group in (maxima, *([sweep] for sweep in filters)) if group]


def _numbers(*taps: float) -> Array:
    return np.array(taps, dtype=float)


def _windows(spec: Pool) -> list[Any]:
    """Return the kernels' `Window` for each launch."""
    kernels, x, found = support.kernels("pool"), spec.x, []
    sizes, like = list(x.shape[2:]), x.new_empty(0, dtype=wide(x.dtype))
    for group in _joined(spec):
        given, axes = tuple(sizes), [kernels.Axis()] * len(sizes)
        taps = None if group[0].largest else [constant(like, _numbers, 1)] * 3
        for axis, _, window, step, padding, dilation, outputs in group:
            axes[axis], sizes[axis] = kernels.Axis(window, step, padding, dilation), outputs
            if taps is not None:
                taps[axis - len(sizes)] = constant(like, _numbers, *spec.taps)
        found.append(kernels.Window(axes, given, tuple(sizes), taps))
    return found


def _forward(spec: Pool) -> Tensor:
    x = support.channels_last(spec.x)
    for window in _windows(spec):
        y = support.empty_channels_last(x, (*x.shape[:2], *window.wanted))
        window.forward(x, y)
        x = y
    return x


def _backward(spec: Pool, back: Backward) -> Gradients:
    grad = support.channels_last(back.grads[0])
    for window in reversed(_windows(spec)):
        winners = None
        if window.taps is None:
            index = torch.int8 if math.prod(spec.window) <= 128 else torch.int32
            winners = support.empty_channels_last(grad.new_empty(0, dtype=index), grad.shape)
            window.find_winners(support.channels_last(spec.x), winners)
        to_x = support.empty_channels_last(grad, (*grad.shape[:2], *window.given))
        window.backward(grad, winners, to_x)
        grad = to_x
    return {"x": grad}


def _limits(spec: Pool) -> str | None:
    """Padding can make a result larger than its input."""
    sizes, most = list(spec.x.shape[2:]), 0
    for sweep in spec.sweeps():
        sizes[sweep.axis] = sweep.outputs
        most = max(most, math.prod(sizes))
    return support.too_many(spec.batch * most)


OP.add(by_rows.route(Pool, _forward, _backward, _limits))
