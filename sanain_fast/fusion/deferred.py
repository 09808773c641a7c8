"""Fusion inside a user's own `forward`, for layers that pass tensors wrapped in their field type.

While such a `forward` runs, the layers give out `Held` tensors, whose steps may wait until
something needs the numbers. Norms, sums and activations wait to join the next call. In `eval()`
and without gradients on the CPU, all steps wait, and run as a chain.

That is safe only while nothing can overwrite what a step will read. So a step waits only on a
private tensor: one of ours whose `.tensor` nobody has read. We never overwrite those, and reading
`.tensor` first runs the steps that wait on it. A chain reads copies of the layers' weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, wraps
from itertools import chain as one_after_another
from operator import call
from typing import Any, ParamSpec, Protocol, Self, TypeVar
from weakref import ref

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast._torch_private import has_saved_tensor_hooks, is_transformed
from sanain_fast.fusion import chain
from sanain_fast.fusion.graph import has_hooks, is_unwatched
from sanain_fast.fusion.guard import Guard, Notes
from sanain_fast.fusion.plan import Plan
from sanain_fast.fusion.steps import Activation, Add, Norm, ScaleShift, Step
from sanain_fast.fusion.waiting import ORDER, PROBES, THREAD, Cell, Plans, Scope, Value
from sanain_fast.ops.core import extension
from sanain_fast.reference._tracing import is_tracing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_ADD = Add()


class Typed(Protocol):
    """A tensor with its field type, such as escnn's `GeometricTensor`."""

    tensor: Tensor
    type: object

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
        return _held(self._plain, Cell(value=total), self.type)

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
def _held_class(plain: type) -> type:
    return type(plain.__name__, (Held, plain), {"_plain": plain})


def _held(plain: type, cell: Cell, fields: object) -> Typed:
    holder: Typed = object.__new__(_held_class(plain))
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


def read(input: Typed) -> Tensor:
    """Return the numbers, for a layer of ours that neither keeps nor changes them."""
    return input._cell.value.get() if isinstance(input, Held) else input.tensor


def like(input: Typed) -> Tensor:
    """Return a tensor of the same shape, type and device, without parting any waiting call."""
    if not isinstance(input, Held):
        return input.tensor
    value = input._cell.value
    while value.tensor is None and value.plans is None:
        value = value.inputs[0]
    return value.get()


def _open_scope() -> Scope | None:
    """Tracers, transforms and checkpoints must see each layer's work within its own call."""
    if torch.compiler.is_compiling() or THREAD.scope is None:
        return None
    return None if is_tracing() or has_saved_tensor_hooks() or is_transformed() else THREAD.scope


def wrapped(plain: type, y: Tensor, fields: object) -> Typed:
    """Give a type to a result to which nothing else refers."""
    scope = _open_scope()
    return plain(y, fields) if scope is None else _held(plain, Cell(value=scope.known(y)), fields)


class _Frozen:
    """A layer's steps on copies of its tensors, for as long as the layer does not change."""

    def __init__(self, layer: "Deferring") -> None:
        self.guard = Guard(layer)
        self.sources = [tensor for tensor in layer._sources() if tensor.is_floating_point()]
        self.steps: list[Step] | None = None
        self.fingerprints = None
        if all(type(t) in (Tensor, nn.Parameter) and t.is_cpu for t in self.sources):
            self.fingerprints = extension.native.fingerprints([*map(to_dlpack, self.sources)], 1)
        steps = None if self.fingerprints is None else layer._steps()
        if steps is not None and all(isinstance(step, chain.STEPS) for step in steps):
            self.steps = [step.frozen() for step in steps]
        else:
            self.sources, self.fingerprints = [], []
        self.holder = _held_class(layer._tensor_class)
        self.kinds: dict[tuple[chain.Kind, chain.Setting], list[chain.Kind] | None] = {}
        self.plans: Plans = {}

    def learn(self, layer: "Deferring", kind: chain.Kind, setting: chain.Setting) -> None:
        """Find what each step makes of such an input, or that the layer cannot be chained."""
        found: list[chain.Kind] | None = None
        if self.steps is not None and layer._fits(kind[0]):
            found, last = [], kind
            for step in self.steps:
                if (result := chain.result_kind(step, [last], setting)) is None:
                    found = None
                    break
                found.append(last := result)
        if len(self.kinds) >= 64:
            self.kinds.clear()
        self.kinds[kind, setting] = found


class _Slot(Notes):
    frozen: _Frozen | None = None


class Deferring(nn.Module):
    """A layer on `Typed` tensors, whose steps may wait. A subclass calls `_allow_waiting` once."""

    in_type: Any
    out_type: Any
    _overwrites = False  # whether it stands for a layer that changes its input
    _waits = False  # whether its steps are norms or activations, which wait for later ones
    _starts_chains = False  # whether a chain is worth a copy of an input that is not private

    def _steps(self) -> Sequence[Step] | None:
        """Return what it does, or None if that is not known in those terms."""
        return None

    def _fits(self, shape: Sequence[int]) -> bool:
        """Tell whether its steps are right for an input of this shape."""
        return True

    def _sources(self) -> list[Tensor]:
        """Return the tensors from which its steps are made."""
        return [*self.parameters(), *self.buffers()]

    def _takes_steps(self, input: Typed) -> bool:
        """Tell whether to run it by its steps, if it is the first of some that may join."""
        raise NotImplementedError

    def _can_follow(self, x: Tensor) -> bool:
        """Tell whether to run it by its steps after others, on a tensor like x."""
        return self._fits(x.shape)

    def _eagerly(self, input: Typed) -> Typed:
        """Its `forward` outside a chain, which should go through `_by_steps` where it can."""
        raise NotImplementedError

    def _allow_waiting(self, tensor_class: type) -> None:
        self._tensor_class, self._slot = tensor_class, _Slot()

    def train(self, mode: bool = True) -> Self:
        if mode and "_slot" in vars(self):
            self._slot.frozen = None
        return super().train(mode)

    def forward(self, input: Typed) -> Typed:
        # A warm chain costs this one Python call a layer, so its tests are written out here.
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return self._eagerly(input)
        cell = input._cell if isinstance(input, Held) and not input._cell.exposed else None
        x = None if cell is None else cell.value
        continues = (
            x is not None
            and (x.plans is not None or x.tensor is not None)
            and x.scope is THREAD.scope
            and x.mode == (*map(call, PROBES),)
        )
        if not continues:
            x = self._first_value(input)
        if x is None or (setting := x.setting) is None:
            return self._eagerly(input)
        if input.type is not self.in_type and input.type != self.in_type:
            return self._eagerly(input)

        frozen = self._slot.frozen
        if (
            frozen is None
            or [*map(id, one_after_another(vars(self).values(), *frozen.guard.views))]
            != frozen.guard.ids
            or extension.native.fingerprints([*map(to_dlpack, frozen.sources)], setting.threads)
            != frozen.fingerprints
        ):
            frozen = self._slot.frozen = _Frozen(self)
        if (x.kind, setting) not in frozen.kinds:
            frozen.learn(self, x.kind, setting)
        if frozen.steps is None or (kinds := frozen.kinds.get((x.kind, setting))) is None:
            return self._eagerly(input)

        if not continues and private(input) is None:
            x.tensor = x.get().clone(memory_format=torch.contiguous_format)
        # A plan is kept with the last weights that it holds, and so is freed when those change.
        plans = frozen.plans if frozen.sources or x.plans is None else x.plans
        for step, kind in zip(frozen.steps, kinds, strict=True):
            x = Value(scope=x.scope, mode=x.mode, kind=kind, setting=setting, inputs=(x,))
            vars(x).update(step=step, order=next(ORDER), plans=plans)
        if cell is not None and (self._overwrites or not kinds):
            cell.value = x
        else:
            cell = Cell(value=x)
        holder: Typed = object.__new__(frozen.holder)
        vars(holder).update(_cell=cell, type=self.out_type, coords=None)
        x.scope.holders.append(ref(holder))
        return holder

    def _first_value(self, input: Typed) -> Value | None:
        """Return the input as a known value, if a chain may begin with this layer."""
        if not self._starts_chains or (scope := _open_scope()) is None:
            return None
        if getattr(input, "coords", True) is not None or chain.setting() is None:
            return None
        if (cell := private(input)) is None:
            return scope.known(read(input))
        if cell.value.setting is not None:
            cell.value.get()
        return cell.value

    def _by_steps(self, input: Typed, steps: Sequence[Step]) -> Typed:
        cell = private(input)
        self._finish_earlier_calls(steps)
        if cell is None:
            return self._wrapped(Plan.of_steps(steps).run([read(input)], None)[0])
        value = cell.value
        for step in steps:
            if isinstance(step, ScaleShift):  # it reads the layer, which may be edited later
                step = replace(step, find=_constant(step.find(value.get())))
            elif value.plans is not None:
                value.get()
            value = value.then(step, layer=self)
        if steps and not isinstance(steps[-1], Norm | Activation):
            value = value.scope.known(value.get())
        elif steps and has_hooks(self):  # a hook may take the layer's parameters away again
            value.get()
        if self._overwrites or not steps:
            cell.value = value
        else:
            cell = Cell(value=value)
        return _held(self._tensor_class, cell, self.out_type)

    def _finish_earlier_calls(self, steps: Sequence[Step]) -> None:
        """A norm's calls move and read its statistics, so they must keep their order."""
        is_norm = len(steps) > 0 and isinstance(steps[0], Norm)
        if is_norm and not torch.compiler.is_compiling() and THREAD.scope is not None:
            THREAD.scope.run_eager(layer=self)

    def _wrapped(self, y: Tensor) -> Typed:
        return wrapped(self._tensor_class, y, self.out_type)


def _constant(found: tuple[Tensor, Tensor]) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    return lambda x: found


def scoped(forward: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let steps wait while a `forward` runs. A chain may wait for the outermost one to end."""

    @wraps(forward)
    def in_scope(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling():
            return forward(*args, **kwargs)
        outer = THREAD.scope
        scope = THREAD.scope = outer or Scope()
        first = len(scope.eager)
        try:
            result = forward(*args, **kwargs)
            if len(scope.eager) > first:
                scope.run_eager(first)
            if outer is None:
                for holder in [*map(call, scope.holders)]:
                    if isinstance(holder, Held):
                        holder._cell.value.get()
                for holder in map(call, scope.holders):
                    if isinstance(holder, Held):
                        holder._release()
            return result
        finally:
            THREAD.scope = outer
            del scope.eager[first:]
            if outer is None:
                scope.untracked.clear()

    return in_scope


class InTurn(nn.Module):
    """A sequence of such layers. Its last steps may wait for what follows it."""

    def forward(self, input: Typed) -> Typed:
        if torch.compiler.is_compiling() or (THREAD.scope is not None and not has_hooks(self)):
            return _in_turn(self, input)
        return _in_turn_and_in_scope(self, input)


def opened(sequence: nn.Module) -> list[nn.Module]:
    """Return the layers of a sequence, with those of the sequences inside it."""
    found = []
    for layer in sequence._modules.values():
        assert layer is not None
        opens = type(layer).forward is InTurn.forward and is_unwatched(layer)
        found += opened(layer) if opens else [layer]
    return found


def _in_turn(sequence: nn.Module, input: Typed) -> Typed:
    layers = opened(sequence)
    while layers:
        first = layers[0]
        can_wait = isinstance(input, Held) and not input._cell.exposed
        if can_wait or not (isinstance(first, Deferring) and first._waits):
            input, layers = first(input), layers[1:]
        else:
            input, layers = _run_neighbours(first, layers, input)
    return input


_in_turn_and_in_scope = scoped(_in_turn)


def _run_neighbours(
    first: Deferring, layers: list[nn.Module], input: Typed
) -> tuple[Typed, list[nn.Module]]:
    """Nothing comes between a sequence's layers, so they can join even where no step may wait.

    Returns the result of the first few, and the layers that are left.
    """
    joined: list[tuple[Deferring, Sequence[Step]]] = []
    if not first._overwrites and first._takes_steps(input):
        x, fields = like(input), first.in_type
        for layer in layers:
            if not (isinstance(layer, Deferring) and is_unwatched(layer)):
                break
            own = layer._steps() if layer.in_type == fields and layer._can_follow(x) else None
            if own is None:
                break
            joined.append((layer, own))
            fields = layer.out_type
            if own and not isinstance(own[-1], (Norm, Activation)):
                break
    if len(joined) < 2:
        return first(input), layers[1:]
    for layer, own in joined:
        layer._finish_earlier_calls(own)
    plan = Plan.of_steps([step for _, own in joined for step in own])
    return joined[-1][0]._wrapped(plan.run([read(input)], None)[0]), layers[len(joined) :]
