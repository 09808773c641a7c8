"""The list of fields that a feature map holds."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.escnn._lacking import refuse
from sanain_fast.escnn._value import Value
from sanain_fast.escnn.group import Group, GroupElement, Representation, directsum
from sanain_fast.escnn.group.representation import Id
from sanain_fast.escnn.gspaces import GSpace
from sanain_fast.nn.equivariance import moved
from sanain_fast.steerable import representation as steerable

if TYPE_CHECKING:
    from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor


class FieldType(Value):
    """Fields of these kinds, one after another along the channel axis.

    `a + b` is the type of two maps that are joined along that axis, and calling a type wraps a
    tensor in it.
    """

    def __init__(self, gspace: GSpace, representations: Sequence[Representation]) -> None:
        if not isinstance(gspace, GSpace):
            raise TypeError(f"gspace must come from sanain_fast.escnn.gspaces, got {gspace!r}")
        self.gspace = gspace
        self.representations = tuple(representations)
        if not self.representations:
            raise ValueError("representations must hold at least one field")
        for field in self.representations:
            if not isinstance(field, Representation) or field.group._key != gspace.fibergroup._key:
                raise ValueError(f"{field!r} is not a representation of the group of {gspace}")
        self.size = sum([field.size for field in self.representations])
        self._key = " ".join([gspace._key, *[field._key for field in self.representations]])

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.gspace, self.representations)

    def __repr__(self) -> str:
        runs: list[tuple[Representation, int]] = []
        for field in self:
            count = runs.pop()[1] if runs and runs[-1][0] == field else 0
            runs.append((field, count + 1))
        return f"[{self.gspace}: {', '.join(f'{n} × {field.name}' for field, n in runs)}]"

    def __len__(self) -> int:
        return len(self.representations)

    def __iter__(self) -> Iterator[Representation]:
        return iter(self.representations)

    def __add__(self, other: "FieldType") -> "FieldType":
        if self.gspace != other.gspace:
            raise ValueError(f"the types must share a space, got {self} and {other}")
        return FieldType(self.gspace, self.representations + other.representations)

    def __call__(self, tensor: Tensor, coords: None = None) -> "GeometricTensor":
        from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor  # which imports this

        return GeometricTensor(tensor, self, coords)

    def _fields(self) -> list[steerable.Representation]:
        """Return each field as the ops know it."""
        kinds = {field._key: field for field in self}
        found = {key: self.gspace._field(field) for key, field in kinds.items()}
        return [found[field._key] for field in self]

    def _starts(self) -> list[int]:
        """Return each field's first channel, and then the number of channels."""
        return list(accumulate([field.size for field in self.representations], initial=0))

    def _placed(self) -> list[tuple[Representation, int]]:
        return list(zip(self, self._starts(), strict=False))

    @property
    def fibergroup(self) -> Group:
        return self.gspace.fibergroup

    @property
    def representation(self) -> Representation:
        return directsum(self.representations)

    @property
    def irreps(self) -> list[Id]:
        return [irrep for field in self for irrep in field.irreps]

    @property
    def uniform(self) -> bool:
        return len(set(self)) == 1

    @property
    def fields_start(self) -> NDArray[np.int64]:
        return np.array(self._starts()[:-1])

    @property
    def fields_end(self) -> NDArray[np.int64]:
        return np.array(self._starts()[1:])

    @property
    def testing_elements(self) -> Iterator[GroupElement]:
        return self.gspace.testing_elements

    def fields_names(self) -> list[str]:
        return [field.name for field in self]

    def index_select(self, index: Sequence[int]) -> "FieldType":
        return FieldType(self.gspace, [self.representations[number] for number in index])

    def sorted(self) -> "FieldType":
        """Return the same fields from the smallest to the largest."""
        return FieldType(self.gspace, sorted(self, key=lambda field: field.size))

    def group_by_labels(self, labels: Sequence[Hashable]) -> dict[Any, "FieldType"]:
        if len(labels) != len(self):
            raise ValueError(f"labels must name each of the {len(self)} fields, got {len(labels)}")
        return {
            label: self.index_select([n for n, other in enumerate(labels) if other == label])
            for label in dict.fromkeys(labels)
        }

    def restrict(self, id: Id) -> "FieldType":
        """Return the type of the same channels under a subgroup."""
        kinds = {field: field.restrict(id) for field in set(self)}
        return FieldType(self.gspace.restrict(id)[0], [kinds[field] for field in self])

    def fiber_representation(self, element: GroupElement) -> Tensor:
        kinds = {field: torch.from_numpy(field(element).round(14)) for field in set(self)}
        return torch.block_diag(*(kinds[field] for field in self))

    def transform_fibers(self, input: Tensor, element: GroupElement) -> Tensor:
        """Mix the channels as an element does, and leave the pixels where they are."""
        matrix = self.fiber_representation(element).to(input)
        return torch.einsum("oi,ni...->no...", matrix, input).contiguous()

    def transform(self, input: Tensor, element: GroupElement, coords: None = None) -> Tensor:
        """Move the pixels too: exactly if the element keeps the grid, and else interpolating."""
        refuse(coords=coords)
        (motion,) = self.gspace._moves(self.fibergroup._motions_of([element]))
        scalar = self.gspace._field(self.gspace.trivial_repr)
        return moved(self.transform_fibers(input, element), scalar, motion).contiguous()


def _unpickled(gspace: GSpace, representations: Sequence[Representation]) -> FieldType:
    """The layers hold the names of their fields, which a new process must learn."""
    fields = FieldType(gspace, representations)
    fields._fields()
    return fields
