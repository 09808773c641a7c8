"""Normalisation of each pixel over its channels, with the mean taken along one direction."""

import torch
from torch import Tensor

from sanain_fast.reference._scale_shift import by_pixel, scale_shift, shaped_as


def layer_norm(
    x: Tensor, direction: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    values = by_pixel(x)
    along = direction.detach().to(values.dtype)[:, None]
    mean = (values * along).sum(1, keepdim=True) / along.square().sum().clamp_min(1e-30)
    centred = values - mean * along
    normalised = centred * torch.rsqrt(centred.square().mean(1, keepdim=True) + eps)
    return shaped_as(scale_shift(normalised, weight, bias, None), x)
