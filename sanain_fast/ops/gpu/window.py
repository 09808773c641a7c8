"""A convolution and its transpose as the same thing: a filter that slides over a padded input."""

from collections.abc import Sequence
from typing import NamedTuple

from sanain_fast.ops.steerable_conv import SteerableConv


class Window(NamedTuple):
    """Where the filter goes. Input pixel i lies at shift + spread·i, with zeros all around."""

    output: Sequence[int]
    shift: Sequence[int]
    spread: Sequence[int]
    stride: Sequence[int]

    def padded(self, span: int) -> list[int]:
        return [(n - 1) * step + span for n, step in zip(self.output, self.stride, strict=True)]


def windows(spec: SteerableConv) -> tuple[Window, Window]:
    """Return the window of the convolution, and that of its transpose."""
    ones, back = [1] * spec.basis.ndim, [spec.basis.span - 1 - pad for pad in spec.padding]
    return (
        Window(spec.output_shape[2:], spec.padding, ones, spec.stride),
        Window(spec.x.shape[2:], back, spec.stride, ones),
    )
