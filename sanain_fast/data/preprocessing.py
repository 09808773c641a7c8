"""From a user's image or volume to a model's input."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from sanain_fast.data import images

MAX_SIDE = {2: 1024, 3: 128}  # of a model's input, by its number of axes
MAX_CHANNELS = 64
FULL_SCALE = {"bool": 1, "uint8": 255, "uint16": 65535}
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preprocessing:
    """Scale values to [0, 1], match the channels, fit within `size` and pad evenly with zeros.

    Attributes:
        channels: how many the model takes.
        size: its input's height and width, after the depth for volumes.
        value_range: the array values that become 0 and 1. Without it, and for image files, the
            type decides: 255 or 65535 is 1, and floats must be in [0, 1] already.
    """

    channels: int
    size: tuple[int, ...]
    value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if len(self.size) not in MAX_SIDE or min(self.shape) < 1:
            raise ValueError(f"an input of shape {list(self.shape)} is no image or volume")
        if max(self.size) > (limit := MAX_SIDE[len(self.size)]):
            raise ValueError(f"--size {max(self.size)} is over the limit of {limit}")
        if self.channels > MAX_CHANNELS:
            raise ValueError(f"{self.channels} channels are over the limit of {MAX_CHANNELS}")

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.size)

    def __call__(self, sample: str | os.PathLike[str] | Image.Image | NDArray[Any]) -> Tensor:
        """Return float32 [channels, *size] for an image file, a Pillow image or an array.

        An array is [*spatial] or [*spatial, channels].
        """
        if isinstance(sample, np.ndarray):
            return self._fit(_unit_values(sample, self.value_range))
        pixels = images.pixels(sample) if isinstance(sample, Image.Image) else images.read(sample)
        try:
            if len(self.size) == 3:
                raise ValueError("this is an image, but the model takes volumes")
            stated = None if pixels.dtype.name in FULL_SCALE else self.value_range
            return self._fit(_unit_values(pixels, stated))
        except ValueError as error:
            raise ValueError(f"{sample}: {error}") from None

    def _fit(self, x: Tensor) -> Tensor:
        axes = len(self.size)
        if x.ndim not in (axes, axes + 1) or x.numel() == 0:
            raise ValueError(
                f"a sample must have {axes} axes, then any channels; got {list(x.shape)}"
            )
        x = x[None] if x.ndim == axes else x.movedim(-1, 0)
        if len(x) == 3 and self.channels == 1:
            x = x[:1] if (x == x[:1]).all() else torch.tensordot(torch.tensor([_LUMA]), x, 1)
        if len(x) != self.channels and (len(x), self.channels) != (1, 3):
            raise ValueError(f"a sample has {len(x)} channels, but the model takes {self.channels}")

        if x.shape[1:] != self.size:
            ratio = min(ours / theirs for ours, theirs in zip(self.size, x.shape[1:], strict=True))
            inner = [max(1, round(side * ratio)) for side in x.shape[1:]]
            mode = "bilinear" if axes == 2 else "area" if ratio < 1 else "trilinear"
            x = F.interpolate(x[None], inner, mode=mode, antialias=axes == 2)[0]
            gaps = [ours - side for ours, side in zip(self.size, inner, strict=True)]
            x = F.pad(x, [pad for gap in gaps[::-1] for pad in (gap // 2, math.ceil(gap / 2))])
        return x.expand(self.shape).contiguous()


def _unit_values(array: NDArray[Any], value_range: tuple[float, float] | None) -> Tensor:
    values = array.astype(np.float32, order="C")
    low, high = value_range or (0, FULL_SCALE.get(array.dtype.name, 1))
    if array.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("a sample holds NaN or infinite values")
    untyped = value_range is None and array.dtype.name not in FULL_SCALE
    if untyped and not 0 <= values.min() <= values.max() <= 1:
        raise ValueError(
            f"{array.dtype.name} values from {values.min():g} to {values.max():g} have no known "
            "scale; save them as 8-bit or 16-bit unsigned integers, or as floats in [0, 1]"
        )
    return torch.from_numpy(values).sub_(low).div_(high - low)


def scaled(size: tuple[int, ...], longest: int | None, default_limit: int) -> tuple[int, ...]:
    """Return `size` with its longest side made `longest`, or else at most `default_limit`."""
    ratio = (longest or min(max(size), default_limit)) / max(size)
    return tuple(max(1, round(side * ratio)) for side in size)
