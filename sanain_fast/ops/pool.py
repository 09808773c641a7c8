"""The private op `_pool`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from sanain_fast._checks import per_axis
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import pool as reference


def pool(
    x: Tensor,
    *,
    window: Sequence[int] = (),
    step: Sequence[int] = (),
    padding: Sequence[int] = (),
    dilation: Sequence[int] = (),
    ceil_mode: bool = False,
    taps: Sequence[float] = (),
    stride: Sequence[int] = (),
    margin: Sequence[int] = (),
) -> Tensor:
    """Take the maximum over a window, if one is given, and then filter by `taps`, if any are.

    Args:
        x: [batch, channels, *spatial], in 2D or 3D.
        window: with the next four, the arguments of torch's max pooling. Each sequence has one
            entry an axis. `step` is the window by default.
        taps: the filter along each axis.
        stride: the filter's, 1 by default.
        margin: the zeros on both sides of the filter's input.
    """
    ones, zeros = [1] * (x.ndim - 2), [0] * (x.ndim - 2)
    largest = window, step or window, padding or zeros, dilation or ones, ceil_mode
    return _call(x, *largest, taps, stride or ones, margin or zeros)


class Sweep(NamedTuple):
    """A maximum or a filter along one axis. Both are separable, so each axis has its own."""

    axis: int
    largest: bool  # or else the filter
    window: int
    step: int
    padding: int
    dilation: int
    outputs: int


@dataclass(frozen=True, eq=False)
class Pool(Spec):
    op = "_pool"
    parameters = (
        "Tensor x, int[] window, int[] step, int[] padding, int[] dilation, bool ceil_mode, "
        "float[] taps, int[] stride, int[] margin"
    )

    window: Sequence[int]
    step: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool
    taps: Sequence[float]
    stride: Sequence[int]
    margin: Sequence[int]

    @property
    def has_kinks(self) -> bool:
        return bool(self.window)

    def sweeps(self) -> list[Sweep]:
        """The last axis comes first, so that of equal values the first wins, as in torch."""
        sizes, found = list(self.x.shape[2:]), []

        def add(axis: int, largest: bool, window: int, step: int, pad: int, gap: int) -> None:
            room = sizes[axis] + 2 * pad - gap * (window - 1) - 1
            last = -(-room // step) if largest and self.ceil_mode else room // step
            if largest and self.ceil_mode and last * step >= sizes[axis] + pad:
                last -= 1  # a window must start before the padding does
            sizes[axis] = last + 1
            found.append(Sweep(axis, largest, window, step, pad, gap, last + 1))

        for a in reversed(range(len(self.window))):
            add(a, True, self.window[a], self.step[a], self.padding[a], self.dilation[a])
        for a in range(len(sizes) if self.taps else 0):
            add(a, False, len(self.taps), self.stride[a], self.margin[a], 1)
        return found

    def check(self) -> None:
        checks.feature_map("x", self.x, 2, 3)
        if not (self.window or self.taps):
            raise ValueError("give a window, or taps, or both")
        least = {"window": 1, "step": 1, "padding": 0, "dilation": 1} if self.window else {}
        for name, lowest in (least | {"stride": 1, "margin": 0}).items():
            per_axis(name, getattr(self, name), self.x.ndim - 2, lowest)
        check_padding(self.window, self.padding)
        if any(sweep.outputs < 1 for sweep in self.sweeps()):
            raise ValueError(f"x of size {list(self.x.shape[2:])} is smaller than the window")

    def reference(self) -> Tensor:
        return reference.pool(**vars(self))


def check_padding(window: Sequence[int], padding: Sequence[int]) -> None:
    if any(2 * pad > size for size, pad in zip(window, padding, strict=False)):
        raise ValueError(
            f"padding must be at most half of the window {list(window)}, got {list(padding)}"
        )


OP = Op(Pool)
_call = OP.call
