"""`warp_copies` on Triton."""

import math

from torch import Tensor

from sanain_fast.ops.gpu import support
from sanain_fast.ops.registry import Gradients
from sanain_fast.ops.warp_copies import OP


def _forward(x: Tensor, scale: Tensor) -> Tensor:
    return support.kernels("warp_copies").forward(x.contiguous(), scale.contiguous())


def _backward(
    grads: list[Tensor], constants: list[Tensor], needs: list[bool], x: Tensor, scale: Tensor
) -> Gradients:
    kernels = support.kernels("warp_copies")
    args = (grads[0].contiguous(), x.contiguous(), scale.contiguous())
    return (
        kernels.input_gradient(*args) if needs[0] else None,
        kernels.scale_gradient(*args) if needs[1] else None,
    )


def _limits(x: Tensor, scale: Tensor) -> str | None:
    return support.too_many(math.prod(x.shape[2:]))


OP.add(support.backend(OP, _forward, _backward, limits=_limits))
