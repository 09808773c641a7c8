"""A norm as one scale and one shift a channel, for a convolution to apply as it reads.

The norm's parameters and statistics are [fields], and every channel of a field is treated alike.
A program takes LANES channels.
"""

import triton.language as tl
from torch import Tensor

from ._common import ceil_div, empty_wide, kernel, launch
from ._fields import coefficients

_LANES = 128


# fmt: off
@kernel("weight", "bias", "mean", "variance")
def norm_conv_coefficients(
    scale: tl.tensor, shift: tl.tensor,
    weight: tl.tensor, bias: tl.tensor, mean: tl.tensor, variance: tl.tensor, eps: tl.float64,
    channels: tl.int32, size: tl.int32, LANES: tl.constexpr,
) -> None:
    channel = tl.program_id(0) * LANES + tl.arange(0, LANES)
    columns = (channel, channel < channels, channels)
    centre, _, gain, offset = coefficients(
        (weight, bias, mean, variance, eps), columns, size, 1, tl.float32
    )
    tl.store(scale + channel[None, :], gain, columns[1][None, :])
    tl.store(shift + channel[None, :], offset - centre * gain, columns[1][None, :])
# fmt: on


def scale_and_shift(
    x: Tensor, vectors: list[Tensor | None], eps: float, size: int
) -> tuple[Tensor, Tensor]:
    """`vectors` are the weight, bias, mean and variance of fields of `size` channels."""
    channels = x.shape[1]
    scale, shift = empty_wide(x, channels), empty_wide(x, channels)
    args = scale, shift, *vectors, eps, channels, size, _LANES
    launch(norm_conv_coefficients, ceil_div(channels, _LANES), *args)
    return scale, shift
