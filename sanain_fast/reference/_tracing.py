"""Dealing with the ONNX exporters and `torch.jit.trace`, on which the older one is built."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sanain_fast._torch_private import set_tracing_state, tracing_state


def is_tracing() -> bool:
    """`torch.compile` can follow this test, but not `tracing_state`."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


def is_exporting_onnx() -> bool:
    """torch's own test is slow and imports its exporter, so it comes last."""
    traced = torch.compiler.is_exporting() or is_tracing()
    return traced and torch.onnx.is_in_onnx_export()


@contextmanager
def untraced() -> Iterator[None]:
    """Hide this block from the tracer. In it, sizes are plain numbers again."""
    if (state := tracing_state()) is None:
        yield
        return
    set_tracing_state(None)
    try:
        yield
    finally:
        set_tracing_state(state)
