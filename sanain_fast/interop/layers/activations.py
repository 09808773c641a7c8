"""The nonlinearities that act on single numbers: on channels, or on samples of a field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast import ops
from sanain_fast.interop.layers.layer import array
from sanain_fast.interop.layers.norms import InnerNorm
from sanain_fast.interop.layers.stage import Stage
from sanain_fast.interop.passes import Pass
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.nn.planner import ACTIVATION
from sanain_fast.ops.field_norm_act import MAX_SAMPLES
from sanain_fast.steerable.representation import representation

_LARGEST_IN_REGISTERS = 31  # channels of an SO(2) field, for `field_norm_act`
_FUNCTIONS: dict[Any, str] = {
    function: name
    for name in ("relu", "elu", "sigmoid", "tanh", "silu", "softplus")
    for home in (torch, F)
    for spelling in (name, f"{name}_")
    if (function := getattr(home, spelling, None))
}


def function_name(function: Any) -> str:
    if function not in _FUNCTIONS:
        raise Unsupported(f"our kernels do not have its function, {function}")
    return _FUNCTIONS[function]


def _sampling(size: int, samples: int) -> Any:
    if size == 1:
        return np.ones((samples, 1)), np.full((1, samples), 1 / samples)
    return representation(f"SO2.regular{size // 2}").sampling(samples)


class Pointwise(Stage):
    """`ReLU`, `ELU` and `PointwiseNonLinearity`. Alone, each is already one call to torch."""

    _stage = ACTIVATION

    def _prepare(self) -> None:
        super()._prepare()
        if hasattr(self, "_function"):
            activation = _FUNCTIONS.get(self._function)
        else:
            activation = {None: "relu", 1: "elu"}.get(getattr(self, "alpha", None))
        if activation not in ("relu", "elu"):
            raise Unsupported("our kernels have ReLU, and ELU with alpha=1")
        self._activation = activation
        self._overwrites = getattr(self, "_inplace", False)

    def _route(self) -> tuple[str, str]:
        return "joins", "the pass of a norm or pool that is called next to it; alone, torch runs it"

    def _onto(self, work: Pass) -> Pass:
        return self._extended(work, {"activation": self._activation})

    def _alone(self, input: Any) -> Any:
        return self._by_peer(input)


class Ending(Stage):
    """An activation with a kernel of its own, which takes a scale, a shift and a residual."""

    _stage = ACTIVATION

    def _follows(self, earlier: Sequence[Stage]) -> bool:
        return not isinstance(earlier[0], InnerNorm)

    def _joins(self, work: Pass) -> bool:
        return super()._joins(work) and work.norm is None


class Fourier(Ending):
    """`FourierPointwise` and `QuotientFourierPointwise`, which sample with `A` and go back."""

    _least_work = 20_000
    A: Tensor
    Ainv: Tensor
    _function: Any

    def _prepare(self) -> None:
        super()._prepare()
        (samples, size), self._activation = self.A.shape, function_name(self._function)
        field = f"SO2.regular{size // 2}"
        self._options = {"field": field, "activation": self._activation, "samples": samples}
        # On SO(2) at equal angles, `field_norm_act` has it, with a pool and on a GPU too.
        self._is_planar = (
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

    def _onto(self, work: Pass) -> Pass:
        if self._is_planar and work.by_field:
            return self._extended(work, self._options)
        before: Any = {"scale": work.scale, "shift": work.shift, "residual": work.residual}
        return Pass(ops.fourier_act(work.x, self.A, self.Ainv, self._activation, **before))
