"""A batch norm and an activation, then a steerable convolution."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from sanain_fast.reference.field_norm_act import field_norm_act
from sanain_fast.reference.steerable_conv import steerable_conv


def split(args: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the arguments of `field_norm_act`, and those after x of `steerable_conv`."""
    x, gain, shift, mean, variance, weight, bias, eps, activation, source, *options = args
    norm = x, gain, shift, mean, variance, None, source, True, eps, activation, 0, "none"
    return norm, (weight, bias, source, *options)


def norm_conv(
    *args: Any,
    norm: Callable[..., tuple[Tensor, Tensor]] = field_norm_act,
    conv: Callable[..., Tensor] = steerable_conv,
) -> tuple[Tensor, Tensor]:
    norm_args, conv_args = split(args)
    activated, statistics = norm(*norm_args)
    return conv(activated, *conv_args), statistics
