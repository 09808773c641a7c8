"""The op `upsample`."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import upsample as reference


def upsample(x: Tensor, size: Sequence[int], mode: str, skip: Tensor | None = None) -> Tensor:
    """Resample each channel of images or volumes, and add `skip` in the same call.

    Args:
        x: [batch, channels, *spatial].
        size: the result's spatial size.
        mode: "centred" halves the pixels' spacing about the centre and interpolates linearly, which
            undoes the pooling of `field_norm_act` at any size. "linear", "corners" and "nearest"
            are those of `torch.nn.functional.interpolate`, the second with `align_corners`.
        skip: shaped like the result.
    """
    return _call(x, skip, size, mode)


@dataclass(frozen=True, eq=False)
class Upsample(Spec):
    op = "upsample"
    parameters = "Tensor x, Tensor? skip, SymInt[] size, str mode"
    batch_axes = {"x": 0, "skip": 0}
    residuals = ("skip",)

    skip: Tensor | None
    size: Sequence[int]
    mode: str

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *self.x.shape[:2], *self.size

    @property
    def grids(self) -> list[reference.Grid]:
        """For the depth, height and width. An image is one slice deep."""
        axes = [(1, 1), *zip(self.x.shape[2:], self.size, strict=True)][-3:]
        return [reference.grid(self.mode, given, wanted) for given, wanted in axes]

    def check(self) -> None:
        one_of("mode", self.mode, reference.MODES)
        checks.feature_map("x", self.x, 2, 3)
        if len(self.size) != self.x.ndim - 2 or any(size < 1 for size in self.size):
            raise ValueError(
                f"size must be {self.x.ndim - 2} numbers of at least 1, got {list(self.size)}"
            )
        checks.companion("skip", self.skip, self.x, self.output_shape)

    def reference(self) -> Tensor:
        return reference.upsample(**vars(self))


OP = Op(Upsample)
_call = OP.call
