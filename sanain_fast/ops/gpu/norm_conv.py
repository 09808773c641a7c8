"""`_norm_conv` on Triton: the convolution's route "registers", with the norm as its prologue."""

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.gpu import by_rows, field_norm_act, support
from sanain_fast.ops.gpu import steerable_conv_registers as registers
from sanain_fast.ops.norm_conv import OP, NormConv
from sanain_fast.steerable.representation import Pointwise


def _prologue(norm: FieldNormAct, statistics: Tensor) -> registers.Prologue:
    moments = statistics if norm.batch_statistics else (norm.mean, norm.variance)
    vectors = [by_rows.dense(vector) for vector in (norm.weight, norm.bias, *moments)]
    kernels = support.kernels("norm_conv")
    scale, shift = kernels.scale_and_shift(norm.x, vectors, norm.eps, norm.field.size)
    return registers.Prologue(scale, shift, norm.activation)


def _forward(spec: NormConv) -> tuple[Tensor, Tensor]:
    norm, x = spec.norm(), support.channels_last(spec.x)
    statistics = field_norm_act.statistics_of(norm, x)
    return registers.forward(spec.conv(x), _prologue(norm, statistics)), statistics


def _backward(spec: NormConv, back: Backward) -> Gradients:
    norm, (statistics,) = spec.norm(), back.constants
    names = {"x": "x", "gain": "weight", "shift": "bias"}  # here, and in the norm
    norm_needs = [names[name] for name in back.needs if name in names]
    conv_needs = {*back.needs, "x"} if norm_needs else back.needs
    prologue = _prologue(norm, statistics) if "weight" in back.needs else None
    found = registers.backward(spec.conv(spec.x), Backward(back.grads, (), conv_needs), prologue)
    if (to_activations := found.get("x")) is None:
        return found
    before = field_norm_act.backward(norm, Backward([to_activations], [statistics], norm_needs))
    return {**found, **{here: before[there] for here, there in names.items()}}


def _limits(spec: NormConv) -> str | None:
    if spec.basis.source.pointwise is not Pointwise.CHANNELS:
        return "its prologue treats all of a field's channels alike"
    return registers.limits(spec.conv(spec.x))


ROUTE = support.route(
    NormConv,
    "registers",
    _forward,
    _backward,
    support.channels_last_like,
    limits=_limits,
    drawback=lambda spec: registers.drawback(spec.conv(spec.x)),
    speculative=True,
    tensor_cores=True,
    multiplies=lambda spec: spec.conv(spec.x).harmonic_multiplies(),
)
OP.add(ROUTE)
