"""Noticing that a model has been edited, for much less than it costs to plan it again."""

from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from sanain_fast._torch_private import GLOBAL_HOOKS, HOOKS
from sanain_fast.fusion.graph import Fusable, children, is_open

Module = TypeVar("Module", bound=nn.Module)
Found = TypeVar("Found")


class Notes:
    """What a module keeps behind a guard. A copy or a pickle of it is empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


def _computes_weights(module: nn.Module) -> bool:
    """Tell whether reading its weights may give other tensors each time, so that no guard holds."""
    attributes = (getattr(type(module), name, None) for name in ("weight", "bias"))
    return is_parametrized(module) or any(isinstance(each, property) for each in attributes)


class Guard:
    """Knows which object each attribute of a module was, and each of the modules inside it.

    So it notices a new parameter, buffer, child, hook, mode, option or class. It does not look into
    a tensor. Of a child that `is_called` picks out it knows only the class and the hooks. It does
    not refer to the module itself, which can therefore own it and still be freed at once.
    """

    def __init__(
        self, root: nn.Module, is_called: Callable[[nn.Module, nn.Module], bool] | None = None
    ) -> None:
        self._modules: list[nn.Module] = []
        tables: list[Any] = [*GLOBAL_HOOKS]
        computed = False
        waiting = [root]
        while waiting:
            parent = waiting.pop()
            computed |= _computes_weights(parent)
            tables += [parent._parameters, parent._buffers, parent._modules]
            tables += [getattr(parent, name) for name in HOOKS]
            for child in children(parent):
                self._modules.append(child)
                if is_called is not None and is_called(parent, child):
                    tables += [getattr(child, name) for name in HOOKS]
                else:
                    tables.append(vars(child))
                    waiting.append(child)
        self.empty = [table for table in tables if not table]  # most are, and are quick to check
        self.views = [table.values() for table in tables if table]
        self._classes = [type(root), *map(type, self._modules)]
        values = [*chain(vars(root).values(), *self.views)]
        self.ids = None if computed else [*map(id, values)]
        # While these live, no other object can take one of their ids.
        self._alive = [value for value in values if not isinstance(value, Notes)]

    def holds(self, root: nn.Module) -> bool:
        """Tell whether this is the module that it was made from, with nothing edited."""
        same = [*map(id, chain(vars(root).values(), *self.views))] == self.ids
        same = same and not any(self.empty)
        return same and [type(root), *map(type, self._modules)] == self._classes


def _is_called(parent: nn.Module, child: nn.Module) -> bool:
    """A graph calls a foreign module as it is then, so edits inside one change no plan."""
    return not isinstance(parent, Fusable) and not is_open(child)


class Memo(Notes):
    """What `remembered` has found for a module, in `train()` and in `eval()`."""

    def __init__(self) -> None:
        self.by_mode: dict[bool, tuple[Guard, dict[Hashable, Any]]] = {}


def remembered(module: Module, find: Callable[..., Found], *options: Hashable) -> Found:
    """Return `find(module, *options)`, which is kept in the module's `_memo` until it is edited."""
    if torch.compiler.is_compiling():  # it has guards of its own
        return find(module, *options)
    memo: Memo = vars(module)["_memo"]
    if (kept := memo.by_mode.get(module.training)) is None or not kept[0].holds(module):
        kept = memo.by_mode[module.training] = Guard(module, _is_called), {}
    found: dict[Hashable, Found] = kept[1]
    if (key := (find, *options)) not in found:
        found[key] = find(module, *options)
    return found[key]
