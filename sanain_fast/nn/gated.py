"""Nonlinearities for vectors and other irreps, which may change their length but not turn them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast._checks import one_of
from sanain_fast.nn.layer import field_type
from sanain_fast.nn.mixed import BlockLayer
from sanain_fast.nn.summands import Indices, Summand, summands
from sanain_fast.ops.block_act import Block
from sanain_fast.reference._scale_shift import check_function
from sanain_fast.reference.field_norm_act import ACTIVATIONS
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.representation import direct_sum, representation

_ACTIVATIONS = (*ACTIVATIONS[1:], "softplus", None)


def _pointwise(term: Summand, activation: str | None) -> Block:
    return Block("each", term.start, term.size, activation or "none")


class GatedActivation(BlockLayer):
    """Multiply each vector by the sigmoid of a scalar, its gate.

    In each field, every term whose channels the group mixes takes one gate. The gates are the
    field's first trivial terms, in order, and are left out of the result. So
    "3*trivial+vector+irrep(2)" gives "trivial+vector+irrep(2)".

    Args:
        in_type: the fields, with their gates.
        activation: for the other terms, whose channels the group at most reorders: one of
            `FieldActivation`'s, "softplus" or None.
    """

    def __init__(self, in_type: FieldType, activation: str | None = "elu") -> None:
        check_function("activation", activation, _ACTIVATIONS)
        field = representation(field_type("in_type", in_type).field)
        terms = summands(in_type)
        one = terms[: len(field.summands)]
        needed = sum(not term.permutes for term in one)
        gates = [term.start for term in one if term.permutes and term.size == 1][:needed]
        if len(gates) < needed:
            raise ValueError(
                f"{field.name} fields need {needed} trivial terms as gates, and have {len(gates)}; "
                f"use the kind '{needed - len(gates)}*trivial+{field.kind}'"
            )
        kept = [term for term in terms if term.start % field.size not in gates]
        places = (
            first + gate for first in range(0, in_type.channels, field.size) for gate in gates
        )
        blocks = [
            _pointwise(term, activation)
            if term.permutes
            else Block("gate", term.start, term.size, "sigmoid", next(places))
            for term in kept
        ]
        result = direct_sum([term.field for term in kept if term.start < field.size])
        super().__init__(in_type, FieldType(in_type.group, in_type.count, result.kind), blocks)
        self._activation = activation

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self._activation}"


class NormActivation(BlockLayer):
    """Give each vector v the length function(|v| - b), and keep its direction.

    Every term whose channels the group mixes counts as a vector. Its threshold b is the exponential
    of its entry in `log_bias`, and starts at 1.

    Args:
        in_type: the fields.
        function: "relu", "sigmoid", "softplus", or "squash" for |v| / (1 + |v|), with no threshold.
        activation: for the other terms, as in `GatedActivation`.
        bias: whether to learn thresholds. Without them, b is 0.
    """

    def __init__(
        self,
        in_type: FieldType,
        function: str = "relu",
        activation: str | None = "elu",
        bias: bool = True,
    ) -> None:
        one_of("function", function, ("relu", "sigmoid", "softplus", "squash"))
        check_function("activation", activation, _ACTIVATIONS)
        terms = summands(field_type("in_type", in_type))
        blocks = [
            _pointwise(term, activation)
            if term.permutes
            else Block("norm", term.start, term.size, function)
            for term in terms
        ]
        super().__init__(in_type, in_type, blocks)
        self._options = f"function={function}, activation={activation}"
        vectors = np.array([not term.permutes for term in terms])
        learns = bias and function != "squash" and vectors.any()
        self.log_bias = nn.Parameter(torch.zeros(vectors.sum())) if learns else None
        self._thresholds = Indices(vectors.cumsum() * vectors)  # counted from 1, with 0 for none

    def _offset(self) -> Tensor | None:
        if self.log_bias is None:
            return None
        return F.pad(self.log_bias.exp(), (1, 0))[self._thresholds.on(self.log_bias)]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self._options}"
