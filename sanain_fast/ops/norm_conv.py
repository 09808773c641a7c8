"""The private op `_norm_conv`: `field_norm_act` and then `steerable_conv`.

Where both would run natively, one kernel applies the norm and activation as it reads its input,
forward and backward. The activations between the two are then never stored, which halves what a
training step keeps. Anywhere else this calls the two ops.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.field_norm_act import OP as NORM
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import OPTIONS, SteerableConv, flat_options, parse_options
from sanain_fast.steerable.basis import Basis


@dataclass(frozen=True, eq=False)
class NormConv(Spec):
    """Returns the convolution's result and the norm's statistics."""

    op = "_norm_conv"
    parameters = (
        "Tensor x, Tensor? gain, Tensor? shift, Tensor? mean, Tensor? variance, Tensor weight, "
        f"Tensor? bias, float eps, str activation, {OPTIONS}, float[] _rings=[]"
    )
    returns = "(Tensor, Tensor)"
    constant_outputs = 1

    gain: Tensor | None  # the norm's weight
    shift: Tensor | None  # and its bias
    mean: Tensor | None
    variance: Tensor | None
    weight: Tensor
    bias: Tensor | None
    eps: float
    activation: str  # channel by channel, so Fourier fields are refused
    basis: Basis
    stride: Sequence[int]
    padding: Sequence[int]

    @classmethod
    def parse(cls, *args: Any) -> Self:
        x, gain, shift, mean, variance, weight, bias, eps, activation, *options = args
        tensors = x, gain, shift, mean, variance, weight, bias
        return cls(*tensors, eps, activation, *parse_options(*options))

    def flat(self) -> tuple[Any, ...]:
        tensors = self.x, self.gain, self.shift, self.mean, self.variance, self.weight, self.bias
        options = flat_options(self.basis, self.stride, self.padding)
        rings = [float(number) for ring in self.basis.rings for number in ring]
        return *tensors, self.eps, self.activation, *options, rings

    def norm(self) -> FieldNormAct:
        tensors = self.x, self.gain, self.shift, self.mean, self.variance, None
        return FieldNormAct(*tensors, self.basis.source, True, self.eps, self.activation, 0, "none")

    def conv(self, x: Tensor) -> SteerableConv:
        return SteerableConv(x, self.weight, self.bias, self.basis, self.stride, self.padding)

    def check(self) -> None:
        self.norm().check()
        self.conv(self.x).check()

    def reference(self) -> tuple[Tensor, Tensor]:
        activated, statistics = self.norm().reference()
        return self.conv(activated).reference(), statistics


class _FusedWherePossible(Op[NormConv]):
    fused: Callable[[NormConv], Any]

    def _call(self, x: Tensor, *rest: Any) -> Any:
        spec = NormConv.parse(x, *rest)
        norm = spec.norm()
        lowered = torch.is_autocast_enabled("cpu") and x.dtype != torch.get_autocast_dtype("cpu")
        if not x.is_cpu or x.dtype == torch.float16 or lowered:
            activated, statistics = NORM.overload(*norm.flat())
            return CONV.overload(*spec.conv(activated).flat()), statistics
        if not torch.is_autocast_enabled("cpu"):
            return self._on_the_cpu(spec)
        with torch.autocast("cpu", enabled=False):
            return self._on_the_cpu(spec)

    def _on_the_cpu(self, spec: NormConv) -> Any:
        spec.check()
        norm, x = spec.norm(), spec.x
        first, second = NORM.choose(norm), CONV.choose(spec.conv(x))
        if first.backend == second.backend == "native" and norm.field.invariant.all():
            return self.fused(spec)  # its prologue shifts all of a field's channels alike
        activated, statistics = first.run(norm)
        return second.run(spec.conv(activated)), statistics


OP = _FusedWherePossible(NormConv)
norm_conv = OP.call
