"""Images of an input's Fourier magnitude, which a shift leaves alone."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.ops.core import checks
from sanain_fast.reference._tracing import is_exporting_onnx

_TINY = 1e-20  # under a square root, it keeps the gradient finite at 0


def _magnitude(x: Tensor) -> Tensor:
    """Return |DFT| over the spatial axes, in float32 or wider: half types overflow."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if x.numel() == 0:  # which MKL refuses
        return x
    spectrum = torch.view_as_real(torch.fft.fftn(x, dim=tuple(range(2, x.ndim))))
    return (spectrum[..., 0].square() + spectrum[..., 1].square() + _TINY).sqrt()


def _about_zero(spectrum: Tensor, axis: int, highest: int) -> Tensor:
    """Return the frequencies from -highest to highest along an axis."""
    size = spectrum.shape[axis]
    return torch.cat(
        [spectrum.narrow(axis, size - highest, highest), spectrum.narrow(axis, 0, highest + 1)],
        axis,
    )


def _centred(spectrum: Tensor, sizes: torch.Size, symmetric: bool) -> Tensor:
    for axis, size in enumerate(sizes, 2):
        spectrum = _about_zero(spectrum, axis, size // 2)
        spare = 1 - size % 2  # an even size has one frequency too many
        if is_exporting_onnx() or spare:  # an ONNX file may meet sizes of either parity
            lower, upper = spectrum.narrow(axis, 0, size), spectrum.narrow(axis, spare, size)
            spectrum = (lower + upper) / 2 if symmetric else lower
    return spectrum


class LogSpectrum(nn.Module):
    """log(1 + |DFT|) of each channel of images or volumes, with frequency 0 in the centre.

    The result has the input's shape, and no circular shift of the input changes it.

    Args:
        symmetric: on an axis of even size, average neighbouring frequencies. Frequency 0 then lies
            between the two middle pixels, and the spectrum turns and flips with the input.
            Otherwise it is on the later of them, as after `torch.fft.fftshift`.
    """

    def __init__(self, symmetric: bool = True) -> None:
        super().__init__()
        self.symmetric = symmetric

    def forward(self, x: Tensor) -> Tensor:
        checks.feature_map("x", x, 2, 3)
        return _centred(_magnitude(x).log1p(), x.shape[2:], self.symmetric).to(x.dtype)

    def extra_repr(self) -> str:
        return f"symmetric={self.symmetric}"


class FourierMellin(nn.Module):
    """The log-magnitude of each channel's Fourier-Mellin transform, for images.

    On log-polar axes, a rotation or scaling of the image only shifts its Fourier magnitude, and a
    second transform's magnitude removes that shift. The result has the input's shape. Circular
    shifts, quarter turns of a square and contrast do not change it. Other rotations and scalings
    change it little, as long as the object stays in the frame.
    """

    def forward(self, x: Tensor) -> Tensor:
        checks.feature_map("x", x, 2)
        height, width = x.shape[2:]
        if min(height, width) < 4:
            raise ValueError(f"x must be at least 4×4 pixels, got shape {list(x.shape)}")
        spectrum = _about_zero(_about_zero(_magnitude(x), 2, height // 2), 3, width // 2)

        # The magnitude of a real image repeats after half a turn. Radii are in cycles a pixel.
        options: dict[str, Any] = {"dtype": spectrum.dtype, "device": x.device}
        angles = torch.arange(2 * width, **options) * (math.pi / (2 * width))
        lowest = math.log(0.25 / max(height, width))
        radii = torch.linspace(lowest, math.log(0.5), 2 * height, **options).exp()[:, None]
        across, down = width / (width // 2) * angles.cos(), height / (height // 2) * angles.sin()
        grid = torch.stack([radii * across, radii * down], -1).expand(x.shape[0], -1, -1, -1)
        polar = F.grid_sample(spectrum, grid, "bicubic", "border", align_corners=True)

        # Weighted by the radius it fades at both ends, so little crosses them under scaling.
        polar = polar * radii
        polar = polar / (polar.square().sum((2, 3), keepdim=True) + 1e-8).sqrt()
        return _centred(_magnitude(polar).log1p(), x.shape[2:], False).to(x.dtype)
