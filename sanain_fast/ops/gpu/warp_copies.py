"""`warp_copies` on Triton."""

import math

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import support
from sanain_fast.ops.warp_copies import OP, WarpCopies


def _operands(spec: WarpCopies) -> tuple[Tensor, Tensor, bool]:
    return spec.x.contiguous(), spec.scale.contiguous(), spec.fill == "reflect"


def _forward(spec: WarpCopies) -> Tensor:
    return support.kernels("warp_copies").forward(*_operands(spec))


def _backward(spec: WarpCopies, back: Backward) -> Gradients:
    kernels = support.kernels("warp_copies")
    operands = (back.grads[0].contiguous(), *_operands(spec))
    return {
        "x": kernels.input_gradient(*operands) if "x" in back.needs else None,
        "scale": kernels.scale_gradient(*operands) if "scale" in back.needs else None,
    }


def _limits(spec: WarpCopies) -> str | None:
    return support.too_many(math.prod(spec.x.shape[2:]))


OP.add(support.route(WarpCopies, "kernel", _forward, _backward, limits=_limits))
