"""The backend that the user has forced, if any, and a count of those that ran."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sanain_fast._checks import one_of
from sanain_fast._torch_private import Checkpoint, on_autograd_thread, running_checkpoints

NAMES = ("auto", "native", "triton", "reference")


class _Block(NamedTuple):
    backend: str
    around: list[Checkpoint]  # that contain the block, so their recomputation enters it anyway


_block: ContextVar[_Block | None] = ContextVar("sanain_backend", default=None)
current_block = _block.get
_open: dict[int, _Block] = {}  # of all threads, for autograd's, which inherit no context variables


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force the ops called in this block onto "native", "triton" or "reference".

    An op that cannot run there raises. "auto" restores the default. This overrides the
    environment variable `SANAIN_BACKEND`, which takes the same names. It holds for the backward
    pass of those calls and for their recomputation by a checkpoint, even after the block.
    """
    one_of("backend", name, NAMES)
    block = _Block(name, list(running_checkpoints()))
    token, _open[id(block)] = _block.set(block), block
    try:
        yield
    finally:
        del _open[id(block)]
        _block.reset(token)


def forced() -> str:
    """Return the backend in force, and bind the checkpoints that began under it to it."""
    block = _block.get()
    if block is None and _open and on_autograd_thread():
        block = next(reversed(_open.copy().values()), None)
    if block is not None:
        for checkpoint in running_checkpoints():
            if checkpoint not in block.around:
                checkpoint.wrap_once(use_backend(block.backend))
        return block.backend
    if name := os.environ.get("SANAIN_BACKEND"):
        one_of("SANAIN_BACKEND", name, NAMES)
    return name or "auto"


_logs: list[tuple[Counter[tuple[str, str]], bool]] = []


@contextmanager
def record(routes: bool = False) -> Iterator[Counter[tuple[str, str]]]:
    """Count the calls made in this block, by (op, backend) or else by (op, the route's title)."""
    log: Counter[tuple[str, str]] = Counter()
    _logs.append((log, routes))
    try:
        yield log
    finally:
        _logs[:] = [entry for entry in _logs if entry[0] is not log]


def is_counting() -> bool:
    return bool(_logs)


def count(op: str, backend: str, title: str) -> None:
    for log, routes in _logs:
        log[op, title if routes else backend] += 1
