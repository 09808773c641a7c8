"""`warp_copies` in C++ and CUDA."""

from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.warp_copies import OP, WarpCopies

_ELEMENTS_A_BLOCK = 4096  # of σ's gradient on CUDA


def _launch(name: str, spec: WarpCopies, *rest: Any) -> None:
    args, reflect = (spec.x, spec.scale, *rest), spec.fill == "reflect"
    if spec.x.is_cpu:
        extension.call(getattr(extension.native, name), *args, torch.get_num_threads(), reflect)
        return
    with torch.cuda.device_of(spec.x):
        stream = torch.cuda.current_stream().cuda_stream
        extension.call(getattr(extension.native, f"cuda_{name}"), *args, stream, reflect)


def forward(spec: WarpCopies) -> Tensor:
    copies = empty(spec.x, len(spec.scale), *spec.x.shape)
    _launch("warp", spec, copies)
    return copies.to(spec.x.dtype)


def backward(spec: WarpCopies, back: Backward) -> Gradients:
    x, scale = spec.x, spec.scale
    parts = 1 if x.is_cpu else -(-x.shape[1:].numel() // _ELEMENTS_A_BLOCK)
    x_grad = empty(x, *x.shape) if "x" in back.needs else None
    scale_parts = empty(x, *scale.shape[:2], parts, x.ndim - 2) if "scale" in back.needs else None
    _launch("warp_backward", spec, back.grads[0], x_grad, scale_parts)
    return {"x": x_grad, "scale": None if scale_parts is None else scale_parts.sum(2)}


run = kernel(WarpCopies, "native", forward, backward)
OP.add(extension.route("kernel", run, ("cpu", "cuda")))
