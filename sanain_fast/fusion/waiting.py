"""The steps that wait inside a user's own `forward`, and how they are run when needed."""

import threading
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from itertools import count
from operator import attrgetter, call
from types import SimpleNamespace
from weakref import ref

import torch
from torch import Tensor

from sanain_fast._torch_private import MODE_PROBES, has_saved_tensor_hooks
from sanain_fast.fusion import eager, kinds
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.joins import next_call
from sanain_fast.fusion.plan import Plan
from sanain_fast.fusion.steps import Conv, Norm, Pool, Step
from sanain_fast.ops.core import backends

_MOST_PLANS = 4  # that end in one layer
ORDER = count()
Plans = dict[Hashable, Plan]

# Calling each of these gives the mode. A step waits only on values that were made in its own.
PROBES = (
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    backends.current_block,
    *MODE_PROBES,
)


class Value(SimpleNamespace):
    """A tensor, or the step that will make it from other values. Its numbers never change.

    It is a namespace because one is made for each layer, and that takes no Python call.
    """

    scope: "Scope"
    mode: tuple[object, ...]
    kind: kinds.Kind
    setting: kinds.Setting | None  # None unless a chain could read it
    tensor: Tensor | None = None
    step: Step | None = None
    inputs: tuple["Value", ...] = ()
    order: int = -1  # in which the steps were taken down
    plans: Plans | None = None  # for a step that waits for a chain: where to keep that one's plan
    layer: object = None  # for a norm: whose it is

    def get(self) -> Tensor:
        if self.tensor is None:
            with ExitStack() as as_noted:
                if self.mode[:2] != (torch.is_grad_enabled(), torch.is_inference_mode_enabled()):
                    as_noted.enter_context(torch.inference_mode(bool(self.mode[1])))
                    as_noted.enter_context(torch.set_grad_enabled(bool(self.mode[0])))
                if has_saved_tensor_hooks():  # a checkpoint's recomputation will find it done
                    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)
                    as_noted.enter_context(hooks)
                if self.plans is not None:
                    _run_chains(self)
                else:
                    (_run_training_chains if self.trains else _run_calls)(self)
        assert self.tensor is not None
        return self.tensor

    @property
    def trains(self) -> bool:
        """Whether a training chain could read it."""
        return self.setting is not None and self.setting.gradients

    def kind_in_training(self, step: Step) -> kinds.Kind | None:
        """Return what the step makes of it in a training chain, or None if none can hold it."""
        if self.setting is None or not self.setting.gradients:
            return None
        return kinds.result_kind(step, [self.kind], self.setting)

    def then(
        self, step: Step, *second: "Value", layer: object = None, kind: kinds.Kind | None = None
    ) -> "Value":
        """Return the value that a step makes of this one, to be run eagerly or by a training chain.

        `kind` is needed if it differs from this one's.
        """
        value = Value(scope=self.scope, mode=self.mode, setting=self.setting)
        value.kind = kind or self.kind
        vars(value).update(step=step, inputs=(self, *second), order=next(ORDER), layer=layer)
        self.scope.eager.append(ref(value))
        if isinstance(step, Norm) and step.tracks:
            self.scope.untracked[id(value)] = value
        return value


class Cell(SimpleNamespace):
    """Holds the value of a typed tensor. Those that would share their memory share a cell."""

    value: Value
    exposed: bool = False  # whether the user has had the tensor, and so may overwrite it


class Scope:
    """What has been given out since the outermost `forward` began."""

    def __init__(self) -> None:
        self.holders: list[ref[object]] = []  # the typed tensors, each with a `_cell`
        self.eager: list[ref[Value]] = []
        # Norms that must run even if nothing needs their result, to move their statistics.
        self.untracked: dict[int, Value] = {}

    def known(self, tensor: Tensor) -> Value:
        setting = kinds.setting()
        if setting is not None and kinds.kind_of(tensor) is None:
            setting = None
        mode, kind = tuple(map(call, PROBES)), (tensor.shape, tensor.dtype)
        return Value(scope=self, mode=mode, kind=kind, setting=setting, tensor=tensor)

    def reachable(self) -> list[Value]:
        """Return the values that the user can still reach."""
        alive = [holder for holder in map(call, self.holders) if holder is not None]
        self.holders = [*map(ref, alive)]
        return [*map(attrgetter("_cell.value"), alive)]

    def chained(self) -> list[Value]:
        """Return those of them that wait for a chain without gradients."""
        return [value for value in self.reachable() if value.plans is not None]

    def run_eager(self, first: int = 0, layer: object = None, source: Value | None = None) -> None:
        """Run the eager steps from the `first` on, or only a layer's, or those that read a source.

        The newest go first. They may be all that keeps older ones, which then need not run.
        """
        for alive in reversed(self.eager[first:]):
            value = alive()
            if value is None or (layer is not None and value.layer is not layer):
                continue
            if source is None or id(source) in map(id, value.inputs):
                value.get()


class _Thread(threading.local):
    scope: Scope | None = None


THREAD = _Thread()


def _ancestry(wanted: Iterable[Value]) -> tuple[list[Value], list[Value]]:
    """Return the tensors and, in their order, the steps that are needed to make these values."""
    found: dict[int, Value] = {}
    waiting = list(wanted)
    while waiting:
        value = waiting.pop()
        if id(value) not in found:
            found[id(value)] = value
            waiting += value.inputs
    steps = [value for value in found.values() if value.tensor is None]
    steps.sort(key=attrgetter("order"))
    return [value for value in found.values() if value.tensor is not None], steps


def _graph(inputs: list[Value], steps: list[Value]) -> Graph:
    graph, numbers = Graph(len(inputs)), dict(zip(map(id, inputs), count()))
    for value in steps:
        assert value.step is not None
        numbers[id(value)] = graph.append(value.step, *[numbers[id(v)] for v in value.inputs])
    return graph


def _finish(value: Value, tensor: Tensor) -> None:
    vars(value).update(tensor=tensor, step=None, inputs=(), plans=None)


def _run_calls(wanted: Value) -> None:
    """A value inside a call is not stored. If it is needed after all, its steps run again."""
    inputs, steps = _ancestry([wanted])
    graph, values = _graph(inputs, steps), [*inputs, *steps]
    at = len(inputs)
    while at < len(values):
        joined = next_call("eager", graph, at, len(values), {})
        tensor = eager.run(joined, *[values[number].tensor for number in joined.inputs])
        _note_tracked(values[at : joined.stop])
        at = joined.stop
        _finish(values[at - 1], tensor)


def _note_tracked(ran: list[Value]) -> None:
    """A norm that runs again must not move its statistics again."""
    for value in ran:
        if value.scope.untracked.pop(id(value), None) is not None:
            assert isinstance(value.step, Norm)
            value.step = value.step.without_tracking()


def _needed_later(wanted: Value, steps: list[Value]) -> list[Value]:
    """Return the steps' convolutions and pools from which the user could still ask for something.

    What comes after those is cheap to run again, and is not stored.
    """
    inside, found = set(map(id, steps)), {}
    others = [v for v in map(call, wanted.scope.eager) if v is not None and id(v) not in inside]
    reached = [*wanted.scope.reachable(), *(value for each in others for value in each.inputs)]
    while reached:
        if id(value := reached.pop()) in inside and value is not wanted:
            inside.remove(id(value))
            if isinstance(value.step, Conv | Pool):
                found[value.order] = value
            else:
                reached += value.inputs
    return [found[order] for order in sorted(found)]


def _run_training_chains(wanted: Value) -> None:
    inputs, steps = _ancestry([wanted])
    results = [*_needed_later(wanted, steps), wanted]
    number = dict(zip(map(id, (*inputs, *steps)), count()))
    plan = Plan(_graph(inputs, steps), [number[id(value)] for value in results])
    tensors = plan.run([value.tensor for value in inputs], wanted.setting)
    _note_tracked(steps)
    for value, tensor in zip(results, tensors, strict=True):
        _finish(value, tensor)


def _run_chains(wanted: Value) -> None:
    """Make all the chained values that the user can reach, so that no convolution runs twice."""
    others = [value for value in wanted.scope.chained() if value.mode == wanted.mode]
    results = [*{id(value): value for value in (wanted, *others)}.values()]
    inputs, steps = _ancestry(results)
    number = dict(zip(map(id, (*inputs, *steps)), count())).__getitem__
    wiring = [(value.step, *map(number, map(id, value.inputs))) for value in steps]
    numbers = tuple(map(number, map(id, results)))
    plans, key = wanted.plans, (numbers, *wiring)
    assert plans is not None
    if (plan := plans.get(key)) is None:
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        plan = plans[key] = Plan(_graph(inputs, steps), numbers)
    tensors = plan.run([value.tensor for value in inputs], wanted.setting)
    for value, tensor in zip(results, tensors, strict=True):
        _finish(value, tensor)
