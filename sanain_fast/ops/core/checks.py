"""Checks of the ops' tensors, with errors that name the argument."""

from collections.abc import Sequence

import torch
from torch import Tensor

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_SHAPES = {2: "[batch, channels, height, width]", 3: "[batch, channels, depth, height, width]"}


def tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")


def floating(name: str, value: Tensor) -> None:
    if value.dtype not in _FLOATS:
        raise TypeError(f"{name} must have a floating-point dtype, got {value.dtype}")


def feature_map(name: str, value: Tensor, *ndims: int) -> None:
    """Check for a batch of images or volumes with one of these numbers of spatial axes."""
    tensor(name, value)
    if value.ndim - 2 not in ndims:
        shapes = " or ".join(_SHAPES[ndim] for ndim in ndims)
        raise ValueError(f"{name} must have shape {shapes}, got {list(value.shape)}")
    features(name, value)


def features(name: str, value: Tensor) -> None:
    """Check for a batch with channels, and any number of spatial axes."""
    tensor(name, value)
    if value.ndim < 2 or any(size == 0 for size in value.shape[1:]):
        raise ValueError(f"{name} must have channels and pixels, got shape {list(value.shape)}")
    floating(name, value)


def same_device(name: str, value: Tensor, x: Tensor, x_name: str = "x") -> None:
    if value.device != x.device:
        raise ValueError(f"{name} is on device {value.device}, but {x_name} is on {x.device}")


def companion(name: str, value: Tensor | None, x: Tensor, shape: Sequence[int]) -> None:
    """Check a parameter against the input. Half-precision input may have float32 parameters."""
    if value is None:
        return
    if tuple(value.shape) != tuple(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(value.shape)}")
    same_device(name, value, x)
    if value.dtype not in (x.dtype, torch.promote_types(x.dtype, torch.float32)):
        raise TypeError(f"x has dtype {x.dtype}, but {name} has dtype {value.dtype}")
