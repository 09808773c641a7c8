"""`warp_copies` in C++ and CUDA."""

from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops import extension
from sanain_fast.ops.extension import empty
from sanain_fast.ops.registry import Gradients
from sanain_fast.ops.warp_copies import OP

_ELEMENTS_A_BLOCK = 4096  # of σ's gradient on CUDA


def _launch(name: str, x: Tensor, *rest: Any) -> None:
    if x.is_cpu:
        extension.call(getattr(extension.native, name), x, *rest, torch.get_num_threads())
        return
    with torch.cuda.device_of(x):
        stream = torch.cuda.current_stream().cuda_stream
        extension.call(getattr(extension.native, f"cuda_{name}"), x, *rest, stream)


def forward(x: Tensor, scale: Tensor) -> Tensor:
    copies = empty(x, len(scale), *x.shape)
    _launch("warp", x, scale, copies)
    return copies.to(x.dtype)


def backward(grads: list[Tensor], _: Any, needs: list[bool], x: Tensor, scale: Tensor) -> Gradients:
    parts = 1 if x.is_cpu else -(-x.shape[1:].numel() // _ELEMENTS_A_BLOCK)
    x_grad = empty(x, *x.shape) if needs[0] else None
    scale_parts = empty(x, *scale.shape[:2], parts, x.ndim - 2) if needs[1] else None
    _launch("warp_backward", x, scale, grads[0], x_grad, scale_parts)
    return x_grad, None if scale_parts is None else scale_parts.sum(2)


run = OP.kernel("native", forward, backward)
OP.add(extension.backend(run, ("cpu", "cuda")))
