"""The `forward`s in which steps may wait: a user's own, and that of a sequence."""

from collections.abc import Callable, Sequence
from functools import wraps
from operator import call
from typing import ParamSpec, TypeVar

import torch
from torch import nn

from sanain_fast._torch_private import has_saved_tensor_hooks
from sanain_fast.fusion.deferred import Deferring
from sanain_fast.fusion.graph import has_hooks, is_unwatched
from sanain_fast.fusion.held import (
    Held,
    Typed,
    like,
    read,
)
from sanain_fast.fusion.plan import Plan
from sanain_fast.fusion.steps import Activation, Norm, Step
from sanain_fast.fusion.waiting import THREAD, Scope

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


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

    # `torch.compile` allows each code object only a few graphs, so the classes must not share one.
    in_scope.__code__ = in_scope.__code__.replace()  # type: ignore[attr-defined]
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
    # A checkpoint's recomputation is given a plain tensor, and must make the same calls.
    may_wait = not torch.compiler.is_compiling() and not has_saved_tensor_hooks()
    while layers:
        first = layers[0]
        can_wait = may_wait and isinstance(input, Held) and not input._cell.exposed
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
