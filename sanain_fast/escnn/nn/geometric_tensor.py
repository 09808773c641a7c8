"""A tensor that knows its field type."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn.group import GroupElement
from sanain_fast.escnn.group.representation import Id
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.fusion import held


class GeometricTensor:
    """`tensor`, as [batch, channels, *spatial], and the `type` of its channels."""

    coords = None

    def __init__(self, tensor: Tensor, type: FieldType, coords: None = None) -> None:
        if coords is not None:
            raise lacks("point clouds, so coords must be None")
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tensor must be a torch.Tensor, got {tensor!r}")
        if not isinstance(type, FieldType):
            raise TypeError(f"type must be a sanain_fast.escnn.nn.FieldType, got {type!r}")
        if tensor.ndim != 2 + type.gspace.dimensionality or tensor.shape[1] != type.size:
            sizes = ", size" * type.gspace.dimensionality
            raise ValueError(
                f"a tensor of {type} is [batch, {type.size}{sizes}], got {list(tensor.shape)}"
            )
        self.tensor = tensor
        self.type = type

    def __repr__(self) -> str:
        return f"GeometricTensor({self.tensor}, {self.type})"

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    def size(self) -> torch.Size:
        return self.shape

    def to(self, *args: Any, **kwargs: Any) -> "GeometricTensor":
        return GeometricTensor(self.tensor.to(*args, **kwargs), self.type)

    def restrict(self, id: Id) -> "GeometricTensor":
        return GeometricTensor(self.tensor, self.type.restrict(id))

    def transform(self, element: GroupElement) -> "GeometricTensor":
        return GeometricTensor(self.type.transform(self.tensor, element), self.type)

    def transform_fibers(self, element: GroupElement) -> "GeometricTensor":
        return GeometricTensor(self.type.transform_fibers(self.tensor, element), self.type)

    def split(self, breaks: Sequence[int] | None) -> list["GeometricTensor"]:
        """Cut it before each of these fields, or before every one."""
        inner = range(1, len(self.type)) if breaks is None else breaks
        edges = list(pairwise([0, *inner, len(self.type)]))
        if any(start >= stop for start, stop in edges):
            raise ValueError(f"breaks must rise from 1 to {len(self.type) - 1}, got {breaks}")
        return [self[:, start:stop] for start, stop in edges]

    def __getitem__(self, slices: Any) -> "GeometricTensor":
        """Index as a tensor, but by fields in place of channels. A number keeps its axis."""
        given = list(slices) if isinstance(slices, tuple) else [slices]
        dots = [place for place, index in enumerate(given) if index is Ellipsis] or [len(given)]
        named = given[: dots[0]], given[dots[0] + 1 :]
        if (spare := len(self.shape) - sum(map(len, named))) < 0 or len(dots) > 1:
            raise IndexError(f"{slices!r} does not fit a tensor of shape {list(self.shape)}")
        indices = [_keeping_axis(index) for index in (*named[0], *[slice(None)] * spare, *named[1])]
        chosen, starts = indices[1], self.type._starts()
        if isinstance(chosen, slice):
            numbers = list(range(len(self.type))[chosen])
        else:
            numbers = torch.arange(len(self.type))[chosen.cpu()].tolist()
        fields = self.type.index_select(numbers)
        if numbers == list(range(numbers[0], numbers[-1] + 1)):
            channels: Any = slice(starts[numbers[0]], starts[numbers[-1] + 1])
        else:
            channels = [c for number in numbers for c in range(starts[number], starts[number + 1])]
        indices[1] = slice(None)
        return GeometricTensor(self.tensor[:, channels][tuple(indices)], fields)

    def is_compatible(self, other: "GeometricTensor") -> bool:
        return self.type == other.type

    def _operand(self, other: "GeometricTensor") -> Tensor:
        return read(other, self.type, "the other side of a sum")

    def __add__(self, other: "GeometricTensor") -> "GeometricTensor":
        return GeometricTensor(self.tensor + self._operand(other), self.type)

    def __sub__(self, other: "GeometricTensor") -> "GeometricTensor":
        return GeometricTensor(self.tensor - self._operand(other), self.type)

    def __iadd__(self, other: "GeometricTensor") -> Self:
        self.tensor += self._operand(other)
        return self

    def __isub__(self, other: "GeometricTensor") -> Self:
        self.tensor -= self._operand(other)
        return self

    def __mul__(self, other: float | Tensor) -> "GeometricTensor":
        return GeometricTensor(self.tensor * _scalar(other), self.type)

    __rmul__ = __mul__

    def __imul__(self, other: float | Tensor) -> Self:
        self.tensor *= _scalar(other)
        return self

    def __rmatmul__(self, other: Any) -> "GeometricTensor":
        return self.transform_fibers(other)


def _keeping_axis(index: object) -> slice | Tensor:
    if isinstance(index, int):
        return slice(index, index + 1 or None)
    if not isinstance(index, slice | Tensor):
        raise TypeError(f"an index must be a number, a slice or a tensor, got {index!r}")
    return index


def _scalar(value: float | Tensor) -> float | Tensor:
    if not (value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, int | float)):
        raise TypeError(f"a GeometricTensor can be multiplied only by one number, got {value!r}")
    return value


def check(input: object, fields: FieldType, name: str = "the input") -> None:
    if not isinstance(input, GeometricTensor):
        kind = f"{type(input).__module__}.{type(input).__name__}"
        raise TypeError(f"{name} must be a sanain_fast.escnn.nn.GeometricTensor, got {kind}")
    if input.type._key != fields._key:
        raise ValueError(f"{name} must have the type {fields}, got {input.type}")


def read(input: GeometricTensor, fields: FieldType, name: str = "the input") -> Tensor:
    """Return the numbers, for a caller that neither keeps nor changes them."""
    check(input, fields, name)
    return held.read(input)


def new(tensor: Tensor, fields: FieldType) -> Any:
    """Give a type to a result to which nothing else refers, so that later steps may wait on it."""
    return held.wrapped(GeometricTensor, tensor, fields)


def tensor_directsum(tensors: Sequence[GeometricTensor]) -> GeometricTensor:
    """Join these along the channel axis."""
    fields = tensors[0].type
    for other in tensors[1:]:
        fields = fields + other.type
    return new(torch.cat([read(each, each.type) for each in tensors], 1), fields)
