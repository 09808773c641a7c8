"""Which implementation runs a call."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from sanain_fast._checks import one_of
from sanain_fast.ops import tuning

NAMES = ("auto", "native", "triton", "reference")

_forced: ContextVar[str | None] = ContextVar("sanain_backend", default=None)
_logs: list[Counter[tuple[str, str]]] = []


def _always(*args: Any) -> None:
    return None


@dataclass(frozen=True)
class Backend:
    """One implementation of an op. Each function takes the op's arguments."""

    name: str
    run: Callable[..., Any]  # differentiable
    rejects: Callable[..., str | None] = _always  # why it cannot run the call, if it cannot
    suits: Callable[..., bool] | None = None  # false where it can run but should only if forced
    variant: str = ""  # tells apart two backends of one name

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force the ops called in this block onto "native", "triton" or "reference".

    An op that cannot run there raises. "auto" restores the default. This overrides the
    environment variable `SANAIN_BACKEND`, which takes the same names.
    """
    one_of("backend", name, NAMES)
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


@contextmanager
def record() -> Iterator[Counter[tuple[str, str]]]:
    """Count the calls made in this block, by (op, backend)."""
    log: Counter[tuple[str, str]] = Counter()
    _logs.append(log)
    try:
        yield log
    finally:
        _logs[:] = [other for other in _logs if other is not log]


def forced() -> str:
    name = _forced.get() or os.environ.get("SANAIN_BACKEND") or "auto"
    one_of("SANAIN_BACKEND", name, NAMES)
    return name


def choose(op: str, backends: Sequence[Backend], args: tuple[Any, ...]) -> Backend:
    """Return the first of `backends` that fits the call or, on a GPU, the one that proved best."""
    wanted = forced()
    if wanted == "auto" and torch._C._are_functorch_transforms_active():
        wanted = "reference"  # the kernels have no rules for vmap or forward mode
    if wanted == "auto" and tuning.applies(args[0]):
        backend = tuning.TUNER.choose(op, backends, args)
    else:
        backend = _first_fit(op, backends, args, wanted)
    for log in _logs:
        log[op, backend.name] += 1
    return backend


def _first_fit(op: str, backends: Sequence[Backend], args: tuple[Any, ...], wanted: str) -> Backend:
    reasons = []
    for backend in backends:
        if wanted not in ("auto", backend.name):
            continue
        if reason := backend.rejects(*args):
            reasons.append(reason)
        elif wanted != "auto" or backend.suits is None or backend.suits(*args):
            return backend
    why = "; ".join(dict.fromkeys(reasons)) or "it has no kernel for this op"
    raise RuntimeError(f"the {wanted} backend was forced, but cannot run {op}: {why}")
