"""`spatial_moments` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.spatial_moments import OP, SpatialMoments


def forward(spec: SpatialMoments) -> tuple[Tensor, ...]:
    x, ndim, threads = spec.x, spec.x.ndim - 1, torch.get_num_threads()
    moments = empty(x, len(x)), empty(x, len(x), ndim), empty(x, len(x), ndim, ndim)
    extension.call(extension.native.spatial_moments, x[:, None], *moments, threads)
    return moments


def backward(spec: SpatialMoments, back: Backward) -> Gradients:
    grad, threads = empty(spec.x, *spec.x.shape), torch.get_num_threads()
    extension.call(extension.native.spatial_moments_backward, grad[:, None], *back.grads, threads)
    return {"x": grad}


OP.add(extension.route("kernel", kernel(SpatialMoments, "native", forward, backward)))
