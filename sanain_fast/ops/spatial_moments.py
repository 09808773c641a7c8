"""The op `spatial_moments`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import spatial_moments as reference


def spatial_moments(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sum each sample's weights, and their products with the pixels' offsets from the centre.

    Args:
        weights: [batch, *spatial], with two or three spatial axes.

    Returns:
        In float32 or wider: the mass [batch], the first moments [batch, axes], and the second
        moments [batch, axes, axes]. They are in pixels, in the order of the tensor's axes, and
        not divided by the mass.
    """
    return _call(weights)


@dataclass(frozen=True, eq=False)
class SpatialMoments(Spec):
    """`x` holds the weights."""

    op = "spatial_moments"
    parameters = "Tensor weights"
    returns = "(Tensor, Tensor, Tensor)"

    def check(self) -> None:
        if self.x.ndim not in (3, 4) or any(size == 0 for size in self.x.shape[1:]):
            raise ValueError(
                "weights must have shape [batch, *spatial], with two or three spatial axes and at "
                f"least one pixel, got {list(self.x.shape)}"
            )
        checks.floating("weights", self.x)

    def reference(self) -> tuple[Tensor, Tensor, Tensor]:
        return reference.spatial_moments(self.x)


OP = Op(SpatialMoments)
_call = OP.call
