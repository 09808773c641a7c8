"""Noticing whatever would make a model's graphs stale. New values in its weights do not."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from sanain_fast._torch_private import version_of
from sanain_fast.fusion.graph import has_hooks
from sanain_fast.fusion.guard import Guard

# Their modules and objects are not edited but through a module's attributes.
_LIBRARIES = "torch.", "sanain_fast.", "escnn.", "e2cnn.", "logging"
_OF_EVERY_MODULE = vars(nn.Module()).keys()
_DEPTH = 4  # of lists, dictionaries and objects inside each other
_requires_grad = attrgetter("requires_grad")


class Watch:
    """Adds to a `Guard` where the tensors lie, and what the attributes of a user's modules hold.

    Attributes:
        registered: the parameters and buffers.
        obstacle: why the model as it is cannot be replayed, or None.
    """

    def __init__(self, model: nn.Module) -> None:
        self._guard, self._modules = Guard(model), list(model.modules())
        self.registered: list[Tensor] = [*model.parameters(), *model.buffers()]
        self._loose: list[Tensor] = []
        self._arrays: list[np.ndarray[Any, Any]] = []
        self._contents: list[Collection[object]] = []
        self._seen = set(map(id, chain(self._modules, self.registered)))
        for module in self._modules:
            is_users = not type(module).forward.__module__.startswith(_LIBRARIES)
            for name, value in vars(module).items():
                if isinstance(value, Tensor) or (is_users and name not in _OF_EVERY_MODULE):
                    self._follow(value, _DEPTH)
        self._tensors = self.registered + self._loose
        # While these live, nothing else can take their ids or their addresses.
        self._alive = [*chain(*self._contents), *(tensor.data for tensor in self._tensors)]
        self._marks = self._present_marks()
        self.obstacle = self._obstacle(model)

    def _follow(self, value: object, depth: int) -> None:
        if id(value) in self._seen or depth == 0:
            return
        self._seen.add(id(value))
        contents: Collection[object]
        if isinstance(value, Tensor):
            return self._loose.append(value)
        if isinstance(value, np.ndarray):
            return self._arrays.append(value)
        if isinstance(value, dict):
            contents = value.values()
        elif isinstance(value, list | tuple | set):
            contents = value
        elif isinstance(value, nn.Module) or _is_users_object(value):
            contents = vars(value).values()
        else:
            return
        self._contents.append(contents)
        for each in contents:
            self._follow(each, depth - 1)

    def _present_marks(self) -> list[object]:
        return [
            *map(Tensor.data_ptr, self._tensors),
            *map(_requires_grad, self._tensors),
            *map(version_of, self._loose),
            *map(id, chain(*self._contents)),
            *(array.tobytes() for array in self._arrays),
        ]

    def _obstacle(self, model: nn.Module) -> str | None:
        if any(map(has_hooks, self._modules[1:])):
            return "a replay would not call the hooks of its layers"
        if any(isinstance(each, nn.SyncBatchNorm) and each.training for each in self._modules):
            return "its SyncBatchNorm talks to other processes"
        if not self.holds(model):
            return "it has a parametrization"
        devices = {tensor.device for tensor in self.registered}
        return "it lies on several devices" if len(devices) > 1 else None

    def holds(self, model: nn.Module) -> bool:
        return self._guard.holds(model) and self._present_marks() == self._marks

    @contextmanager
    def replaced(self, stand_ins: list[Tensor]) -> Iterator[None]:
        """Put these in the places of the `registered` tensors for a while."""
        new = dict(zip(map(id, self.registered), stand_ins, strict=True))
        tables: list[dict[str, Any]] = []
        for module in self._modules:
            tables += [module._parameters, module._buffers]
        before = [dict(table) for table in tables]
        for table in tables:
            table.update({name: new.get(id(tensor)) for name, tensor in table.items()})
        try:
            yield
        finally:
            for table, own in zip(tables, before, strict=True):
                table.update(own)


def _is_users_object(value: object) -> bool:
    if isinstance(value, type | FunctionType | ModuleType) or not hasattr(value, "__dict__"):
        return False
    return not type(value).__module__.startswith(_LIBRARIES)
