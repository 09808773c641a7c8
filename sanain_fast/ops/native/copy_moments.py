"""`copy_moments` in C++."""

from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops import extension
from sanain_fast.ops.copy_moments import OP
from sanain_fast.ops.extension import empty
from sanain_fast.ops.registry import Gradients


def _call(function: Any, outputs: Tensor, *rest: Tensor | None) -> None:
    extension.call(function, outputs[..., None].flatten(3), *rest, torch.get_num_threads())


def forward(outputs: Tensor, target: Tensor | None) -> tuple[Tensor, ...]:
    _, batch, classes = outputs.shape[:3]
    mean, variance = empty(outputs, batch, classes), empty(outputs, batch, classes)
    entropy = empty(outputs, 0 if target is None else batch)
    _call(extension.native.moments, outputs, target, mean, variance, entropy)
    return mean, variance, entropy


def backward(
    grads: list[Tensor], _: Any, needs: list[bool], outputs: Tensor, target: Tensor | None
) -> Gradients:
    grad = empty(outputs, *outputs.shape)
    _call(extension.native.moments_backward, outputs, target, *grads, grad)
    return grad, None


OP.add(extension.backend(OP.kernel("native", forward, backward)))
