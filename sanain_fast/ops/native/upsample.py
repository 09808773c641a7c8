"""`upsample` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.upsample import OP, Upsample


def _resampled(spec: Upsample, source: Tensor, transposed: bool) -> Tensor:
    result = extension.empty_map(source, *(spec.x.shape if transposed else spec.output_shape))
    options = spec.grids, spec.mode == "nearest", transposed, torch.get_num_threads()
    skip = None if transposed or spec.skip is None else spec.skip.to(result.dtype)
    extension.native.upsample(*map(extension.as_stored, (source, skip, result)), *options)
    return result


def forward(spec: Upsample) -> Tensor:
    return _resampled(spec, spec.x, False).to(spec.x.dtype)


def backward(spec: Upsample, back: Backward) -> Gradients:
    return {"x": _resampled(spec, back.grads[0], True)}


OP.add(extension.route("kernel", kernel(Upsample, "native", forward, backward)))
