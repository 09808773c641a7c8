"""out(u) = Σ w(q)·in(q) / Σ w(q), over the input's pixels q around the place p = A·u + t.

The weight is w(q) = Π tent(S⁻¹·(q - p)), a product over the axes. S holds the filter's widths. It
is the identity for linear interpolation, and `filter_widths` gives it for antialiasing. Both sums
go on beyond the input's edges, where the padding lies.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.reference._tensors import is_plain, wide
from sanain_fast.reference._tracing import is_tracing, untraced

PADDINGS = ("zeros", "border", "reflect")
FARTHEST = 2**22  # places further from the input's first pixel are moved in to here
_MOST_SHRINKING = 4  # for which the filter widens, beyond what the two sizes call for


def longest_reach(x: Tensor, size: Sequence[int] | None) -> int:
    """Return how many pixels the filter may reach along an axis, which bounds an op's work."""
    with untraced():
        given, wanted = max(x.shape[2:]), int(max(size or x.shape[2:]))
    return max(_MOST_SHRINKING, -(-_MOST_SHRINKING * given // wanted))


def filter_widths(matrices: Tensor, reach: int) -> Tensor:
    """Return S, which is the identity plus an excess along each of the output's steps.

    A step of c input pixels has an excess of 0 up to c = 1, and c - 1 from c = 2. A cubic joins
    the two, so that the slope never jumps. S is symmetric, and turns with the input.
    """
    steps = matrices[..., :-1]
    length = steps.square().sum(-2, keepdim=True).clamp_min(1).sqrt()
    over = length - 1
    ramp = over.clamp_max(1)
    scaled = steps * (over * ramp * (2 - ramp) / length.square())
    excess = (scaled[..., None, :] * steps[..., None, :, :]).sum(-1)  # a product could use TF32
    extent = excess.abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    identity = torch.eye(steps.shape[-1], dtype=steps.dtype, device=steps.device)
    return identity + excess / (extent / (reach - 1)).clamp_min(1)


def _inverse(widths: Tensor, ndim: int) -> list[list[Tensor]]:
    """By cofactors, since torch's own inverse waits for the GPU and does not export."""
    s = [row.unbind(-1) for row in widths[..., None, None, :, :].unbind(-2)]
    if ndim == 2:
        adjugate = [[s[1][1], -s[0][1]], [-s[1][0], s[0][0]]]
    else:
        others = (1, 2), (2, 0), (0, 1)
        adjugate = [[s[a][c] * s[b][d] - s[a][d] * s[b][c] for a, b in others] for c, d in others]
    determinant = sum(s[0][k] * adjugate[k][0] for k in range(ndim))
    return [[entry / determinant for entry in row] for row in adjugate]


def _lattice(lines: Sequence[Tensor]) -> list[Tensor]:
    """Return each axis's coordinate of every point of a grid, in the order of its pixels."""
    return [grid.reshape(-1) for grid in torch.meshgrid(*lines, indexing="ij")]


def _fraction(place: Tensor, whole: Tensor) -> Tensor:
    """Just below 0, the difference could round to 1, and then both taps would lose their slopes."""
    fraction = place - whole
    return torch.where(fraction < 1, fraction, fraction - torch.finfo(place.dtype).eps / 2)


def _tent(z: Tensor) -> Tensor:
    """At a kink, the slope is the one that the place meets as it grows. NaN shows."""
    return torch.where((z <= -1) | (z > 1), 0, torch.where(z > 0, 1 - z, 1 + z))


def _padded(index: Tensor, size: int, padding: str) -> Tensor:
    """Return where to read an index. The zeros are one more pixel at the end of each axis."""
    if padding == "reflect":
        index = index.remainder(2 * size)
        return torch.where(index < size, index, 2 * size - 1 - index)
    if padding == "border":
        return torch.where(index < size, index.clamp_min(0), size - 1)
    return torch.where((index >= 0) & (index < size), index, size)


def _window(widths: Tensor | None, reach: int) -> int:
    """Return how far to look. Where the widths can be read at no cost, no further than needed."""
    if widths is None:
        return 1
    traced = is_tracing() or torch.compiler.is_compiling() or not is_plain(widths)
    if traced or not widths.is_cpu or not widths.numel():
        return reach
    return min(reach, int(widths.detach().abs().sum(-1).nan_to_num(1).max().ceil()))


def resample(
    x: Tensor,
    matrices: Tensor,
    widths: Tensor | None,
    size: Sequence[int],
    reach: int,
    padding: str,
) -> Tensor:
    """Apply the formula. On the way, tensors are [copies, batch, output pixels, taps]."""
    ndim, window = x.ndim - 2, _window(widths, reach)
    like = {"dtype": matrices.dtype, "device": x.device}
    pixels = _lattice([torch.arange(n, **like) - (n - 1) / 2 for n in size])  # type: ignore[call-overload]
    taps = _lattice([torch.arange(1 - window, window + 1, device=x.device)] * ndim)
    offsets, index = [], taps[0].new_zeros(())
    for axis, row in enumerate(matrices.unbind(2)):
        *steps, shift = row[..., None].unbind(2)
        side = x.shape[2 + axis]
        place = sum((a * u for a, u in zip(steps, pixels, strict=True)), shift + (side - 1) / 2)
        place = place.clamp(-FARTHEST, FARTHEST)[..., None]
        whole = place.detach().floor()
        offsets.append(taps[axis] - _fraction(place, whole))
        first = torch.where(whole.isnan(), 0, whole).long()
        index = index * (side + 1) + _padded(first + taps[axis], side, padding)
    if widths is not None:
        rows = _inverse(widths, ndim)
        offsets = [
            sum((w * d for w, d in zip(row[1:], offsets[1:], strict=True)), row[0] * offsets[0])
            for row in rows
        ]
    weights = _tent(offsets[0])
    for offset in offsets[1:]:
        weights = weights * _tent(offset)
    if widths is not None:
        weights = weights / weights.sum(3, keepdim=True)

    copies, (batch, channels) = matrices.shape[0], x.shape[:2]
    values = F.pad(x.to(matrices.dtype), (0, 1) * ndim).flatten(2).expand(copies, -1, -1, -1)
    read = values.gather(3, index.flatten(2)[:, :, None].expand(-1, batch, channels, -1))
    read = read.reshape(copies, batch, channels, *weights.shape[2:])
    result = (read * weights[:, :, None]).sum(4)
    return result.reshape(copies * batch, channels, *size).to(x.dtype)


def affine_warp(
    x: Tensor, matrices: Tensor, size: Sequence[int] | None, antialias: bool, padding: str
) -> Tensor:
    matrices, reach = matrices.to(wide(x.dtype)), longest_reach(x, size)
    widths = filter_widths(matrices, reach) if antialias else None
    return resample(x, matrices, widths, size or x.shape[2:], reach, padding)
