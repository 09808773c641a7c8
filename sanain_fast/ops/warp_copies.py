"""The op `warp_copies`."""

from torch import Tensor

from sanain_fast.ops import checks
from sanain_fast.ops.registry import Op
from sanain_fast.reference import warp_copies as reference


def warp_copies(x: Tensor, scale: Tensor) -> Tensor:
    """Stretch images or volumes about their centre, once for each copy.

    Args:
        x: [batch, channels, *spatial].
        scale: [copies, batch, spatial axes], the factor σ along each axis.

    Returns:
        [copies, batch, channels, *spatial].
    """
    return _call(x, scale)


def check(x: Tensor, scale: Tensor) -> None:
    checks.feature_map("x", x, 2, 3)
    if scale.ndim != 3 or scale.shape[0] < 1:
        raise ValueError(
            "scale must have shape [copies, batch, spatial axes] with at least one copy, "
            f"got {list(scale.shape)}"
        )
    checks.companion("scale", scale, x, (scale.shape[0], x.shape[0], x.ndim - 2))


OP = Op("warp_copies", "Tensor x, Tensor scale", "Tensor", check, reference.warp_copies)
_call = OP.overload
