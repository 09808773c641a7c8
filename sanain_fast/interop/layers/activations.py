"""The nonlinearities that act on single numbers: on channels, or on samples of a field."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion import held, steps
from sanain_fast.fusion.held import Typed
from sanain_fast.fusion.steps import Step
from sanain_fast.interop.layers.layer import Layer, array
from sanain_fast.interop.types import Function
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.ops.field_norm_act import MAX_SAMPLES
from sanain_fast.reference._scale_shift import check_function
from sanain_fast.reference.field_norm_act import ACTIVATIONS
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.representation import representation

_LARGEST_IN_REGISTERS = 31  # channels of an SO(2) field, for `field_norm_act`
_FUNCTIONS: dict[Function, str] = {
    function: name
    for name in ("relu", "elu", "sigmoid", "tanh", "silu", "softplus")
    for home in (torch, F)
    for spelling in (name, f"{name}_")
    if (function := getattr(home, spelling, None))
}


def function_name(function: Function) -> str:
    if function not in _FUNCTIONS:
        raise Unsupported(f"our kernels do not have its function, {function}")
    return _FUNCTIONS[function]


def _sampling(size: int, samples: int) -> tuple[Array, Array]:
    if size == 1:
        return np.ones((samples, 1)), np.full((1, samples), 1 / samples)
    return representation(f"SO2.regular{size // 2}").sampling(samples)


class Pointwise(Layer):
    """`ReLU`, `ELU`, `LeakyReLU` and `PointwiseNonLinearity`. Alone, each is one call to torch."""

    _joins = _waits = True
    _function: Function  # of a `PointwiseNonLinearity`
    _negative_slope: float  # of a `LeakyReLU`
    _least_work = 150_000  # that of the norms and pools, whose op it would share

    def _prepare(self) -> None:
        if hasattr(self, "_function"):
            activation = function_name(self._function)
        elif hasattr(self, "_negative_slope"):
            activation = f"leaky_relu({float(self._negative_slope)})"
        elif (alpha := getattr(self, "alpha", None)) in (None, 1):
            activation = "relu" if alpha is None else "elu"
        else:
            raise Unsupported("our kernels have ELU with alpha=1")
        try:
            check_function("its function", activation, ACTIVATIONS)
        except ValueError as error:
            raise Unsupported(str(error)) from None
        self._activation = activation
        self._overwrites = getattr(self, "_inplace", False)

    def _route(self) -> tuple[str, str]:
        return "joins", "the call of a norm or pool that is next to it; alone, torch runs it"

    def _described(self) -> Sequence[Step]:
        return [steps.Activation(None, self._activation)]

    def _gains_on(self, input: Typed) -> bool:
        return held.private(input) is not None and super()._gains_on(input)


class OwnKernel(Layer):
    """A layer with a kernel of its own, which a norm and a sum before it can join."""

    _joins = True

    def _kernel(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        raise NotImplementedError

    def _described(self) -> Sequence[Step] | None:
        return [steps.Kernel(self._kernel)]


class Fourier(OwnKernel):
    """`FourierPointwise` and `QuotientFourierPointwise`, which sample with `A` and go back."""

    _least_work = 20_000
    A: Tensor
    Ainv: Tensor
    _function: Function

    def _prepare(self) -> None:
        (samples, size), self._activation = self.A.shape, function_name(self._function)
        # On SO(2) at equal angles, `field_norm_act` has it, with a pool and on a GPU too.
        self._waits = (
            self._activation in ("relu", "elu")
            and self.in_type.gspace.dimensionality == 2
            and size <= samples <= MAX_SAMPLES
            and size <= _LARGEST_IN_REGISTERS
            and size % 2 == 1
            and all(
                ours.shape == theirs.shape and np.allclose(ours, array(theirs), atol=1e-6)
                for ours, theirs in zip(_sampling(size, samples), (self.A, self.Ainv), strict=True)
            )
        )
        if self._waits:
            self._fields = steps.Fields.of(f"SO2.regular{size // 2}", len(self.in_type))

    def _kernel(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        options = self.A, self.Ainv, self._activation
        return ops.fourier_act(x, *options, scale=scale, shift=shift, residual=residual)

    def _described(self) -> Sequence[Step]:
        kernel = steps.Kernel(self._kernel)
        if not self._waits:
            return [kernel]
        return [steps.Activation(self._fields, self._activation, len(self.A), kernel)]
