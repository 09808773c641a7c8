"""Run a function in a process of its own, so that it leaves nothing behind and may crash."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import TypeVar

T = TypeVar("T")


def isolated(function: Callable[[], T]) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function).result()


def within(seconds: float, function: Callable[[], T], start_method: str) -> T:
    """If the function fails, is interrupted or takes longer, end it and all that it started."""
    with ProcessPoolExecutor(1, get_context(start_method), initializer=os.setpgrp) as executor:
        group = executor.submit(os.getpid).result()
        try:
            return executor.submit(function).result(seconds)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
            raise
