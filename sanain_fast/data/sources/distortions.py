"""Random affine distortions of batches of images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sanain_fast.ops.affine_warp import affine_warp, from_xyz
from sanain_fast.ops.core.backends import use_backend


def matrices(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """Return [[a, b], [c, d]] as [batch, 2, 2], to act on (x, y)."""
    return torch.stack([a, b, c, d], -1).unflatten(-1, (2, 2))


def rotations(angle: Tensor) -> Tensor:
    return matrices(angle.cos(), -angle.sin(), angle.sin(), angle.cos())


def resampled(
    x: Tensor, linear: Tensor, shift: Tensor, size: Sequence[int], padding: str = "zeros"
) -> Tensor:
    """Show x(linear · p + shift), where p is (x, y) in pixels from the centre."""
    with use_backend("auto"):  # one that is forced for the model may not run on a CPU
        return affine_warp(x, from_xyz(linear, shift)[None], size, padding=padding)


def _outline(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's first and last ink as (x, y) from the centre, and where there is none."""
    height, width = x.shape[2:]
    ink, columns = (x.amax(1) != 0).to(x.dtype), torch.arange(1.0, width + 1)
    last, first = ((ink * order).amax(2) for order in (columns, columns.flip(0)))
    across = torch.cat([last - 1, width - first], 1) - (width - 1) / 2
    down = (torch.arange(height) - (height - 1) / 2).repeat(len(x), 2)
    return torch.stack([across, down], 1), (last == 0).repeat(1, 2)[:, None]


def place(x: Tensor, linear: Tensor, position: Tensor, side: int) -> Tensor:
    """Map each image by its `linear`, [batch, 2, 2], into a square frame of `side` pixels.

    `position`, [batch, 2] in [0, 1], spans the translations that keep all ink within the frame.
    """
    points, blank = _outline(x)
    moved, reach = linear @ points, (side - 1) / 2
    least = -reach - moved.masked_fill(blank, side).amin(2)
    most = reach - moved.masked_fill(blank, -side).amax(2)
    shift = torch.lerp(least, most, position)
    inverse = torch.linalg.inv(linear)
    return resampled(x, inverse, -(inverse @ shift[..., None])[..., 0], (side, side))


def shifted(x: Tensor, offsets: Tensor) -> Tensor:
    """Move each image or volume by whole pixels, `offsets` being [batch, axes]. Zeros come in."""
    ndim = x.ndim - 2
    identity = torch.eye(ndim, dtype=x.dtype, device=x.device).expand(len(x), -1, -1)
    return affine_warp(x, torch.cat([identity, -offsets[..., None].to(x)], 2)[None])


def affnist_style(x: Tensor, draws: Tensor) -> Tensor:
    """Rotate within ±20°, shear within ±0.2, expand each axis by 0.8 to 1.2, and place in 40×40."""
    angle, shear, wide, tall = (2 * draws[:, :4] - 1).unbind(1)
    wide, tall = 1 + 0.2 * wide, 1 + 0.2 * tall
    linear = matrices(wide, wide * 0.2 * shear, torch.zeros_like(wide), tall)
    return place(x, linear @ rotations(angle * math.radians(20)), draws[:, 4:6], 40)
