"""out(p) = in(c + (p - c)/σ) along each axis, by linear interpolation with zeros outside."""

import torch
from torch import Tensor

from sanain_fast.reference._tensors import wide


def _stretch_matrix(scale: Tensor, size: int) -> Tensor:
    """Return [*scale.shape, output position, input position]."""
    position = torch.arange(size, dtype=scale.dtype, device=scale.device)
    # Working with the displacement keeps the fraction precise, and exactly 0 at σ = 1.
    shift = (position - (size - 1) / 2) * ((1 - scale) / scale)[..., None]
    whole = shift.detach().floor()
    fraction = (shift - whole)[..., None]
    tap = position - (position + whole)[..., None]
    return torch.where(tap == 0, 1 - fraction, torch.where(tap == 1, fraction, 0))


def warp_copies(x: Tensor, scale: Tensor) -> Tensor:
    dtype = wide(x.dtype)
    copies = x.to(dtype).expand(scale.shape[0], *x.shape)
    for axis, size in enumerate(x.shape[2:]):
        matrix = _stretch_matrix(scale[..., axis].to(dtype), size)
        lines = copies.movedim(3 + axis, -1)
        copies = (lines.flatten(2, -2) @ matrix.mT).view(lines.shape).movedim(-1, 3 + axis)
    return copies.to(x.dtype).contiguous()
