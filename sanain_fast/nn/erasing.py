"""Blanking a random box of each training sample."""

import torch
from torch import Tensor


def erased(x: Tensor, share: float) -> Tensor:
    """Set a box with this share of each side to 0. Its centre lies anywhere in the sample."""
    inside = torch.ones_like(x[:, :1], dtype=torch.bool)
    for axis, side in enumerate(x.shape[2:], 2):
        places = (torch.arange(side, device=x.device) + 0.5) * (2 / side) - 1
        along = places.view(-1, *[1] * (x.ndim - 1 - axis))
        centres = x.new_empty(len(x), *[1] * (x.ndim - 1)).uniform_(-1, 1)
        inside &= (along - centres).abs() < share
    return x.masked_fill(inside, 0)
