"""Max pooling over any window."""

import math
from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from sanain_fast import ops
from sanain_fast._checks import number, per_axis
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import Indices, summands
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.ops.pool import check_padding
from sanain_fast.steerable.fields import FieldType

_MAX_SIGMA = 32


def gaussian(sigma: float, reach: int = 3) -> tuple[float, ...]:
    """Return the taps within `reach` times sigma of the centre."""
    if not 0 < number("sigma", sigma, 0) <= _MAX_SIGMA:
        raise ValueError(f"sigma must be above 0 and at most {_MAX_SIGMA}, got {sigma}")
    radius = round(reach * sigma)
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    return tuple(tap / sum(taps) for tap in taps)


class FieldMaxPool(SteerableLayer):
    """Max pooling as in torch, perhaps antialiased.

    A term whose channels the group mixes, such as a vector, is taken whole from the pixel where it
    is longest. Quarter turns stay exact where the last window ends on the padded edge.

    Args:
        in_type: the fields.
        kernel_size: the window. This and the next two may differ by axis.
        stride: the window's size by default.
        padding: ignored pixels on both sides, at most half a window.
        sigma: antialiases the result, which keeps its size. The maximum is then taken at every
            pixel, and blurred by a Gaussian of this width before the stride. 0.6 is usual.
    """

    def __init__(
        self,
        in_type: FieldType,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        sigma: float | None = None,
    ) -> None:
        super().__init__(in_type, in_type)
        self.kernel_size = per_axis("kernel_size", kernel_size, self._ndim, 1)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, self._ndim, 1)
        self.padding = per_axis("padding", padding, self._ndim, 0)
        self.sigma = sigma
        check_padding(self.kernel_size, self.padding)
        self._taps = () if sigma is None else gaussian(sigma)
        terms = summands(in_type)
        self._keys = None  # the plan of what is compared, unless that is each channel
        if not all(term.permutes for term in terms):
            blocks = [Block("each" if t.permutes else "length", t.start, t.size) for t in terms]
            self._keys = plan(blocks)
            sharers = [n for b in blocks for n in ([1] * b.size if b.kind == "each" else [b.size])]
            self._key_of = Indices([key for key, n in enumerate(sharers) for _ in range(n)])

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        window, ones = self.kernel_size, (1,) * self._ndim
        step, stride = (ones, self.stride) if self._taps else (self.stride, ones)
        if self._keys is not None:
            x, window = self._longest(x, self._keys, step), ()
            if not self._taps:
                return x
        margin = [len(self._taps) // 2] * self._ndim
        return ops.pool(
            x,
            window=window,
            step=step,
            padding=self.padding,
            taps=self._taps,
            stride=stride,
            margin=margin,
        )

    def _longest(self, x: Tensor, keys: str, step: Sequence[int]) -> Tensor:
        sizes = zip(x.shape[2:], self.padding, self.kernel_size, strict=True)
        if any(n + 2 * pad < window for n, pad, window in sizes):
            raise ValueError(f"x of size {list(x.shape[2:])} is smaller than the window")
        largest: Callable[..., Tensor] = F.max_pool2d if self._ndim == 2 else F.max_pool3d
        compared = ops.block_act(x.detach(), keys)
        _, pixels = largest(compared, self.kernel_size, step, self.padding, return_indices=True)
        pixels = pixels.index_select(1, self._key_of.on(x))
        return x.flatten(2).gather(2, pixels.flatten(2)).view(pixels.shape)

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"padding={self.padding}, sigma={self.sigma}"
        )
