"""The weights and the bias that the convolutions and the linear layer share."""

from typing import Any

import torch
from torch import Tensor, nn

from sanain_fast._checks import whole_number
from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn.nn import init
from sanain_fast.escnn.nn._tables import Invariants
from sanain_fast.escnn.nn.basis_expansion import BasisExpansion, Filters, expansion
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import Layer


class Weighted(Layer):
    """A layer whose `weights` are those of our own basis filters.

    They are stored as `coefficients`, so that no checkpoint of escnn's is taken for them.
    """

    _transposed = False

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        filters: Filters,
        groups: int,
        bias: bool,
        initialize: bool,
    ) -> None:
        super().__init__(in_type, out_type)
        if in_type.gspace != out_type.gspace:
            raise ValueError(f"the types must share a space, got {in_type} and {out_type}")
        if not type(self).expand_parameters.__module__.startswith("sanain_fast."):
            raise lacks("a way to override expand_parameters, since no layer expands its filter")
        self.groups = whole_number("groups", groups, 1)
        ends = (out_type, in_type) if self._transposed else (in_type, out_type)
        self.basisexpansion: BasisExpansion = expansion(*ends, filters, groups, self._transposed)
        self.coefficients = nn.Parameter(torch.zeros(self.basisexpansion.dimension()))
        self.bias: nn.Parameter | None = None
        self._bias_factor = 0.0  # turns the bias into that of the ops, if they can add it
        if bias and (invariants := Invariants(out_type)).count:
            self._invariants = invariants
            self.bias = nn.Parameter(torch.zeros(invariants.count))
            if self.basisexpansion.is_uniform and invariants.count == len(out_type):
                ours = out_type._fields()[0].invariant
                self._bias_factor = float(out_type.representations[0]._invariants[0] @ ours)
                self._bias_factor /= float(ours @ ours)
        if initialize:
            init.generalized_he_init(self.coefficients, self.basisexpansion)

    @property
    def weights(self) -> nn.Parameter:
        return self.coefficients

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}weights" in state_dict:  # `strict=False` would leave the layer as it was drawn
            raise RuntimeError(
                f"{prefix}weights belongs to escnn's basis, and this layer has another. Load the "
                "checkpoint into the escnn model, and call sanain_fast.escnn.transfer_weights"
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _channel_bias(self) -> Tensor | None:
        return None if self.bias is None else self._invariants.to_channels(self.bias)

    def expand_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias as torch's own layer takes them."""
        return self.basisexpansion.dense(self.coefficients), self._channel_bias()

    def _filled(self, layer: nn.Module) -> nn.Module:
        weight, bias = self.expand_parameters()
        layer.weight = nn.Parameter(weight)
        if bias is not None:
            layer.bias = nn.Parameter(bias)
        return layer

    def _operands(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the ops' weight and bias, and else an offset for each channel."""
        weight = self.basisexpansion.bundled(self.coefficients)
        if self.bias is not None and self._bias_factor:
            return weight, self.bias * self._bias_factor, None
        return weight, None, self._channel_bias()
