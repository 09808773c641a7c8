"""`spatial_moments` on Triton."""

import math

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import support
from sanain_fast.ops.spatial_moments import OP, SpatialMoments


def _forward(spec: SpatialMoments) -> tuple[Tensor, ...]:
    return support.kernels("spatial_moments").forward(spec.x.contiguous())


def _backward(spec: SpatialMoments, back: Backward) -> Gradients:
    grads = (grad.contiguous() for grad in back.grads)
    return {"x": support.kernels("spatial_moments").backward(spec.x, *grads)}


def _limits(spec: SpatialMoments) -> str | None:
    return support.too_many(math.prod(spec.x.shape[1:]))


OP.add(support.route(SpatialMoments, "kernel", _forward, _backward, limits=_limits))
