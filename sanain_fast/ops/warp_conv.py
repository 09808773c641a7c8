"""The op `warp_conv`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sanain_fast.ops.registry import Op
from sanain_fast.ops.steerable_conv import OPTIONS
from sanain_fast.ops.steerable_conv import check as check_conv
from sanain_fast.ops.warp_copies import check as check_warp
from sanain_fast.reference import warp_conv as reference


def warp_conv(
    x: Tensor,
    scale: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
    moments: bool,
) -> Tensor:
    """`warp_copies` and then `steerable_conv`, whose arguments these are.

    Returns:
        [copies, batch, output channels, *spatial]. With `moments`, the first axis holds the mean
        and the variance over the copies instead.
    """
    options = (source, target, kernel_size, stride, padding, dilation)
    return _call(x, scale, weight, bias, *options, moments)


def check(x: Tensor, scale: Tensor, *rest: Any) -> None:
    check_conv(x, *rest[:-1])
    check_warp(x, scale)


OP = Op(
    "warp_conv",
    f"Tensor x, Tensor scale, Tensor weight, Tensor? bias, {OPTIONS}, bool moments",
    "Tensor",
    check,
    reference.warp_conv,
    autocast=True,
)
_call = OP.overload
