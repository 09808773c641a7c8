"""The op `warp_conv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.steerable_conv import OPTIONS, SteerableConv, flat_options, parse_options
from sanain_fast.ops.warp_copies import WarpCopies
from sanain_fast.reference import warp_conv as reference
from sanain_fast.steerable.basis import Basis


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
    fill: str = "zeros",
) -> Tensor:
    """`warp_copies` and then `steerable_conv`, whose arguments these are.

    The convolution's own padding is zeros, whatever the `fill`.

    Returns:
        [copies, batch, output channels, *spatial]. With `moments`, the first axis holds the mean
        and the variance over the copies instead. Those are taken pixel by pixel in the stretched
        frames, which agree only at the centre. For each place of the input, leave `moments` off
        and give the result to `unwarp_moments`.
    """
    options = (source, target, kernel_size, stride, padding, dilation)
    return _call(x, scale, weight, bias, *options, moments, fill)


@dataclass(frozen=True, eq=False)
class WarpConv(Spec):
    op = "warp_conv"
    parameters = (
        f"Tensor x, Tensor scale, Tensor weight, Tensor? bias, {OPTIONS}, bool moments, "
        'str fill="zeros"'
    )
    autocast = True
    batch_axes = WarpCopies.batch_axes
    positive = WarpCopies.positive

    scale: Tensor
    weight: Tensor
    bias: Tensor | None
    basis: Basis
    stride: Sequence[int]
    padding: Sequence[int]
    moments: bool
    fill: str = "zeros"

    @classmethod
    def parse(cls, *args: Any) -> Self:
        x, scale, weight, bias, source, target, size, stride, padding, dilation, *rest = args
        options = parse_options(source, target, size, stride, padding, dilation)
        return cls(x, scale, weight, bias, *options, *rest)

    def flat(self) -> tuple[Any, ...]:
        options = flat_options(self.basis, self.stride, self.padding)
        return self.x, self.scale, self.weight, self.bias, *options, self.moments, self.fill

    def conv(self, x: Tensor) -> SteerableConv:
        return SteerableConv(x, self.weight, self.bias, self.basis, self.stride, self.padding)

    def check(self) -> None:
        self.conv(self.x).check()
        WarpCopies(self.x, self.scale, self.fill).check()

    def reference(self) -> Tensor:
        return reference.warp_conv(**vars(self))


OP = Op(WarpConv)
_call = OP.call
