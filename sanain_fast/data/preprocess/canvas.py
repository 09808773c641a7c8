"""Putting a sample on a canvas of another size without rescaling it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

_SHARE, _SPREADS = 0.1, 0.2


def ink_level(largest: Tensor) -> Tensor:
    """Return the magnitude below which a standardised sample shows only its background.

    It has a ceiling, so that one bright spot does not make the rest of the sample count as empty.
    """
    return (_SHARE * largest).clamp_max(_SPREADS)


def centred(x: Tensor, size: Sequence[int]) -> Tensor:
    """Pad [channels, *spatial] evenly with zeros."""
    gaps = [ours - side for ours, side in zip(size, x.shape[1:], strict=True)]
    pads = [pad for gap in gaps[::-1] for pad in (gap // 2, math.ceil(gap / 2))]
    return F.pad(x, pads) if any(gaps) else x


def mirrored(x: Tensor, size: Sequence[int]) -> Tensor:
    """As `centred`, but with mirror images of x in place of the zeros."""
    gaps = [ours - side for ours, side in zip(size, x.shape[1:], strict=True)]
    pads = [(0, 0), *((gap // 2, math.ceil(gap / 2)) for gap in gaps)]
    return torch.from_numpy(np.pad(x.numpy(), pads, "symmetric"))


def kept_part(x: Tensor, most: Sequence[int]) -> list[slice]:
    """Return what is left of each axis of a standardised sample, once its background is cut down
    to at most these sides. Only background is cut, so the part may still be larger.
    """
    if all(side <= limit for side, limit in zip(x.shape[1:], most, strict=True)):
        return [slice(0, side) for side in x.shape[1:]]
    blur = F.avg_pool2d if x.ndim == 3 else F.avg_pool3d
    strength = blur(F.pad(x, [1] * 2 * len(most)), 3, stride=1).abs().amax(0)  # with less noise
    ink = torch.nonzero(strength >= ink_level(strength.max()))
    firsts, lasts, parts = ink.amin(0).tolist(), ink.amax(0).tolist(), []
    for first, last, limit, side in zip(firsts, lasts, most, x.shape[1:], strict=True):
        length = min(max(last + 1 - first, limit), side)
        start = min(max((first + last + 1 - length) // 2, 0), side - length)
        parts.append(slice(start, start + length))
    return parts


class Placement(NamedTuple):
    """An offset from an input's centre shows the sample at `centre` + `steps` · offset."""

    centre: NDArray[np.float64]
    steps: NDArray[np.float64]


def placement(part: Sequence[slice], resized: Sequence[int], size: Sequence[int]) -> Placement:
    """Describe an input for which a sample's `part` was `resized`, and then `centred` in `size`."""
    starts, stops = np.array([(each.start, each.stop) for each in part]).T
    steps = (stops - starts) / resized
    odd_gaps = np.subtract(size, resized) % 2
    return Placement((starts + stops - 1) / 2 + steps * odd_gaps / 2, steps)
