"""The mean and variance of each channel over the batch and the pixels."""

import torch
from torch import Tensor

from sanain_fast.reference._scale_shift import by_pixel


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return them as [2, channels], and once more without a gradient."""
    values = by_pixel(x)
    mean = values.mean((0, 2))
    moments = torch.stack([mean, (values - mean[:, None]).square().mean((0, 2))])
    return moments, moments.detach().clone()
