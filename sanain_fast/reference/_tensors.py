"""Precision and constant tables for the references."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast._cache import cached
from sanain_fast._torch_private import in_torch_func
from sanain_fast.reference._tracing import is_tracing

Value = TypeVar("Value")

_IN_GRAPHS: dict[int, object] = {}


def wide(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which to compute sums and coordinates: float32 or better."""
    return torch.promote_types(dtype, torch.float32)


def split_axis(x: Tensor, axis: int, sizes: Sequence[int]) -> Tensor:
    """`unflatten`, after which the older ONNX exporter would take free sizes for fixed ones."""
    if not is_tracing():
        return x.unflatten(axis, sizes)
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def is_plain(tensor: Tensor) -> bool:
    """Tell a real tensor from the stand-ins of a tracer or of `torch.func`."""
    real = type(tensor) in (Tensor, torch.nn.Parameter)
    return real and not in_torch_func()


def constant(like: Tensor, table: Callable[..., NDArray[Any]], *key: Hashable) -> Tensor:
    """Return `table(*key)` on the device of `like`, where it stays cached.

    It takes the type of `like` too, unless it holds indices.
    """
    if torch.compiler.is_dynamo_compiling():  # it cannot follow the cache, but can follow NumPy
        values = torch.as_tensor(table(*key), device=like.device)
        return values.to(like.dtype) if values.is_floating_point() else values
    if is_plain(like):
        return outlasting_graphs(like, _resident(like.dtype, like.device, table, *key))
    return _as_tensor(table(*key), like.dtype, like.device)


def outlasting_graphs(like: Tensor, value: Value) -> Value:
    """Keep a cached value for good if a CUDA graph is recording the addresses of its tensors."""
    if like.is_cuda and torch.cuda.is_current_stream_capturing():
        _IN_GRAPHS[id(value)] = value
    return value


def _as_tensor(values: NDArray[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype if values.dtype.kind == "f" else None, device=device)


@cached
def _resident(
    dtype: torch.dtype, device: torch.device, table: Callable[..., NDArray[Any]], *key: Hashable
) -> Tensor:
    with torch.inference_mode(False):  # a later training step may need to save it
        return _as_tensor(table(*key), dtype, device)
