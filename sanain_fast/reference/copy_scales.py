"""The factors by which SANAIN stretches its copies."""

import torch
import torch.nn.functional as F
from torch import Tensor

SCALINGS = ("uniaxial", "isotropic", "crossed")


def along_axes(log_scale: Tensor, ndim: int, scaling: str) -> Tensor:
    """Spread log σ, [copies, batch], over the axes that each copy stretches."""
    if scaling == "isotropic":
        return log_scale[..., None].expand(-1, -1, ndim)
    if scaling == "uniaxial":
        return F.pad(log_scale[..., None], (ndim - 1, 0))
    turns = torch.eye(ndim, dtype=log_scale.dtype, device=log_scale.device).flip(1)
    return log_scale[..., None] * turns.repeat(log_scale.shape[0] // ndim, 1)[:, None]


def copy_scales(
    x: Tensor, eps: Tensor, raw_theta: Tensor, copies: int, scaling: str, spoils: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return σ, θ, and 1 for each sample that is not spoilt."""
    theta = F.softplus(raw_theta)
    drawn = eps[:, None].expand(-1, copies // eps.shape[0], x.shape[0]).flatten(0, 1)
    scale = along_axes(drawn * theta, x.ndim - 2, scaling).exp()
    if not spoils:
        return scale, theta, eps.new_ones(x.shape[0])
    sound = x.detach().flatten(1).sum(1, dtype=eps.dtype).isfinite()
    return torch.where(sound[:, None], scale, torch.nan), theta, sound.to(eps.dtype)
