"""`unwarp_moments` on Triton."""

import math

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import support
from sanain_fast.ops.unwarp_moments import OP, UnwarpMoments


def _forward(spec: UnwarpMoments) -> tuple[Tensor, Tensor]:
    return support.kernels("unwarp_moments").forward(spec.x.contiguous(), spec.scale.contiguous())


def _backward(spec: UnwarpMoments, back: Backward) -> Gradients:
    operands = (each.contiguous() for each in (spec.x, spec.scale, *back.grads))
    x_grad, scale_grad = support.kernels("unwarp_moments").backward(*operands)
    return {"x": x_grad, "scale": scale_grad}


def _limits(spec: UnwarpMoments) -> str | None:
    return support.too_many(math.prod(spec.x.shape[3:]))


OP.add(support.route(UnwarpMoments, "kernel", _forward, _backward, limits=_limits))
