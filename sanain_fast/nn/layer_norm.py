"""The layer norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import number
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import directions, owners, summands
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.fields import FieldType


class FieldLayerNorm(SteerableLayer):
    """Normalise each pixel over all its channels, as in a transformer or a ConvNeXt.

    The mean is taken only from the parts of the fields that the group leaves alone. On trivial and
    regular fields of a finite group, this is `torch.nn.LayerNorm` over the channels. It takes a
    feature map, [batch, channels] or [batch, tokens, channels].

    Args:
        in_type: the fields.
        eps: added to the variance.
        affine: whether to learn a weight and a bias for each field, or for each term of a sum.
    """

    def __init__(self, in_type: FieldType, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(in_type, in_type)
        self.eps = number("eps", eps, 0)
        terms = len(summands(in_type))
        self.weight = nn.Parameter(torch.ones(terms)) if affine else None
        self.bias = nn.Parameter(torch.zeros(terms)) if affine else None
        self._owners, self._directions = owners(in_type), directions(in_type)

    def forward(self, x: Tensor) -> Tensor:
        if not (tokens := self._are_tokens(x)):
            self._check_pixelwise(x)
        weight = None if self.weight is None else self.weight[self._owners.on(x)]
        bias = None if self.bias is None else self.bias[self._owners.on(x)] * self._directions
        if tokens and self._fields.permutes:  # torch's kernel is made for this layout
            weight, bias = (each if each is None else each.to(x.dtype) for each in (weight, bias))
            return F.layer_norm(x, (self._channels,), weight, bias, self.eps)
        options = self._directions.to(wide(x.dtype)), weight, bias, self.eps
        if tokens:
            return ops.layer_norm(x.flatten(0, 1), *options).view_as(x)
        return ops.layer_norm(x, *options)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, eps={self.eps}"
