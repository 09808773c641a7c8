"""Putting a sample on a canvas of another size without rescaling it."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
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


def trimmed(x: Tensor, most: Sequence[int]) -> Tensor:
    """Cut background from around a standardised sample, until it has at most these sides.

    Only background is cut, so the result may still be larger.
    """
    if all(side <= limit for side, limit in zip(x.shape[1:], most, strict=True)):
        return x
    blur = F.avg_pool2d if x.ndim == 3 else F.avg_pool3d
    strength = blur(F.pad(x, [1] * 2 * len(most)), 3, stride=1).abs().amax(0)  # with less noise
    ink = torch.nonzero(strength >= ink_level(strength.max()))
    firsts, lasts = ink.amin(0).tolist(), ink.amax(0).tolist()
    for axis, (first, last, limit) in enumerate(zip(firsts, lasts, most, strict=True), 1):
        length = min(max(last + 1 - first, limit), x.shape[axis])
        start = (first + last + 1 - length) // 2
        x = x.narrow(axis, min(max(start, 0), x.shape[axis] - length), length)
    return x
