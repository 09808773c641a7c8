"""`accelerate`: copy a model, and put our mixins in front of the classes of the peers' layers."""

import warnings
from functools import cache

from torch import nn

from sanain_fast.fusion.plan import Block
from sanain_fast.fusion.scopes import InTurn, scoped
from sanain_fast.interop import checkpoints, peers
from sanain_fast.interop.catalogue import COVERED, LEFT
from sanain_fast.interop.copying import Model, copied, modules
from sanain_fast.interop.layers.expanding import Expanding, stores_expansion
from sanain_fast.interop.layers.layer import Layer
from sanain_fast.interop.report import report
from sanain_fast.interop.unsupported import Unsupported

_HARMLESS = {"__init__", "__repr__", "extra_repr", "export", "check_equivariance"}


class Scoped(nn.Module):
    """Marks a module with a `forward` of the user's, which `scoped` has wrapped."""


def accelerate(model: Model) -> Model:
    """Return a copy of an escnn or e2cnn model that computes the same function on our kernels.

    The copy is called in the same way, and has the same parameters and buffers under the same
    names. They are its own, so build the optimiser from the copy. A `state_dict` of either loads
    into the other, in any mode.

    A layer that we cannot make faster keeps running in its own library.
    `print(copy.acceleration_report)` lists what became of each, and why.

    Args:
        model: one of those libraries' layers, or any module with some inside.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    bases = tuple(peer.EquivariantModule for peer in peers.loaded())
    fates = _fates()

    def is_peers(module: nn.Module) -> bool:
        return isinstance(module, bases)

    for layer in filter(is_peers, (module for _, module in modules(model))):
        checkpoints.load_from_either_mode(layer)
    fast = copied(model)
    layers, left = {}, {}
    for name, module in modules(fast):
        holds_layers = any(is_peers(inner) for inner_name, inner in modules(module) if inner_name)
        if is_peers(module) and not holds_layers:
            layers[name] = module
        if is_peers(module) or holds_layers:
            try:
                _convert(module, fates)
            except Unsupported as reason:
                left[name] = str(reason)
                if holds_layers:
                    _open_to_fusion(module)
        if is_peers(module) and stores_expansion(module):
            _follow_weights(module)
    # A layer may stand in for those inside it, so they come first.
    for _, module in reversed(modules(fast)):
        if isinstance(module, Layer):
            module._refresh()
            checkpoints.follow_loaded_buffers(module)
    if not layers:
        kind = type(model).__name__
        warnings.warn(f"{kind} holds no escnn layer to accelerate, nor e2cnn's", stacklevel=2)
    vars(fast)["acceleration_report"] = report(fast, layers, left)
    return fast


def _fates() -> dict[type, type | str]:
    """Return a mixin, or the reason that there is none, for each class of the loaded peers."""
    fates: dict[type, type | str] = {nn.Sequential: InTurn}
    for peer in peers.loaded():
        for fate, names in (*COVERED.items(), *LEFT.items()):
            fates |= {getattr(peer, name): fate for name in names if hasattr(peer, name)}
    return fates


def _convert(module: nn.Module, fates: dict[type, type | str]) -> None:
    if isinstance(module, Layer | InTurn | Scoped):
        return
    ancestry = type(module).__mro__
    base = next((kind for kind in ancestry if kind in fates), None)
    if base is None or isinstance(fates[base], str):
        raise Unsupported("we have no kernel for it" if base is None else fates[base])
    own: list[object] = [module, *ancestry[: ancestry.index(base)]]
    changed = {name for owner in own for name in vars(owner) if callable(getattr(base, name, None))}
    if changed := changed - _HARMLESS:
        raise Unsupported(f"it overrides {', '.join(sorted(changed))} of {base.__name__}")
    module.__class__ = _mixed(fates[base], ancestry[0])


def _follow_weights(module: nn.Module) -> None:
    """Even a layer that is left to the peer must not lag behind those that we run."""
    if not isinstance(module, Expanding):
        kind: type = type(module)
        base = next(each for each in kind.__mro__ if each.__module__.startswith(_PEERS))
        mixed = _mixed(Expanding, base)
        # A user's subclass stays in front, so that its own methods still run.
        module.__class__ = mixed if kind is base else _mixed(kind, mixed)
    assert isinstance(module, Expanding)
    module._drop_stored()


def _open_to_fusion(module: nn.Module) -> None:
    kind = type(module)
    is_users = not kind.__module__.startswith(_NOT_THE_USERS)
    if isinstance(module, Block) or (is_users and kind.forward is not nn.Module.forward):
        module.__class__ = _scoped(kind)  # type: ignore[arg-type]


_PEERS = tuple(f"{name}." for name in peers.NAMES)
_NOT_THE_USERS = "sanain_fast.", "torch.", *_PEERS


@cache
def _mixed(front: type, kind: type) -> type:
    name = front.__name__ if issubclass(kind, Expanding) else kind.__name__
    return type(name, (front, kind), {"__module__": __name__})


@cache
def _scoped(kind: type[nn.Module]) -> type:
    members = {"__module__": kind.__module__, "forward": scoped(kind.forward)}
    return type(kind.__name__, (kind, Scoped), members)
