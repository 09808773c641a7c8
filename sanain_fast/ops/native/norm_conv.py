"""`_norm_conv` in C++: the convolution's kernel with the norm as its prologue."""

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.native import field_norm_act, steerable_conv
from sanain_fast.ops.native.conv_call import Options
from sanain_fast.ops.norm_conv import OP, NormConv
from sanain_fast.reference._scale_shift import numbered


def _prologue(norm: FieldNormAct, statistics: Tensor) -> steerable_conv.Norm:
    mean, variance = statistics if norm.batch_statistics else (norm.mean, norm.variance)
    arrays = {"gain": norm.weight, "shift": norm.bias, "mean": mean, "variance": variance}
    return steerable_conv.Norm(arrays, Options(norm.eps, numbered(norm.activation)))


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
    sums = {"x": inner, "weight": grads["gain"], "bias": grads["shift"]}
    field_norm_act.call(norm, statistics, inner, sums, summed=True)  # x's gradient, in place
    return grads


OP.fused = kernel(
    NormConv, "native", forward, backward, multiplies=lambda s: s.conv(s.x).harmonic_multiplies()
)
