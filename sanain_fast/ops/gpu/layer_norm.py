"""`_layer_norm` on Triton."""

from typing import Any

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import by_rows, support
from sanain_fast.ops.layer_norm import OP, LayerNorm

_MAX_CHANNELS = 8192  # a pixel's channels stay in registers


def _call(spec: LayerNorm) -> Any:
    tensors = spec.x, spec.direction, spec.weight, spec.bias
    return support.kernels("layer_norm").Call(*map(by_rows.dense, tensors), spec.eps)


def _forward(spec: LayerNorm) -> Tensor:
    y = by_rows.empty_like(spec.x)
    _call(spec).forward(y)
    return y


def _backward(spec: LayerNorm, back: Backward) -> Gradients:
    maps = by_rows.room_for_gradients(spec, back, "x")
    learns = "weight" in back.needs or "bias" in back.needs
    sums = _call(spec).backward(by_rows.dense(back.grads[0]), maps["x"], learns)
    return maps | {"weight": sums.scale, "bias": sums.shift}


def _limits(spec: LayerNorm) -> str | None:
    too_wide = spec.x.shape[1] > _MAX_CHANNELS
    return f"its kernel takes up to {_MAX_CHANNELS} channels" if too_wide else None


OP.add(by_rows.route(LayerNorm, _forward, _backward, _limits))
