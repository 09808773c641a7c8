"""What the nonlinearities share: a batch norm and a residual sum before them, and the functions."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.reference._tensors import wide

# In the order of `Function` in csrc/api/scale_shift.h.
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda values: values,
    "relu": F.relu,
    "elu": F.elu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "softplus": lambda values: F.softplus(values, threshold=40),
    "squash": lambda values: values / (1 + values),
}


def by_pixel(x: Tensor) -> Tensor:
    """Return [batch, channels, pixels] in float32 or wider, from any number of spatial axes."""
    return (x.flatten(2) if x.ndim > 2 else x[..., None]).to(wide(x.dtype))


def shaped_as(y: Tensor, x: Tensor) -> Tensor:
    """Undo `by_pixel`, for any number of channels."""
    return y.reshape(*y.shape[:2], *x.shape[2:]).to(x.dtype)


def scale_shift(
    x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
) -> Tensor:
    """Return x · scale + shift + residual, `by_pixel`."""
    z = by_pixel(x)
    if scale is not None:
        z = z * scale[:, None]
    if shift is not None:
        z = z + shift[:, None]
    return z if residual is None else z + by_pixel(residual)
