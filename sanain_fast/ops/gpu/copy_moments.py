"""`copy_moments` on Triton."""

import math

from torch import Tensor

from sanain_fast.ops.copy_moments import OP, CopyMoments
from sanain_fast.ops.core.autograd import Backward, Gradients, contiguous_like
from sanain_fast.ops.core.spec import Outputs
from sanain_fast.ops.gpu import support


def _layout(tensor: Tensor) -> Tensor:
    return support.copies_like(tensor) if tensor.ndim > 3 else contiguous_like(tensor)


def _operands(spec: CopyMoments) -> tuple[Tensor, Tensor | None]:
    flat = spec.x.flatten(3) if spec.x.ndim > 3 else spec.x[..., None]
    return flat, None if spec.target is None else spec.target.contiguous()


def _forward(spec: CopyMoments) -> Outputs:
    return support.kernels("copy_moments").forward(*_operands(spec))


def _backward(spec: CopyMoments, back: Backward) -> Gradients:
    seeds, grad = [seed.contiguous() for seed in back.grads], _layout(spec.x)
    support.kernels("copy_moments").backward(seeds, *_operands(spec), grad)
    return {"x": grad}


def _limits(spec: CopyMoments) -> str | None:
    return support.too_many(math.prod(spec.x.shape[2:]))


OP.add(support.route(CopyMoments, "kernel", _forward, _backward, _layout, limits=_limits))
