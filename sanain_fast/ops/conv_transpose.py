"""The private op `_conv_transpose`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sanain_fast._checks import per_axis
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.steerable_conv import (
    OPTIONS,
    SteerableConv,
    check_operands,
    parse_options,
    size_and_shape,
)
from sanain_fast.reference import conv_transpose as reference
from sanain_fast.steerable.basis import Basis


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int | Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
    rings: Sequence[float] = (),
    groups: int = 1,
    output_padding: Sequence[int] = (),
) -> Tensor:
    """Apply the transpose of the `steerable_conv` that leads from `target` to `source`.

    Args:
        weight: [input fields, output fields / groups, basis filters], as for that convolution.
        bias: [output fields].
        output_padding: pixels added at the end of each axis, fewer than the stride.
    """
    size, shape = size_and_shape(kernel_size)
    options = target, source, size, stride, padding, dilation, rings, groups, shape
    return _call(x, weight, bias, *options, output_padding or [0] * len(stride))


@dataclass(frozen=True, eq=False)
class ConvTranspose(Spec):
    """The options, and so `basis`, are those of the convolution."""

    op = "_conv_transpose"
    parameters = (
        f"Tensor x, Tensor weight, Tensor? bias, {OPTIONS}, float[] rings, int groups, "
        "int[] shape, int[] output_padding"
    )
    autocast = True

    weight: Tensor
    bias: Tensor | None
    basis: Basis
    stride: Sequence[int]
    padding: Sequence[int]
    groups: int
    output_padding: Sequence[int]

    @classmethod
    def parse(cls, *args: Any) -> Self:
        x, weight, bias, *options, groups, shape, output_padding = args
        return cls(x, weight, bias, *parse_options(*[*options, shape]), groups, output_padding)

    def flat(self) -> tuple[Any, ...]:
        _, weight, _, *options = self.conv(self.x).flat()
        return self.x, weight, self.bias, *options, self.output_padding

    def conv(self, y: Tensor) -> SteerableConv:
        """Return the convolution's call on a tensor that is shaped like the result."""
        options = self.basis, self.stride, self.padding, self.groups
        return SteerableConv(y, self.weight, None, *options)

    @property
    def output_shape(self) -> tuple[int, ...]:
        geometry = self.stride, self.padding, self.basis.spans, self.output_padding
        axes = zip(self.x.shape[2:], *geometry, strict=True)
        sizes = ((n - 1) * step - 2 * pad + span + more for n, step, pad, span, more in axes)
        return self.x.shape[0], self.weight.shape[1] * self.groups * self.basis.source.size, *sizes

    def check(self) -> None:
        check_operands(self.conv(self.x), self.bias, transposed=True)
        per_axis("output_padding", self.output_padding, self.basis.ndim, 0)
        check_output_padding(self.output_padding, self.stride)
        if any(size < 1 for size in self.output_shape[2:]):
            raise ValueError(
                f"padding {list(self.padding)} leaves no output for x of size "
                f"{list(self.x.shape[2:])}"
            )

    def reference(self) -> Tensor:
        return reference.conv_transpose(**vars(self))


def check_output_padding(output_padding: Sequence[int], stride: Sequence[int]) -> None:
    if any(more >= step for more, step in zip(output_padding, stride, strict=True)):
        raise ValueError(
            f"output_padding must be less than the stride {list(stride)}, "
            f"got {list(output_padding)}"
        )


OP = Op(ConvTranspose)
_call = OP.call
