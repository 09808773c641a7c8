"""Checks of plain arguments, with errors that name the argument."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def number(name: str, value: object, least: float) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not least <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least {least}, got {value}")
    return float(value)


def per_axis(name: str, value: int | Sequence[int], ndim: int, least: int) -> tuple[int, ...]:
    """Return one integer for each spatial axis, from one for all or one for each."""
    values = value if isinstance(value, Sequence) else [value] * ndim
    if len(values) != ndim:
        raise ValueError(f"{name} must have {ndim} entries, one an axis, got {value!r}")
    return tuple(whole_number(name, entry, least) for entry in values)


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
