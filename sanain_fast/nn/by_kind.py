"""Running a layer on a long sum as several on its kinds of term, each with many equal fields."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast.nn.summands import Indices
from sanain_fast.reference._tensors import split_axis
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.long_sums import BlockBasis, kinds
from sanain_fast.steerable.representation import representation

# Takes a map, a weight, and the names of the fields that it takes and gives.
Convolve = Callable[[Tensor, Tensor, str, str], Tensor]


class ByKind(nn.Module):
    """Cuts a map into one part for each of its `types`, and joins such parts.

    With `invariants`, the map has one channel for each term.
    """

    def __init__(self, fields: FieldType, invariants: bool = False) -> None:
        super().__init__()
        found = kinds(representation(fields.field))
        self.types = [
            FieldType(fields.group, fields.count * len(terms), term.kind) for term, terms in found
        ]
        widths = np.array([1 if invariants else kind.field.size for kind in found])
        self.sizes = [each.count * int(n) for each, n in zip(self.types, widths, strict=True)]
        of_terms = np.empty(sum(len(kind.terms) for kind in found), np.int64)
        for number, kind in enumerate(found):
            of_terms[kind.terms] = number
        of_channels = np.tile(np.repeat(of_terms, widths[of_terms]), fields.count)
        self.sorted = bool((np.diff(of_channels) >= 0).all())
        order = np.argsort(of_channels, kind="stable")
        self.order, self.inverse = Indices(order), Indices(np.argsort(order))

    def cut(self, x: Tensor, axis: int = 1) -> Sequence[Tensor]:
        return (x if self.sorted else x.index_select(axis, self.order.on(x))).split(
            self.sizes, axis
        )

    def join(self, parts: list[Tensor]) -> Tensor:
        y = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return y if self.sorted else y.index_select(1, self.inverse.on(y))


class ConvByKind(nn.Module):
    """A convolution, or its transpose, as one for each pair of kinds that has filters."""

    def __init__(
        self, in_type: FieldType, out_type: FieldType, basis: BlockBasis, transposed: bool
    ) -> None:
        super().__init__()
        self.inputs, self.outputs = ByKind(in_type), ByKind(out_type)
        self.shapes = [block.filters.shape for block in basis.blocks]
        self.sizes = [block.filters.size for block in basis.blocks]
        self.filters = Indices(np.concatenate([block.filters for block in basis.blocks], axis=None))
        self.ends = []  # of each block: the kinds that it reads and writes, then their names
        for block in basis.blocks:
            i, o = (block.target, block.source) if transposed else (block.source, block.target)
            self.ends.append((i, o, self.inputs.types[i].field, self.outputs.types[o].field))

    def forward(self, x: Tensor, weight: Tensor, convolve: Convolve) -> Tensor:
        parts = self.inputs.cut(x)
        sums: dict[int, Tensor] = {}
        weights = weight.index_select(2, self.filters.on(weight)).split(self.sizes, 2)
        for (i, o, source, target), shape, own in zip(self.ends, self.shapes, weights, strict=True):
            by_term = split_axis(own, 2, shape).transpose(1, 2).flatten(2, 3).flatten(0, 1)
            y = convolve(parts[i], by_term, source, target)
            sums[o] = sums[o] + y if o in sums else y
        return self.outputs.join(
            [
                sums[o] if o in sums else y.new_zeros(y.shape[0], size, *y.shape[2:])
                for o, size in enumerate(self.outputs.sizes)
            ]
        )
