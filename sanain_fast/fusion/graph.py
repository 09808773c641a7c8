"""A model as a list of steps, each of which reads earlier values."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import nn

from sanain_fast._torch_private import GLOBAL_HOOKS, HOOKS
from sanain_fast.fusion.steps import Add, Foreign, Step, Upsample


class Node(NamedTuple):
    step: Step | None  # None for an input
    inputs: tuple[int, ...]  # a value has the number of the node that makes it


class Fusable(nn.Module):
    """A layer that can say what it does."""

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        """Return its steps, or None if it must be called."""
        return None


class Wired(nn.Module):
    """A module that only passes values between its children."""

    def _wire(self, graph: "Graph", x: int) -> int:
        raise NotImplementedError


class Graph:
    def __init__(self, inputs: int = 1) -> None:
        self.nodes = [Node(None, ()) for _ in range(inputs)]
        self.inputs = inputs
        self.readers = [0] * inputs  # how often each value is read

    def append(self, step: Step, *inputs: int) -> int:
        for number in inputs:
            self.readers[number] += 1
        self.nodes.append(Node(step, inputs))
        self.readers.append(0)
        return len(self.nodes) - 1

    def extend(self, steps: Iterable[Step], x: int, *second: int) -> int:
        for step in steps:
            x = self.append(step, x, *(second if isinstance(step, (Add, Upsample)) else ()))
        return x

    def call(self, module: nn.Module, x: int, *second: int) -> int:
        """Take down `module(x, *second)`."""
        if is_open(module):
            if isinstance(module, Fusable):
                steps = module._steps(bool(second))
                if steps is not None:
                    return self.extend(steps, x, *second)
            elif isinstance(module, Wired) and not second:
                return module._wire(self, x)
            elif not second:
                return self.call_in_turn(children(module), x)
        return self.append(Foreign(module), x, *second)

    def call_in_turn(self, modules: Iterable[nn.Module], x: int) -> int:
        for module in modules:
            x = self.call(module, x)
        return x


def children(module: nn.Module) -> list[nn.Module]:
    """Unlike torch's `children`, this repeats a child that is there twice."""
    return [child for child in module._modules.values() if child is not None]


def has_hooks(module: nn.Module) -> bool:
    for name in HOOKS:
        if getattr(module, name):
            return True
    return any(GLOBAL_HOOKS)


def is_unwatched(module: nn.Module) -> bool:
    """Tell whether nothing would miss a call to the module."""
    replaced = "forward" in module.__dict__ or module._compiled_call_impl is not None
    return not replaced and not has_hooks(module)


def is_open(module: nn.Module) -> bool:
    """Tell whether a graph may look into a module. A user's subclass may compute anything."""
    kind = type(module)
    if isinstance(module, Fusable):
        known = kind.__module__.startswith("sanain_fast.")
    elif isinstance(module, Wired):
        known = kind.forward.__module__ == "sanain_fast.fusion.plan"
    else:
        known = kind.forward is nn.Sequential.forward
    return known and is_unwatched(module)


def flattened(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """Replace each open sequence by its children."""
    found = []
    for module in modules:
        opens = isinstance(module, nn.Sequential) and is_open(module)
        found += flattened(children(module)) if opens else [module]
    return found
