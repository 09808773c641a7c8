"""The op `warp_copies`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import warp_copies as reference


def warp_copies(x: Tensor, scale: Tensor, fill: str = "zeros") -> Tensor:
    """Stretch images or volumes about their centre, once for each copy.

    Args:
        x: [batch, channels, *spatial].
        scale: [copies, batch, spatial axes], the factor σ along each axis.
        fill: what a squeezed copy shows around the input: "zeros", or "reflect" for mirror images.

    Returns:
        [copies, batch, channels, *spatial].
    """
    return _call(x, scale, fill)


@dataclass(frozen=True, eq=False)
class WarpCopies(Spec):
    op = "warp_copies"
    parameters = 'Tensor x, Tensor scale, str fill="zeros"'
    batch_axes = {"x": 0, "scale": 1}
    positive = ("scale",)

    scale: Tensor
    fill: str = "zeros"

    def check(self) -> None:
        x, scale = self.x, self.scale
        one_of("fill", self.fill, reference.FILLS)
        checks.feature_map("x", x, 2, 3)
        if scale.ndim != 3 or scale.shape[0] < 1:
            raise ValueError(
                "scale must have shape [copies, batch, spatial axes] with at least one copy, "
                f"got {list(scale.shape)}"
            )
        checks.companion("scale", scale, x, (scale.shape[0], x.shape[0], x.ndim - 2))

    def reference(self) -> Tensor:
        return reference.warp_copies(self.x, self.scale, self.fill)


OP = Op(WarpCopies)
_call = OP.call
