"""Dealing with the ONNX exporters and `torch.jit.trace`, on which the older one is built."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def is_tracing() -> bool:
    """`torch.compile` can follow this test, but not `torch._C._is_tracing`."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


def is_exporting_onnx() -> bool:
    """torch's own test is slow and imports its exporter, so it comes last."""
    traced = torch.compiler.is_exporting() or is_tracing()
    return traced and torch.onnx.is_in_onnx_export()


@contextmanager
def untraced() -> Iterator[None]:
    """Hide this block from the tracer. In it, sizes are plain numbers again."""
    if (state := torch._C._get_tracing_state()) is None:
        yield
        return
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
