"""The op `unwarp_moments`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import unwarp_moments as reference


def unwarp_moments(outputs: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Undo `warp_copies`, and reduce the copies that see each pixel.

    A pixel that every copy has stretched out of its frame takes the values at their nearest edges.
    It sends back no gradient, since nothing there was computed for it.

    Args:
        outputs: [copies, batch, channels, *spatial].
        scale: [copies, batch, spatial axes], as `warp_copies` was given it.

    Returns:
        The mean and the variance, each [batch, channels, *spatial] in float32 or wider.
    """
    return _call(outputs, scale)


@dataclass(frozen=True, eq=False)
class UnwarpMoments(Spec):
    """`x` holds the backbone's outputs."""

    op = "unwarp_moments"
    parameters = "Tensor outputs, Tensor scale"
    returns = "(Tensor, Tensor)"
    batch_axes = {"x": 1, "scale": 1}
    positive = ("scale",)

    scale: Tensor

    def check(self) -> None:
        x = self.x
        if x.ndim not in (5, 6) or any(size == 0 for size in (x.shape[0], *x.shape[2:])):
            raise ValueError(
                "outputs must have shape [copies, batch, channels, *spatial], with two or three "
                f"spatial axes and at least one copy, channel and pixel, got {list(x.shape)}"
            )
        checks.floating("outputs", x)
        checks.companion("scale", self.scale, x, (*x.shape[:2], x.ndim - 3))

    def reference(self) -> tuple[Tensor, Tensor]:
        return reference.unwarp_moments(self.x, self.scale)


OP = Op(UnwarpMoments)
_call = OP.call
