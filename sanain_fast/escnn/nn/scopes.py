"""Lets the layers fuse inside the `forward` of a user's own module.

A step may wait for later ones only if something runs it when that `forward` returns. So when a
module is given one of our layers as a child, its class's `forward` is wrapped in `scoped`, once.
The wrapper does nothing for an instance that holds none.
"""

from inspect import isfunction
from weakref import WeakKeyDictionary, WeakSet, ref

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from sanain_fast.fusion.scopes import scoped

_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
_NOT_THE_USERS = "torch.", "sanain_fast."
_WRAPPERS: WeakSet[object] = WeakSet()
# A container may be filled only after it has been given to its parent.
_PARENTS: WeakKeyDictionary[nn.Module, ref[nn.Module]] = WeakKeyDictionary()


class Mark:
    """Lies in each module that holds our layers. Unpickling it wraps the class in that process."""

    def __init__(self, kind: type[nn.Module]) -> None:
        self.kind = kind
        owner = next(base for base in kind.__mro__ if "forward" in vars(base))
        forward = vars(owner)["forward"]
        is_users = not owner.__module__.startswith(_NOT_THE_USERS)
        if is_users and isfunction(forward) and forward not in _WRAPPERS:
            _WRAPPERS.add(wrapper := scoped(forward))
            owner.forward = wrapper  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[type, tuple[type]]:
        return Mark, (self.kind,)


def _on_new_child(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is None:
        return
    if not isinstance(getattr(child, "_escnn_layers", None), Mark):
        if type(child) in _CONTAINERS:
            _PARENTS[child] = ref(parent)
        return
    is_container = type(parent) in _CONTAINERS
    if is_container or not type(parent).__module__.startswith("torch."):
        vars(parent).setdefault("_escnn_layers", Mark(type(parent)))
    if is_container and (known := _PARENTS.pop(parent, None)) and (outer := known()) is not None:
        _on_new_child(outer, name, parent)


register_module_module_registration_hook(_on_new_child)
