"""Any network, averaged over copies of its input at several scales."""

import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.reference._tensors import wide

_SMALLEST_SIDE = 16  # a backbone halves its input three times or more


def zoom_factors(zoom: float) -> list[float]:
    """Return 1, and then four factors that step evenly from it to 1 / `zoom` and `zoom`."""
    return [zoom**power for power in (0, -1, -0.5, 0.5, 1)]


def zoomed(x: Tensor, factor: float, fill: str) -> Tensor:
    """Scale a batch about its middle. Shrinking gives a smaller one, and enlarging cuts it off."""
    if factor == 1:
        return x
    ndim = x.ndim - 2
    sides = map(int, x.shape[2:])  # a tracer gives tensors
    size = [min(max(round(side * factor), _SMALLEST_SIDE), side) for side in sides]
    matrix = torch.eye(ndim, ndim + 1, dtype=wide(x.dtype), device=x.device) / factor
    return ops.affine_warp(x, matrix[None, None], size, antialias=factor < 1, padding=fill)


def zoomed_at_random(x: Tensor, zoom: float, fill: str) -> Tensor:
    """Scale each sample about its middle by a factor from 1 / `zoom` to `zoom`. The size stays."""
    if zoom == 1:
        return x
    ndim = x.ndim - 2
    factors = zoom ** torch.empty(1, len(x), 1, 1, device=x.device).uniform_(-1, 1)
    matrices = torch.eye(ndim, ndim + 1, device=x.device) / factors
    return ops.affine_warp(x, matrices.to(wide(x.dtype)), antialias=True, padding=fill)


class ZoomAverage(nn.Module):
    """In `eval()`, the mean of a network's outputs over five scales, from 1 / `zoom` to `zoom`.

    In `train()` it is the network alone, so give it inputs that are zoomed at random in that range.
    The network must take inputs of any size.
    """

    def __init__(self, network: nn.Module, zoom: float, fill: str) -> None:
        super().__init__()
        self.unzoomed, self.zoom, self.fill = network, zoom, fill

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.unzoomed(x)
        copies = (zoomed(x, factor, self.fill) for factor in zoom_factors(self.zoom))
        return torch.stack([self.unzoomed(copy) for copy in copies]).mean(0)

    def extra_repr(self) -> str:
        return f"zoom={self.zoom:g}"
