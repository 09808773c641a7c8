"""Upsampling that undoes `Downsample`."""

from collections.abc import Sequence

from torch import Tensor

from sanain_fast.fusion import steps
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.ops.core import checks
from sanain_fast.ops.upsample import upsample
from sanain_fast.steerable.fields import FieldType


class Upsample(SteerableLayer):
    """Double each axis by linear interpolation, and add a skip connection as it writes.

    Each pixel goes back to the centre of the window that `Downsample` took it from, so quarter
    turns stay exact at odd sizes too. The result has the size of `skip`, or else `size`, or else
    twice that of x.
    """

    def __init__(self, in_type: FieldType) -> None:
        super().__init__(in_type, in_type)

    def _steps(self, second_input: bool) -> Sequence[steps.Step] | None:
        return [steps.Upsample(self, self._fields)] if second_input else None

    def forward(
        self, x: Tensor, skip: Tensor | None = None, *, size: Sequence[int] | None = None
    ) -> Tensor:
        self._check(x)
        given = x.shape[2:]
        if skip is not None:
            checks.feature_map("skip", skip, self._ndim)
        if size is None:
            size = [2 * n for n in given] if skip is None else skip.shape[2:]
        if len(size) != len(given) or any(
            n // 2 != half and not n == half == 1 for n, half in zip(size, given, strict=True)
        ):
            raise ValueError(
                f"x has size {list(given)}, which is not what Downsample makes of {list(size)}"
            )
        return upsample(x, size, "centred", skip)
