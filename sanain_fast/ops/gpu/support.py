"""What the Triton routes share: when they can run, how they load, and their conventions."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients, contiguous_like, kernel
from sanain_fast.ops.core.route import AnySpec, Route, no_reason
from sanain_fast.ops.core.spec import Outputs
from sanain_fast.reference.steerable_conv import MAX_DENSE_SIZE
from sanain_fast.steerable.basis import Basis

MIN_CAPABILITY = (7, 5)
AMPERE = (8, 0)  # before it, Triton has no tensor cores and no bfloat16
MAX_PIXELS = 2**30  # kernels count pixels in 32 bits, though their offsets have 64
# Left to itself, ptxas spills a few registers to fit one more program on a multiprocessor. Triton's
# default for fused multiply-adds depends on its version and on the environment.
LAUNCH = {"maxnreg": 255, "enable_fp_fusion": True}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@cache
def kernels(name: str) -> Any:
    """Import `sanain_fast.kernels.<name>`, and with it Triton, on first use."""
    return import_module(f"sanain_fast.kernels.{name}")


@cache
def interpreting() -> bool:
    """Whether kernels run in Triton's interpreter, as they do under TRITON_INTERPRET=1."""
    try:
        return bool(import_module("triton").knobs.runtime.interpret)
    except Exception:  # a broken install can raise anything
        return False


@cache
def _broken_install() -> str | None:
    try:
        # Asking for the target builds Triton's launcher, which takes a C compiler and libcuda.
        import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        reason = f"Triton does not work here ({type(error).__name__}: {error})"
        warnings.warn(f"{reason}, so sanain_fast falls back on slower code", stacklevel=2)
        return reason
    return None


@cache
def why_not(device: torch.device, dtype: torch.dtype) -> str | None:
    """Say why Triton cannot run on such tensors, or return None if it can."""
    if device.type in ("cpu", "cuda") and interpreting():
        return "Triton's interpreter has no bfloat16" if dtype == torch.bfloat16 else None
    if device.type != "cuda":
        return f"Triton needs CUDA tensors (or TRITON_INTERPRET=1), and these are on {device}"
    if torch.version.hip or torch.cuda.get_device_capability(device) < MIN_CAPABILITY:
        return "the Triton kernels need an NVIDIA GPU of compute capability 7.5 or more"
    if dtype == torch.bfloat16 and _before_ampere(device):
        return "bfloat16 needs compute capability 8.0 or more"
    return _broken_install()


def _before_ampere(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < AMPERE


def is_hopper(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


def only_if_forced(x: Tensor) -> str | None:
    return None if x.is_cuda and not interpreting() else "Triton's interpreter is for tests"


def too_many(pixels: int) -> str | None:
    return f"its kernels take at most {MAX_PIXELS} pixels" if pixels > MAX_PIXELS else None


def too_dense(basis: Basis) -> str | None:
    large = basis.dense_size > MAX_DENSE_SIZE
    return f"its table of dense filters holds at most {MAX_DENSE_SIZE} numbers" if large else None


def route(
    spec: type[AnySpec],
    name: str,
    forward: Callable[[AnySpec], Outputs],
    backward: Callable[[AnySpec, Backward], Gradients],
    empty_like: Callable[[Tensor], Tensor] = contiguous_like,
    *,
    limits: Callable[[AnySpec], str | None] = no_reason,
    drawback: Callable[[AnySpec], str | None] = no_reason,
    rank: int = 20,
    speculative: bool = False,
    tensor_cores: bool = False,
    multiplies: Callable[[AnySpec], int] | None = None,
) -> Route[AnySpec]:
    """Return a route of the backend "triton" that runs a `kernel` on the device of x.

    `limits` names an obstacle of the kernel's own. With `tensor_cores`, it is of no use without.
    """

    def guarded_forward(call: AnySpec) -> Outputs:
        with torch.cuda.device_of(call.x):
            return forward(call)

    def guarded_backward(call: AnySpec, back: Backward) -> Gradients:
        with torch.cuda.device_of(call.x):
            return backward(call, back)

    def obstacle(call: AnySpec) -> str | None:
        if reason := why_not(call.x.device, call.x.dtype):
            return reason
        if tensor_cores and _before_ampere(call.x.device):
            return "Triton uses tensor cores only from compute capability 8.0"
        return limits(call)

    label = f"triton_{name.partition('+')[0]}"
    return Route(
        name,
        "triton",
        kernel(spec, label, guarded_forward, guarded_backward, empty_like, multiplies),
        obstacle,
        lambda call: only_if_forced(call.x) or drawback(call),
        rank,
        speculative,
    )


def empty_channels_last(like: Tensor, shape: tuple[int, ...], axis: int = 1) -> Tensor:
    """Return an empty tensor of this shape in which `axis` varies fastest, and the rest in turn."""
    order = *range(axis), *range(axis + 1, len(shape)), axis
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def channels_last_like(tensor: Tensor) -> Tensor:
    """The layout of results: feature maps are channels-last, and anything smaller contiguous."""
    if tensor.ndim < 4:
        return contiguous_like(tensor)
    return empty_channels_last(tensor, tensor.shape)


def copies_like(tensor: Tensor) -> Tensor:
    """The layout of [copies, batch, channels, *spatial]: channels-last, and one batch in memory."""
    return empty_channels_last(tensor, tensor.shape, 2)


def channels_last(tensor: Tensor, axis: int = 1) -> Tensor:
    """Return `tensor` as dense channels-last memory, copying it only if it is not."""
    layout = _CHANNELS_LAST.get(tensor.ndim)
    if axis == 1 and layout is not None and tensor.is_contiguous(memory_format=layout):
        return tensor
    return tensor.movedim(axis, -1).contiguous().movedim(-1, axis)


def dot_precision(dtype: torch.dtype) -> str:
    """Return the `input_precision` of `tl.dot`, following torch's TF32 flag for convolutions.

    Without TF32, three tensor-core products of split operands keep float32's accuracy.
    """
    if dtype != torch.float32:
        return "ieee"
    cudnn: Any = torch.backends.cudnn
    return "tf32" if cudnn.conv.fp32_precision == "tf32" else "tf32x3"
