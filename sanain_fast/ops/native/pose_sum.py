"""`_pose_sum` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.pose_sum import OP, PoseSum


def _call(spec: PoseSum, *rest: Tensor | None) -> None:
    extension.call(extension.native.pose_sum, *spec.flat(), *rest, torch.get_num_threads())


def forward(spec: PoseSum) -> Tensor:
    logits = empty(spec.x, *spec.x.shape[:2])
    _call(spec, logits, None, None)
    return logits.to(torch.promote_types(spec.x.dtype, spec.raw_prior.dtype))


def backward(spec: PoseSum, back: Backward) -> Gradients:
    x = spec.x
    grads = empty(x, *x.shape), empty(x, x.shape[2]) if "raw_prior" in back.needs else None
    _call(spec, *back.grads, *grads)
    return {"x": grads[0], "raw_prior": grads[1]}


OP.add(extension.route("kernel", kernel(PoseSum, "native", forward, backward)))
