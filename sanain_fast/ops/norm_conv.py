"""The private op `_norm_conv`: `field_norm_act` and then `steerable_conv`.

A fused kernel applies the norm and activation as it reads its input, forward and backward. The
activations between the two are then never stored, which halves what a training step keeps. That
happens on the CPU where both ops would run natively, and on a GPU where a trial finds it faster.
Anywhere else this calls the two ops.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from sanain_fast._torch_private import is_transformed
from sanain_fast.ops.core import backends, dispatch
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.field_norm_act import OP as NORM
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import OPTIONS, SteerableConv, flat_options, parse_options
from sanain_fast.reference._scale_shift import has_kink
from sanain_fast.steerable.basis import Basis

_FUSED_TYPES = {
    "cpu": (torch.float64, torch.float32, torch.bfloat16),
    "cuda": (torch.float16, torch.bfloat16),
}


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
    positive = ("variance",)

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

    @property
    def has_kinks(self) -> bool:
        return has_kink(self.activation)

    def check(self) -> None:
        self.norm().check()
        self.conv(self.x).check()

    def reference(self) -> tuple[Tensor, Tensor]:
        activated, statistics = self.norm().reference()
        return self.conv(activated).reference(), statistics


def _apart(spec: NormConv) -> tuple[Tensor, Tensor]:
    activated, statistics = NORM.overload(*spec.norm().flat())
    return CONV.overload(*spec.conv(activated).flat()), statistics


# In a trial this takes the reference's place, since each of its two ops has been checked itself.
_APART = Route("apart", "apart", _apart)


def _may_fuse(x: Tensor) -> bool:
    """Whether a kernel takes this type here, and autocast would give it to the convolution."""
    device = x.device.type
    if x.dtype not in _FUSED_TYPES.get(device, ()):
        return False
    return not torch.is_autocast_enabled(device) or x.dtype == torch.get_autocast_dtype(device)


class _FusedWherePossible(Op[NormConv]):
    fused: Callable[[NormConv], Any]  # the native kernel

    def choose(self, spec: NormConv) -> Route[NormConv]:
        """Choose on a GPU. A forced backend, or a transform, is left to the two ops."""
        if backends.forced() != "auto" or is_transformed():
            return _APART
        return dispatch.choose([*self.routes[:-1], _APART], spec)

    def _call(self, x: Tensor, *rest: Any) -> Any:
        if not _may_fuse(x):
            return _apart(NormConv.parse(x, *rest))
        if x.is_cuda:
            return super()._call(x, *rest)
        spec = NormConv.parse(x, *rest)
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
