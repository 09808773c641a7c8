"""Tensors with a field type, whose numbers may still be waiting to be computed."""

from functools import cache, lru_cache
from operator import call
from typing import Any, Protocol, Self
from weakref import ref

import torch
from torch import Tensor

from sanain_fast._torch_private import (
    has_saved_tensor_hooks,
    is_transformed,
    without_dispatch_modes,
)
from sanain_fast.fusion.steps import Add
from sanain_fast.fusion.waiting import ORDER, PROBES, THREAD, Cell, Scope, Value
from sanain_fast.reference._tracing import is_tracing

_ADD = Add()


class Typed(Protocol):
    """A tensor with its field type, such as escnn's `GeometricTensor`."""

    tensor: Tensor
    type: Any

    @property
    def shape(self) -> torch.Size: ...


class Held:
    """Goes in front of a class of `Typed` tensors."""

    type: object
    _cell: Cell
    _plain: Any  # that class

    @property
    def tensor(self) -> Tensor:
        cell = self._cell
        tensor = cell.value.get()
        if not cell.exposed:
            cell.exposed, scope = True, cell.value.scope
            scope.run_eager(source=cell.value)
            for value in scope.chained():
                value.get()
        return tensor

    @tensor.setter
    def tensor(self, tensor: Tensor) -> None:
        self._cell = Cell(value=self._cell.value.scope.known(tensor), exposed=True)

    @property
    def shape(self) -> torch.Size:
        cell = self._cell
        return cell.value.get().shape if cell.exposed else torch.Size(cell.value.kind[0])

    def size(self) -> torch.Size:
        return self.shape

    def __add__(self, other: object) -> Typed:
        if (total := _sum(self, other)) is None:
            return self._plain.__add__(self, other)
        return held(self._plain, Cell(value=total), self.type)

    def __iadd__(self, other: object) -> Self:
        if (total := _sum(self, other)) is None:
            return self._plain.__iadd__(self, other)
        self._cell.value = total
        return self

    def _release(self) -> None:
        """Become the plain class."""
        tensor = self._cell.value.get()
        del self._cell
        self.__class__ = self._plain
        self.tensor = tensor


@cache
def held_class(plain: type) -> type:
    return type(plain.__name__, (Held, plain), {"_plain": plain})


def held(plain: type, cell: Cell, fields: object) -> Typed:
    holder: Typed = object.__new__(held_class(plain))
    vars(holder).update(_cell=cell, type=fields, coords=None)
    cell.value.scope.holders.append(ref(holder))
    return holder


def _sum(left: Held, right: object) -> Value | None:
    if torch.compiler.is_compiling() or not isinstance(right, Held):
        return None
    if left._cell.exposed or right._cell.exposed:
        return None
    x, y = left._cell.value, right._cell.value
    same_type = left.type is right.type or left.type == right.type
    in_this_mode = x.scope is y.scope is THREAD.scope and x.mode == y.mode == (*map(call, PROBES),)
    if not (same_type and in_this_mode and x.kind == y.kind):
        return None
    plans = y.plans if x.plans is None else x.plans
    if plans is None:
        return x.then(_ADD, y)
    for value in (x, y):
        if value.plans is None and value.tensor is None:
            value.get()
    total = Value(scope=x.scope, mode=x.mode, kind=x.kind, setting=x.setting or y.setting)
    vars(total).update(step=_ADD, inputs=(x, y), order=next(ORDER), plans=plans)
    return total


def private(input: object) -> Cell | None:
    """Return the cell of a tensor on which a step may wait."""
    if torch.compiler.is_compiling() or not isinstance(input, Held) or input._cell.exposed:
        return None
    value = input._cell.value
    return (
        input._cell if value.scope is THREAD.scope and value.mode == (*map(call, PROBES),) else None
    )


def waits(input: object) -> bool:
    """Tell whether a tensor's own steps still wait for a call that the next one might join."""
    cell = private(input)
    return cell is not None and cell.value.tensor is None and cell.value.plans is None


def waits_to_train(input: object) -> bool:
    """Tell whether they wait for a training chain, to which one more step adds next to no cost."""
    cell = private(input)
    return cell is not None and cell.value.tensor is None and cell.value.trains


def read(input: Typed) -> Tensor:
    """Return the numbers, for a layer of ours that neither keeps nor changes them."""
    return input._cell.value.get() if isinstance(input, Held) else input.tensor


@lru_cache(256)
def _stand_in(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    with without_dispatch_modes():  # it outlives this call, so it must not be a tracer's
        return torch.empty((), dtype=dtype, device="cpu").expand(shape)


def like(input: Typed) -> Tensor:
    """Return a tensor of the same shape, type and device, without parting any waiting call."""
    if not isinstance(input, Held):
        return input.tensor
    value = input._cell.value
    if value.tensor is None and value.trains:
        return _stand_in(*value.kind)
    while value.tensor is None and value.plans is None:
        value = value.inputs[0]
    return value.get()


def open_scope() -> Scope | None:
    """Tracers, transforms and checkpoints must see each layer's work within its own call."""
    if torch.compiler.is_compiling() or THREAD.scope is None:
        return None
    return None if is_tracing() or has_saved_tensor_hooks() or is_transformed() else THREAD.scope


def wrapped(plain: type, y: Tensor, fields: object) -> Typed:
    """Give a type to a result to which nothing else refers."""
    scope = open_scope()
    return plain(y, fields) if scope is None else held(plain, Cell(value=scope.known(y)), fields)
