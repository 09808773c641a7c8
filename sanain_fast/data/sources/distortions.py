"""Random affine distortions of batches of images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def matrices(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """Return [[a, b], [c, d]] as [batch, 2, 2], to act on (x, y)."""
    return torch.stack([a, b, c, d], -1).unflatten(-1, (2, 2))


def rotations(angle: Tensor) -> Tensor:
    return matrices(angle.cos(), -angle.sin(), angle.sin(), angle.cos())


def place(x: Tensor, linear: Tensor, position: Tensor, side: int) -> Tensor:
    """Map each image by its `linear`, [batch, 2, 2], into a square frame of `side` pixels.

    `position`, [batch, 2] in [0, 1], spans the translations that keep all ink within the frame.
    """
    height, width = x.shape[2:]
    points = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    moved = (points - torch.tensor([width - 1, height - 1]) / 2) @ linear.mT
    blank = (x.amax(1) == 0).flatten(1)[..., None]
    reach = (side - 1) / 2
    least = -reach - moved.masked_fill(blank, side).amin(1)
    most = reach - moved.masked_fill(blank, -side).amax(1)
    shift = torch.lerp(least, most, position)

    inverse = torch.linalg.inv(linear)
    theta = torch.cat([inverse * side / 2, -inverse @ shift[..., None]], 2)
    theta = theta * 2 / torch.tensor([[width], [height]])
    grid = F.affine_grid(theta, [len(x), x.shape[1], side, side], align_corners=False)
    return F.grid_sample(x, grid, align_corners=False)


def shifted(x: Tensor, offsets: Tensor) -> Tensor:
    """Move each image or volume by whole pixels, `offsets` being [batch, axes]. Zeros come in."""
    for axis, offset in enumerate(offsets.unbind(1), 2):
        size = x.shape[axis]
        source = torch.arange(size, device=x.device) - offset[:, None]
        source = source.view(len(x), *(size if each == axis else 1 for each in range(1, x.ndim)))
        inside = source.clamp(0, size - 1)
        x = x.gather(axis, inside.expand_as(x)) * (inside == source)
    return x


def affnist_style(x: Tensor, draws: Tensor) -> Tensor:
    """Rotate within ±20°, shear within ±0.2, expand each axis by 0.8 to 1.2, and place in 40×40."""
    angle, shear, wide, tall = (2 * draws[:, :4] - 1).unbind(1)
    wide, tall = 1 + 0.2 * wide, 1 + 0.2 * tall
    linear = matrices(wide, wide * 0.2 * shear, torch.zeros_like(wide), tall)
    return place(x, linear @ rotations(angle * math.radians(20)), draws[:, 4:6], 40)
