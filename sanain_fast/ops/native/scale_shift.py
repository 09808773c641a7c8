"""What the kernels that read x · scale + shift + residual share."""

import math

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.core.scale_shift import ScaleShift
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference._scale_shift import by_pixel


def few_pixels(spec: Spec) -> str | None:
    """The drawback of a kernel whose vectors run along the pixels."""
    few = math.prod(spec.x.shape[2:]) < 8
    return "so few pixels leave most of each vector empty" if few else None


def inputs(spec: ScaleShift) -> tuple[Tensor | None, ...]:
    return by_pixel(spec.x), spec.scale, spec.shift, spec.residual


def room_for_gradients(spec: ScaleShift, back: Backward) -> dict[str, Tensor | None]:
    x = spec.x
    return {
        "x": empty(x, *x.shape),
        "scale": empty(x, x.shape[1]),
        "shift": empty(x, x.shape[1]),
        "residual": empty(x, *x.shape) if "residual" in back.needs else None,
    }
