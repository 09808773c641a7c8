"""Fusion inside a user's own `forward`, for layers that pass tensors wrapped in their field type.

While such a `forward` runs, the layers give out `Held` tensors, whose steps may wait until
something needs the numbers. Norms, sums and activations wait to join the next call. In `eval()`
and without gradients on the CPU, all steps wait, and run as a chain. With gradients they wait too,
for a training chain, but no longer than the `forward` that calls them.

That is safe only while nothing can overwrite what a step will read. So a step waits only on a
private tensor: one of ours whose `.tensor` nobody has read. We never overwrite those, and reading
`.tensor` first runs the steps that wait on it. A chain reads copies of the layers' weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain as one_after_another
from operator import call
from typing import Any, Self
from weakref import ref

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast.fusion import kinds
from sanain_fast.fusion.graph import has_hooks
from sanain_fast.fusion.guard import Guard, Notes
from sanain_fast.fusion.held import (
    Held,
    Typed,
    held,
    held_class,
    open_scope,
    private,
    read,
    wrapped,
)
from sanain_fast.fusion.plan import Plan
from sanain_fast.fusion.steps import Activation, Norm, ScaleShift, Step
from sanain_fast.fusion.waiting import ORDER, PROBES, THREAD, Cell, Plans, Value
from sanain_fast.ops.core import extension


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
        if steps is not None and all(isinstance(step, kinds.STEPS) for step in steps):
            self.steps = [step.frozen() for step in steps]
        else:
            self.sources, self.fingerprints = [], []
        self.holder = held_class(layer._tensor_class)
        self.kinds: dict[tuple[kinds.Kind, kinds.Setting], list[kinds.Kind] | None] = {}
        self.plans: Plans = {}

    def learn(self, layer: "Deferring", kind: kinds.Kind, setting: kinds.Setting) -> None:
        """Find what each step makes of such an input, or that the layer cannot be chained."""
        found: list[kinds.Kind] | None = None
        if self.steps is not None and layer._fits(kind[0]):
            found, last = [], kind
            for step in self.steps:
                if (result := kinds.result_kind(step, [last], setting)) is None:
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
            or any(frozen.guard.empty)
            or extension.native.fingerprints([*map(to_dlpack, frozen.sources)], setting.threads)
            != frozen.fingerprints
        ):
            frozen = self._slot.frozen = _Frozen(self)
        if (x.kind, setting) not in frozen.kinds:
            frozen.learn(self, x.kind, setting)
        if frozen.steps is None or (made := frozen.kinds.get((x.kind, setting))) is None:
            return self._eagerly(input)

        if not continues and private(input) is None:
            x.tensor = x.get().clone(memory_format=torch.contiguous_format)
        # A plan is kept with the last weights that it holds, and so is freed when those change.
        plans = frozen.plans if frozen.sources or x.plans is None else x.plans
        for step, kind in zip(frozen.steps, made, strict=True):
            x = Value(scope=x.scope, mode=x.mode, kind=kind, setting=setting, inputs=(x,))
            vars(x).update(step=step, order=next(ORDER), plans=plans)
        if cell is not None and (self._overwrites or not made):
            cell.value = x
        else:
            cell = Cell(value=x)
        holder: Typed = object.__new__(frozen.holder)
        vars(holder).update(_cell=cell, type=self.out_type, coords=None)
        x.scope.holders.append(ref(holder))
        return holder

    def _first_value(self, input: Typed) -> Value | None:
        """Return the input as a known value, if a chain may begin with this layer."""
        if not self._starts_chains or (scope := open_scope()) is None:
            return None
        on_grid = isinstance(input, self._tensor_class) and getattr(input, "coords", None) is None
        if not on_grid or kinds.setting() is None:
            return None
        if (cell := private(input)) is None:
            return scope.known(read(input))
        if cell.value.setting is not None:
            cell.value.get()
        return cell.value

    def _by_steps(self, input: Typed, steps: Sequence[Step]) -> Typed:
        cell = private(input)
        self._finish_earlier_calls(steps)
        if cell is None and (first := self._copy_to_train_on(input)) is not None:
            cell = Cell(value=first)
        if cell is None:
            return self._wrapped(Plan.of_steps(steps).run([read(input)], None)[0])
        value, may_wait = cell.value, True
        for step in steps:
            if isinstance(step, ScaleShift):  # it reads the layer, which may be edited later
                step = replace(step, find=_constant(step.find(value.get())))
            elif value.plans is not None:
                value.get()
            step = step.pinned() if value.trains else step
            kind = value.kind_in_training(step)
            may_wait &= kind is not None or isinstance(step, Norm | Activation)
            value = value.then(step, layer=self, kind=kind)
        if not may_wait:
            value = value.scope.known(value.get())
        elif steps and has_hooks(self):  # a hook may take the layer's parameters away again
            value.get()
        if self._overwrites or not steps:
            cell.value = value
        else:
            cell = Cell(value=value)
        return held(self._tensor_class, cell, self.out_type)

    def _copy_to_train_on(self, input: Typed) -> Value | None:
        """A first layer joins a training chain, since its input is far smaller than its result."""
        if not self._starts_chains or 2 * self.in_type.size > self.out_type.size:
            return None
        if (scope := open_scope()) is None or not (value := scope.known(read(input))).trains:
            return None
        value.tensor = value.get().clone(memory_format=torch.contiguous_format)
        return value

    def _finish_earlier_calls(self, steps: Sequence[Step]) -> None:
        """A norm's calls move and read its statistics, so they must keep their order."""
        is_norm = len(steps) > 0 and isinstance(steps[0], Norm)
        if is_norm and not torch.compiler.is_compiling() and THREAD.scope is not None:
            THREAD.scope.run_eager(layer=self)

    def _wrapped(self, y: Tensor) -> Typed:
        return wrapped(self._tensor_class, y, self.out_type)


def _constant(found: tuple[Tensor, Tensor]) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    return lambda x: found
