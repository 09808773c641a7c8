"""Dropout of whole vectors."""

from collections.abc import Sequence

from torch import Tensor

from sanain_fast import ops
from sanain_fast._checks import number
from sanain_fast.fusion.steps import Step
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import summands
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.fields import FieldType


class FieldDropout(SteerableLayer):
    """In training, zero each field, or each term of a sum, at each pixel with probability `p`.

    The others are divided by 1 - p. In `eval()` it returns its input.
    """

    def __init__(self, in_type: FieldType, p: float = 0.5) -> None:
        super().__init__(in_type, in_type)
        if number("p", p, 0) > 1:
            raise ValueError(f"p must be at most 1, got {p}")
        self.p = float(p)
        terms = summands(in_type)
        self._terms = len(terms)
        self._plan = plan(Block("gate", t.start, t.size, gate=i) for i, t in enumerate(terms))

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        return None if second_input or (self.training and self.p > 0) else []

    def forward(self, x: Tensor) -> Tensor:
        self._check_pixelwise(x)
        if not self.training or self.p == 0:
            return x
        ones = x.new_ones(x.shape[0], self._terms, *x.shape[2:], dtype=wide(x.dtype))
        return ops.block_act(x, self._plan, gates=ops.dropout(ones, self.p))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, p={self.p}"
