"""`copy_moments` on Triton."""

import math

from torch import Tensor

from sanain_fast.ops.copy_moments import OP
from sanain_fast.ops.gpu import support
from sanain_fast.ops.registry import Gradients, Outputs, contiguous_like


def _layout(tensor: Tensor) -> Tensor:
    return support.copies_like(tensor) if tensor.ndim > 3 else contiguous_like(tensor)


def _operands(outputs: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor | None]:
    flat = outputs.flatten(3) if outputs.ndim > 3 else outputs[..., None]
    return flat, None if target is None else target.contiguous()


def _forward(outputs: Tensor, target: Tensor | None) -> Outputs:
    return support.kernels("copy_moments").forward(*_operands(outputs, target))


def _backward(
    grads: list[Tensor],
    constants: list[Tensor],
    needs: list[bool],
    outputs: Tensor,
    target: Tensor | None,
) -> Gradients:
    seeds, grad = [seed.contiguous() for seed in grads], _layout(outputs)
    support.kernels("copy_moments").backward(seeds, *_operands(outputs, target), grad)
    return grad, None


def _limits(outputs: Tensor, target: Tensor | None) -> str | None:
    return support.too_many(math.prod(outputs.shape[2:]))


OP.add(support.backend(OP, _forward, _backward, _layout, limits=_limits))
