"""Constant tables of the layers.

They are not buffers, since torch's weight averaging also averages those, and then rounds an index
down.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.reference._tensors import constant


class Table:
    def __init__(self, values: ArrayLike) -> None:
        self.values: NDArray[Any] = np.ascontiguousarray(values)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def like(self, tensor: Tensor) -> Tensor:
        return constant(tensor, _values, self)

    def pick(self, vector: Tensor) -> Tensor:
        """Return the entries whose indices this table holds."""
        return vector.index_select(0, self.like(vector))


def _values(table: Table) -> NDArray[Any]:
    return table.values


class Sparse:
    """A matrix with few entries in each row. Calling it multiplies a vector by it."""

    def __init__(self, entries: Sequence[tuple[int, int, float]], rows: int) -> None:
        """Each entry is a row, a column and a factor."""
        found: list[list[tuple[int, float]]] = [[] for _ in range(rows)]
        for row, column, factor in entries:
            found[row].append((column, factor))
        self._width = max(1, *map(len, found))
        padded = [entry for row in found for entry in row + [(0, 0.0)] * (self._width - len(row))]
        self._columns, self._factors = map(Table, zip(*padded, strict=True))

    def __call__(self, vector: Tensor) -> Tensor:
        terms = self._columns.pick(vector) * self._factors.like(vector)
        return terms if self._width == 1 else terms.view(-1, self._width).sum(1)


class Invariants:
    """The part of a type that the group leaves alone: one number for each trivial irrep."""

    def __init__(self, fields: FieldType) -> None:
        entries, self.count = [], 0
        for field, first in fields._placed():
            for row in field._invariants.tolist():
                entries += [(first + c, self.count, x) for c, x in enumerate(row) if abs(x) > 1e-12]
                self.count += 1
        if self.count:
            self.to_channels = Sparse(entries, fields.size)
            self.of_channels = Sparse([(i, channel, x) for channel, i, x in entries], self.count)
