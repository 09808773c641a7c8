"""A call's arguments or results, parted into their tensors and an outline of all the rest."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sanain_fast.ops.core.capture import NotCapturable

_CONSTANTS = type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size


class Outline(NamedTuple):
    """Two are equal if a graph of the one call can serve the other."""

    kind: Any
    detail: Hashable
    parts: tuple["Outline", ...] = ()


class _Same:
    """Compares by identity, since a field type's own hash takes long."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def outline(value: Any, tensors: list[Tensor]) -> Outline:
    """Describe `value`, and add its tensors to `tensors`."""
    kind = type(value)
    if kind in (Tensor, nn.Parameter) and value.layout is torch.strided and not value.is_nested:
        tensors.append(value)
        layout = value.shape, value.stride(), value.dtype, value.device, value.requires_grad
        return Outline(Tensor, layout)
    if kind in _CONSTANTS:
        return Outline(kind, value)
    if kind in (tuple, list) or hasattr(kind, "_make"):
        return Outline(kind, None, tuple([outline(each, tensors) for each in value]))
    if kind is dict:
        return Outline(kind, tuple(value), tuple([outline(v, tensors) for v in value.values()]))
    if kind.__name__ == "GeometricTensor" and getattr(value, "coords", None) is None:
        return Outline(kind, _Same(value.type), (outline(value.tensor, tensors),))
    raise NotCapturable(f"it takes or gives a {kind.__name__}")


def filled(shape: Outline, tensors: Iterator[Tensor]) -> Any:
    """The inverse of `outline`, on other tensors."""
    kind, detail, _ = shape
    if kind is Tensor:
        return next(tensors)
    if kind in _CONSTANTS:
        return detail
    parts = [filled(part, tensors) for part in shape.parts]
    if isinstance(detail, _Same):
        return kind(*parts, detail.value)
    if isinstance(detail, tuple):
        return dict(zip(detail, parts, strict=True))
    make: Callable[[list[Any]], Any] = getattr(kind, "_make", kind)
    return make(parts)
