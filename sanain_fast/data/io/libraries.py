"""The decoding libraries: loading one on demand, and keeping its remarks off the terminal."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

_LOCK = threading.Lock()
_FILTERS = ExitStack()
_readers = 0
_thread = threading.local()


def science(module: str) -> Any:
    """Import a module of the extra `science`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f'it needs the package {error.name}: pip install "sanain-fast[science]"'
        ) from None


@contextmanager
def without_warnings() -> Iterator[None]:
    """`catch_warnings` for threads, whose blocks overlap: the last one restores the filters."""
    global _readers
    with _LOCK:
        if not _readers:
            _FILTERS.enter_context(warnings.catch_warnings(action="ignore"))
        _readers += 1
    try:
        yield
    finally:
        with _LOCK:
            _readers -= 1
            if not _readers:
                _FILTERS.close()


def _divert(record: logging.LogRecord) -> bool:
    lines = getattr(_thread, "lines", None)
    if lines is not None:
        lines.append(record.getMessage())
    return lines is None


@contextmanager
def logged(logger: str) -> Iterator[list[str]]:
    """Collect what this thread says to a logger, in place of printing it."""
    with _LOCK:
        logging.getLogger(logger).addFilter(_divert)  # once only
    _thread.lines = []
    try:
        yield _thread.lines
    finally:
        _thread.lines = None
