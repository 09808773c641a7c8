"""`unwarp_moments` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.unwarp_moments import OP, UnwarpMoments


def forward(spec: UnwarpMoments) -> tuple[Tensor, Tensor]:
    maps = empty(spec.x, *spec.x.shape[1:]), empty(spec.x, *spec.x.shape[1:])
    threads = torch.get_num_threads()
    extension.call(extension.native.unwarp_moments, spec.x, spec.scale, *maps, threads)
    return maps


def backward(spec: UnwarpMoments, back: Backward) -> Gradients:
    x, threads = spec.x, torch.get_num_threads()
    grad = empty(x, *x.shape)
    parts = empty(x, *x.shape[:3], x.ndim - 3) if "scale" in back.needs else None
    arrays = x, spec.scale, *back.grads, grad, parts
    extension.call(extension.native.unwarp_moments_backward, *arrays, threads)
    return {"x": grad, "scale": None if parts is None else parts.sum(2)}


OP.add(extension.route("kernel", kernel(UnwarpMoments, "native", forward, backward)))
