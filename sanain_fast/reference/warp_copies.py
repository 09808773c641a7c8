"""out(p) = in(c + (p - c)/σ) along each axis, by linear interpolation.

Around the input lie zeros or, with the fill "reflect", its mirror images about its outer edges.
"""

import torch
from torch import Tensor

from sanain_fast.reference._tensors import wide

FILLS = ("zeros", "reflect")


def _mirrored(index: Tensor, size: int) -> Tensor:
    index = index.remainder(2 * size)
    return torch.minimum(index, 2 * size - 1 - index)


def _stretch_matrix(scale: Tensor, size: int, fill: str) -> Tensor:
    """Return [*scale.shape, output position, input position]."""
    position = torch.arange(size, dtype=scale.dtype, device=scale.device)
    # Working with the displacement keeps the fraction precise, and exactly 0 at σ = 1.
    shift = (position - (size - 1) / 2) * ((1 - scale) / scale)[..., None]
    whole = shift.detach().floor()
    fraction, left = (shift - whole)[..., None], (position + whole)[..., None]
    right = left + 1
    if fill == "reflect":
        left, right = _mirrored(left, size), _mirrored(right, size)
    nothing = torch.where(scale.isnan(), scale.detach(), 0)[..., None, None]  # NaN must show
    from_left = torch.where(position == left, 1 - fraction, nothing)
    return from_left + torch.where(position == right, fraction, 0)


def warp_copies(x: Tensor, scale: Tensor, fill: str) -> Tensor:
    dtype = wide(x.dtype)
    copies = x.to(dtype).expand(scale.shape[0], *x.shape)
    last = copies.ndim - 1  # the older ONNX exporter cannot move an axis to -1
    for axis, size in enumerate(x.shape[2:]):
        matrix = _stretch_matrix(scale[..., axis].to(dtype), size, fill)
        lines = copies.movedim(3 + axis, last)
        stretched = lines.flatten(2, last - 1) @ matrix.transpose(2, 3)
        copies = stretched.view(lines.shape).movedim(last, 3 + axis)
    return copies.to(x.dtype).contiguous()
