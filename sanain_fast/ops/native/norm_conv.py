"""`_norm_conv` in C++: the convolution's kernel with the norm as its prologue."""

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.native import field_norm_act, steerable_conv
from sanain_fast.ops.native.conv_call import Prologue
from sanain_fast.ops.norm_conv import OP, NormConv
from sanain_fast.reference._scale_shift import numbered


def _prologue(norm: FieldNormAct, statistics: Tensor) -> Prologue:
    mean, variance = statistics if norm.batch_statistics else (norm.mean, norm.variance)
    return norm.weight, norm.bias, mean, variance, norm.eps, numbered(norm.activation)


def forward(spec: NormConv) -> tuple[Tensor, Tensor]:
    norm = spec.norm()
    statistics = field_norm_act.run_forward(norm, None)
    return steerable_conv.forward(spec.conv(spec.x), _prologue(norm, statistics)), statistics


def backward(spec: NormConv, back: Backward) -> Gradients:
    norm, (statistics,), needs = spec.norm(), back.constants, set(back.needs)
    if needs & {"gain", "shift"}:
        needs.add("x")
    conv_back = Backward(back.grads, (), needs)
    grads = steerable_conv.backward(spec.conv(spec.x), conv_back, _prologue(norm, statistics))
    if (inner := grads.get("x")) is None:
        return grads
    outer = field_norm_act.run_backward(norm, statistics, inner, inner, False)
    return {**grads, "x": outer["x"], "gain": outer["weight"], "shift": outer["bias"]}


OP.fused = kernel(
    NormConv, "native", forward, backward, multiplies=lambda s: s.conv(s.x).harmonic_multiplies()
)
