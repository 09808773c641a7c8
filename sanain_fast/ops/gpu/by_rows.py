"""What the routes share whose kernels see a map as rows, one for each pixel of each sample."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients, contiguous_like
from sanain_fast.ops.core.route import AnySpec, Route, no_reason
from sanain_fast.ops.core.scale_shift import ScaleShift
from sanain_fast.ops.core.spec import Outputs
from sanain_fast.ops.gpu import support


def empty_like(tensor: Tensor) -> Tensor:
    """The layout of results: channels-last, with any number of spatial axes."""
    if tensor.ndim < 3:
        return contiguous_like(tensor)
    return support.empty_channels_last(tensor, tensor.shape)


def empty_map(x: Tensor, channels: int) -> Tensor:
    return support.empty_channels_last(x, (x.shape[0], channels, *x.shape[2:]))


def dense(tensor: Tensor | None) -> Tensor | None:
    """Return a vector contiguous and a map channels-last, copying only what is not."""
    if tensor is None:
        return None
    return tensor.contiguous() if tensor.ndim < 3 else support.channels_last(tensor)


def operands(spec: ScaleShift) -> Any:
    tensors = spec.x, spec.scale, spec.shift, spec.residual
    return support.kernels("_scale_shift").Operands(*map(dense, tensors))


def room_for_gradients(spec: AnySpec, back: Backward, *names: str) -> dict[str, Tensor | None]:
    return {name: empty_like(getattr(spec, name)) if name in back.needs else None for name in names}


def route(
    spec: type[AnySpec],
    forward: Callable[[AnySpec], Outputs],
    backward: Callable[[AnySpec, Backward], Gradients],
    limits: Callable[[AnySpec], str | None] = no_reason,
) -> Route[AnySpec]:
    def obstacle(call: AnySpec) -> str | None:
        return limits(call) or support.too_many(call.x.numel() // call.x.shape[1])

    return support.route(spec, "kernel", forward, backward, empty_like, limits=obstacle)
