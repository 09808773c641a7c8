"""What SANAIN's copies get of the further arguments that go to its backbone.

A tensor's shape does not say whether it belongs to the samples, since any axis may happen to be as
long as the batch. So one rule holds unless the user names another, and what does not fit it raises.
"""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.core import checks


def check_treatments(treatments: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(treatments, Mapping | None):
        raise TypeError(
            f"arguments must be a dict such as {{'mask': 'shared'}}, got {treatments!r}"
        )
    for name, treatment in (treatments or {}).items():
        one_of(f"arguments[{name!r}]", treatment, ("repeated", "stretched", "shared"))
    return dict(treatments or {})


def for_copies(
    further: Mapping[str, object],
    treatments: Mapping[str, str],
    x: Tensor,
    copies: int,
    warp: Callable[[Tensor], Tensor],
) -> dict[str, object]:
    """Return the arguments for a batch of copies · batch, given the `warp` that makes x's."""
    found = {}
    for name, value in further.items():
        treatment = treatments.get(name)
        if treatment == "stretched":
            value = _each_tensor(partial(_stretched, name, x, warp), value)
        elif treatment != "shared":
            value = _each_tensor(partial(_repeated, name, x, copies, treatment is not None), value)
        found[name] = value
    return found


def _each_tensor(change: Callable[[Tensor], Tensor], value: object) -> object:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _each_tensor(change, each) for key, each in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)([_each_tensor(change, each) for each in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make([_each_tensor(change, each) for each in value])
    return value


def _repeated(name: str, x: Tensor, copies: int, as_asked: bool, value: Tensor) -> Tensor:
    if value.ndim == 0:
        return value
    if value.shape[0] != x.shape[0]:
        raise ValueError(
            f"{name} must have one entry for each of the {x.shape[0]} samples, got shape "
            f"{list(value.shape)}. If it belongs to none, give SANAIN "
            f"arguments={{{name!r}: 'shared'}}"
        )
    if not as_asked and value.ndim >= x.ndim - 1 and value.shape[2 - x.ndim :] == x.shape[2:]:
        raise ValueError(
            f"{name} has the size of x, and would not line up with its stretched copies. Give "
            f"SANAIN arguments={{{name!r}: 'stretched'}}, or 'repeated' if that does not matter"
        )
    return value.expand(copies, *value.shape).flatten(0, 1)


def _stretched(name: str, x: Tensor, warp: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
    checks.floating(name, value)
    checks.same_device(name, value, x)
    if value.ndim != x.ndim or (value.shape[0], *value.shape[2:]) != (x.shape[0], *x.shape[2:]):
        raise ValueError(
            f"{name} is stretched, so it must be shaped like x, {list(x.shape)}, but for its "
            f"channels; got {list(value.shape)}"
        )
    return warp(value)
