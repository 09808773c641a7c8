"""Pooling over the group."""

import torch
from torch import Tensor, nn

from sanain_fast._checks import one_of
from sanain_fast.nn.by_kind import ByKind
from sanain_fast.nn.layer import SteerableLayer, field_type
from sanain_fast.nn.mixed import BlockLayer, sampling
from sanain_fast.nn.summands import summands, table
from sanain_fast.ops.block_act import Block
from sanain_fast.reference._tensors import split_axis
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.long_sums import is_long
from sanain_fast.steerable.representation import Pointwise, representation


def _invariants(fields: FieldType) -> FieldType:
    return FieldType(field_type("in_type", fields).group, len(summands(fields)), "trivial")


class InvariantPool(SteerableLayer):
    """Reduce each field to one trivial channel: its "max" or "avg" over the group, as `pool` says.

    This is done at each pixel. A Fourier field is first evaluated where `FieldActivation` evaluates
    it by default, which for SO2 is at 4·(max_frequency + 1) equal angles. A sum gives one channel
    for each term. Vectors and other irreps need a `NormPool` instead.
    """

    def __init__(self, in_type: FieldType, pool: str = "max") -> None:
        super().__init__(in_type, _invariants(in_type))
        one_of("pool", pool, ("avg", "max"))
        self._pool = pool
        self._to_samples: Tensor | None
        field = representation(self._field)
        self._sizes = tuple(term.size for term in field.terms)
        self._inputs = ByKind(in_type) if is_long(field) else None
        if self._inputs is not None:
            self._terms = nn.ModuleList(InvariantPool(part, pool) for part in self._inputs.types)
            self._outputs = ByKind(in_type, invariants=True)
        elif field.terms:
            parts = (FieldType(in_type.group, in_type.count, term.kind) for term in field.terms)
            self._terms = nn.ModuleList(InvariantPool(part, pool) for part in parts)
        sampled = not field.terms and field.pointwise is not Pointwise.CHANNELS
        to_samples = table(sampling(field, None)[0]) if sampled else None
        self.register_buffer("_to_samples", to_samples, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        self._check_pixelwise(x)
        if self._inputs is not None:
            kinds = zip(self._terms, self._inputs.cut(x), strict=True)
            return self._outputs.join([pool(part) for pool, part in kinds])
        fields = split_axis(x, 1, (self.in_type.count, -1))
        if self._sizes:
            parts = zip(self._terms, fields.split(self._sizes, 2), strict=True)
            return torch.stack([pool(part.flatten(1, 2)) for pool, part in parts], 2).flatten(1, 2)
        values = fields[..., None].flatten(3)
        if self._to_samples is not None:
            values = self._to_samples.to(x) @ values
        pooled = values.amax(2) if self._pool == "max" else values.mean(2)
        return pooled.reshape(*pooled.shape[:2], *x.shape[2:])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, pool={self._pool}"


class NormPool(BlockLayer):
    """Reduce each field, or each term of a sum, to one trivial channel: its length at each pixel.

    A trivial term is invariant already, and keeps its sign.
    """

    def __init__(self, in_type: FieldType) -> None:
        out_type = _invariants(in_type)
        blocks = [
            Block("each" if term.permutes and term.size == 1 else "length", term.start, term.size)
            for term in summands(in_type)
        ]
        super().__init__(in_type, out_type, blocks)
