"""Capturing work as a CUDA graph, and finding out first whether a replay could stand for it."""

import gc
import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

import numpy as np
import torch

Result = TypeVar("Result")

_WAIT = "called a synchronizing CUDA operation"  # torch's warning


class NotCapturable(Exception):
    """Its message completes the words "it runs eagerly, since"."""


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """Work on the stream that is captured, after and before all the work of the current one."""
    side, current = _side_stream(device), torch.cuda.current_stream(device)
    side.wait_stream(current)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        current.wait_stream(side)


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def observed(work: Callable[[], Result]) -> tuple[Result, str | None]:
    """Do `work` eagerly. Return its result, and any reason why a graph could not repeat it."""
    generators, mode = _host_generators(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        warnings.filterwarnings("always", _WAIT)
        torch.cuda.set_sync_debug_mode(max(mode, 1))
        try:
            result = work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    obstacle = None if generators == _host_generators() else "it draws random numbers on the host"
    for each in caught:
        if str(each.message).startswith(_WAIT):
            obstacle = f"the host waits for the device at {each.filename}:{each.lineno}"
        else:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
    return result, obstacle


def captured(
    work: Callable[[], Result], device: torch.device, beside: torch.cuda.CUDAGraph | None = None
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Return a graph of `work`, and its result, which each replay fills. Nothing is computed yet.

    A graph reuses the scratch memory of the one `beside` it. Any failure is a `NotCapturable`.
    """
    graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
    with on_side_stream(device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        torch.cuda.empty_cache()  # a graph cannot use what eager work has cached
        gc.disable()  # it might free another graph, which a capture forbids
        try:
            # Other threads, such as a data loader's, go on using the device meanwhile.
            graph.capture_begin(
                beside.pool() if beside else None, capture_error_mode="thread_local"
            )
            try:
                return graph, work()
            finally:
                _end(graph)
        except Exception as error:
            _clear_backward_error(device)
            cause = str(error).partition("\n")[0]
            raise NotCapturable(f"its capture failed ({type(error).__name__}: {cause})") from None
        finally:
            if collects:
                gc.enable()


def _end(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # After a broken capture, torch refuses to draw random numbers until one has ended well.
        with suppress(RuntimeError):
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
        raise


def _clear_backward_error(device: torch.device) -> None:
    """A library that fails on autograd's thread leaves its error for that thread's next launch."""
    with suppress(RuntimeError), torch.inference_mode(False), torch.enable_grad():
        torch.ones(1, device=device, requires_grad=True).square().backward()
