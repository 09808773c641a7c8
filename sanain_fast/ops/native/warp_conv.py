"""`warp_conv` on the CPU: the two C++ kernels in turn.

The copies are stored, since a first layer's input is a small fraction of its output.
"""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.native import steerable_conv, warp_copies
from sanain_fast.ops.warp_conv import OP, WarpConv
from sanain_fast.ops.warp_copies import WarpCopies
from sanain_fast.reference.warp_conv import stack_moments


def run(spec: WarpConv) -> Tensor:
    copies = warp_copies.run(WarpCopies(extension.working(spec.x), spec.scale, spec.fill))
    copies = copies.to(torch.bfloat16) if spec.x.dtype == torch.bfloat16 else copies
    y = steerable_conv.run(spec.conv(copies.flatten(0, 1))).unflatten(0, spec.scale.shape[:2])
    return (stack_moments(y) if spec.moments else y).to(spec.x.dtype)


OP.add(extension.route("harmonic", run, limits=lambda s: steerable_conv.obstacle(s.conv(s.x))))
