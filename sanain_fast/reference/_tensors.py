"""Precision and constant tables for the references."""

from collections.abc import Callable, Hashable
from functools import cache

import torch
from torch import Tensor

from sanain_fast.steerable.group import Array


def wide(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which to compute sums and coordinates: float32 or better."""
    return torch.promote_types(dtype, torch.float32)


def is_plain(tensor: Tensor) -> bool:
    """Tell a real tensor from the stand-ins of a tracer or of `torch.func`."""
    real = type(tensor) in (Tensor, torch.nn.Parameter)
    return real and not torch._C._are_functorch_transforms_active()


def constant(like: Tensor, table: Callable[..., Array], *key: Hashable) -> Tensor:
    """Return `table(*key)` in the type and on the device of `like`, copied there only once."""
    if is_plain(like):
        return _resident(like.dtype, like.device, table, *key)
    return torch.tensor(table(*key), dtype=like.dtype, device=like.device)


@cache
def _resident(
    dtype: torch.dtype, device: torch.device, table: Callable[..., Array], *key: Hashable
) -> Tensor:
    with torch.inference_mode(False):  # a later training step may need to save it
        return torch.tensor(table(*key), dtype=dtype, device=device)
