"""`warp_conv` on the CPU: the two C++ kernels in turn.

The copies are stored, since a first layer's input is a small fraction of its output.
"""

from typing import Any

from torch import Tensor

from sanain_fast.ops import extension
from sanain_fast.ops.native import steerable_conv, warp_copies
from sanain_fast.ops.warp_conv import OP
from sanain_fast.reference.warp_conv import stack_moments


def run(x: Tensor, scale: Tensor, *rest: Any) -> Tensor:
    *conv_args, moments = rest
    copies = warp_copies.run(extension.working(x), scale)
    y = steerable_conv.run(copies.flatten(0, 1), *conv_args)
    y = y.unflatten(0, scale.shape[:2])
    return (stack_moments(y) if moments else y).to(x.dtype)


OP.add(extension.backend(run))
