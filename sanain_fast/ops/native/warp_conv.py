"""`warp_conv` on the CPU: the two C++ kernels in turn.

The copies are stored, since a first layer's input is a small fraction of its output.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.native import steerable_conv, warp_copies
from sanain_fast.ops.warp_conv import OP, WarpConv
from sanain_fast.ops.warp_copies import WarpCopies
from sanain_fast.reference._tensors import constant
from sanain_fast.steerable.group import Array


def _contrasts(count: int) -> Array:
    """Return a row that takes the mean, then rows whose results' squares sum to the variance."""
    rows = np.tri(count, k=-1) - np.diag(np.arange(count))  # Helmert's
    rows[0] = 1
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) / math.sqrt(count)


def run(spec: WarpConv) -> Tensor:
    copies = warp_copies.run(WarpCopies(extension.working(spec.x), spec.scale, spec.fill))

    def convolved(some: Tensor, bias: Tensor | None) -> Tensor:
        some = some.to(torch.bfloat16) if spec.x.dtype == torch.bfloat16 else some
        y = steerable_conv.run(replace(spec.conv(some.flatten(0, 1)), bias=bias))
        return y.unflatten(0, some.shape[:2])

    if not spec.moments:
        return convolved(copies, spec.bias).to(spec.x.dtype)
    # The convolution is linear, so the copies are centred before it, where they are small.
    mixed = torch.tensordot(constant(copies, _contrasts, len(copies)), copies, 1)
    mean = convolved(mixed[:1], spec.bias)
    if len(copies) == 1:
        variance = torch.zeros_like(mean)
    else:
        deviations = convolved(mixed[1:], None)
        squares = deviations * deviations
        variance = squares if len(squares) == 1 else squares.sum(0, keepdim=True)
    return torch.cat([mean, variance]).to(spec.x.dtype)


OP.add(extension.route("harmonic", run, limits=lambda s: steerable_conv.obstacle(s.conv(s.x))))
