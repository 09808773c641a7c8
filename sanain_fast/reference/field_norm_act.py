"""Per-field batch norm, then a residual sum, a nonlinearity and symmetric downsampling."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.reference._scale_shift import apply_function
from sanain_fast.reference._tensors import constant, split_axis, wide
from sanain_fast.reference._tracing import is_exporting_onnx
from sanain_fast.reference.steerable_conv import invariant_direction
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.representation import Pointwise, Representation

ACTIVATIONS = ("none", "relu", "elu", "gelu", "silu", "leaky_relu", "sigmoid", "tanh")
POOLS = ("none", "avg", "max")
_POOLS: dict[tuple[str, int], Callable[..., Tensor]] = {
    ("avg", 2): F.avg_pool2d,
    ("avg", 3): F.avg_pool3d,
    ("max", 2): F.max_pool2d,
    ("max", 3): F.max_pool3d,
}


def pool_windows(sizes: Sequence[int]) -> list[int]:
    """Return the window on each axis that, at stride 2, covers it from one edge to the other.

    Mirroring the input then mirrors the output, which keeps quarter turns exact at any size.
    """
    return [1 if size == 1 else 3 if size % 2 else 2 for size in sizes]


def _pooled(x: Tensor, pool: str) -> Tensor:
    sizes = x.shape[2:]
    if not is_exporting_onnx() or all(isinstance(size, int) for size in sizes):
        return _POOLS[pool, x.ndim - 2](x, pool_windows(sizes), 2)
    for axis in range(2, x.ndim):
        x = _pooled_at_any_size(x, axis, pool)
    return x


def _pooled_at_any_size(x: Tensor, axis: int, pool: str) -> Tensor:
    """An ONNX pool has one window, and would be wrong in silence on sides of the other parity."""
    size = x.shape[axis]
    starts = 2 * torch.arange(size // 2 + 1 // size, device=x.device)  # a size of 1 is kept
    odd = torch.zeros_like(starts) + size % 2
    first, second, last = (
        x.index_select(axis, index.clamp_max(size - 1))
        for index in (starts, starts + 1, starts + 1 + odd)
    )
    if pool == "max":
        return first.maximum(second).maximum(last)
    share = odd.to(x.dtype).view(-1, *[1] * (x.ndim - 1 - axis))  # of the third pixel
    return (first + second + share * last) / (2 + share)


def _fourier_matrix(field: Representation, samples: int, which: int) -> Array:
    return field.sampling(samples)[which]


def fourier_matrices(like: Tensor, field: Representation, samples: int) -> tuple[Tensor, Tensor]:
    """Return the maps from a field to its samples and back."""
    to_samples, back = (constant(like, _fourier_matrix, field, samples, i) for i in (0, 1))
    return to_samples, back


def field_norm_act(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    residual: Tensor | None,
    field: Representation,
    normalize: bool,
    eps: float,
    activation: str,
    samples: int,
    pool: str,
) -> tuple[Tensor, Tensor]:
    by_channel = field.pointwise is Pointwise.CHANNELS
    y = split_axis(x.to(wide(x.dtype)).flatten(2), 1, (-1, field.size))  # [batch, field, size, px]
    shifted = invariant_direction(y, field)[:, None]
    statistics = y.new_empty(0)

    if normalize:
        if mean is None or variance is None:
            mean = (y if by_channel else y[:, :, :1]).mean((0, 2, 3))
            variance = (y - mean[:, None, None] * shifted).square().mean((0, 2, 3))
            statistics = torch.stack([mean, variance]).detach()
        else:
            mean, variance = mean.detach().to(y.dtype), variance.detach().to(y.dtype)
        y = (y - mean[:, None, None] * shifted) * torch.rsqrt(variance + eps)[:, None, None]
    if weight is not None:
        y = y * weight[:, None, None]
    if bias is not None:
        y = y + bias[:, None, None] * shifted
    if residual is not None:
        y = y + residual.reshape(y.shape)

    if by_channel or activation == "none":
        y = apply_function(activation, y)
    else:
        to_samples, back = fourier_matrices(y, field, samples)
        y = back @ apply_function(activation, to_samples @ y)

    y = y.reshape(x.shape)
    if pool != "none":
        y = _pooled(y, pool)
    return y.to(x.dtype), statistics
