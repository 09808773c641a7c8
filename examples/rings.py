"""The examples' toy data: one ring (class 0) or two (class 1), stretched and turned at random."""

import torch
from torch import Tensor


def rings(count: int, size: int = 16) -> tuple[Tensor, Tensor]:
    """Return images as [count, 1, size, size], and their labels."""
    labels = torch.randint(2, (count,))
    pixels = torch.cartesian_prod(*[torch.linspace(-1, 1, size)] * 2)
    maps = torch.linalg.matrix_exp(0.2 * torch.randn(count, 2, 2))
    radius = (pixels @ maps).norm(dim=2).view(count, 1, size, size)
    outer, inner = (torch.exp(-50 * (radius - middle) ** 2) for middle in (0.7, 0.25))
    return outer + inner * labels.view(-1, 1, 1, 1), labels
