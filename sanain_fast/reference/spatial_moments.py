"""The sums of w, w·u and w·u·uᵀ, where u is a pixel's offset from the grid's centre."""

import torch
from torch import Tensor

from sanain_fast.reference._tensors import wide


def spatial_moments(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """It sums one axis at a time, so that no sum is long, and multiplies no matrices in TF32."""
    ndim, sums = weights.ndim - 1, {"": weights.to(wide(weights.dtype))}
    for axis in reversed(range(ndim)):  # a key names the axes whose offsets are in the product
        side = weights.shape[1 + axis]
        u = torch.arange(side, dtype=sums[""].dtype, device=weights.device) - (side - 1) / 2
        sums = {
            str(axis) * power + key: (values * u**power if power else values).sum(1 + axis)
            for key, values in sums.items()
            for power in range(3 - len(key))
        }
    first = [sums[str(i)] for i in range(ndim)]
    second = [[sums[f"{min(i, j)}{max(i, j)}"] for j in range(ndim)] for i in range(ndim)]
    return sums[""], torch.stack(first, 1), torch.stack([torch.stack(row, 1) for row in second], 1)
