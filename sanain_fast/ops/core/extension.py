"""The compiled module behind the backend "native", and how tensors reach it."""

import math
import os
import re
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast._checks import one_of
from sanain_fast._torch_private import is_observed
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.route import AnySpec, Route, no_reason
from sanain_fast.reference._tensors import wide

RECYCLED_BYTES = 2**23  # results from this size on use csrc/recycler.h, which rounds up to 2 MiB
_WORKING = torch.float32, torch.float64
STORED = (*_WORKING, torch.bfloat16)

# torch comes first, so that the module finds its OpenMP runtime loaded and shares the threads.
native: Any
try:
    native, _missing = import_module("sanain_fast._native"), None
except ImportError as error:
    native, _missing = None, f"the native kernels were not built or do not load ({error})"

_MACHINE_CODE = os.environ.get("SANAIN_MACHINE_CODE") or "1"
one_of("SANAIN_MACHINE_CODE", _MACHINE_CODE, ("0", "1"))
if native is not None:
    native.use_machine_code(_MACHINE_CODE == "1")


def describe() -> str:
    if _missing:
        return _missing
    threads = f"{torch.get_num_threads()} threads"
    cuda = f"CUDA for {native.cuda_architectures}" if native.cuda_architectures else "no CUDA"
    generated = "" if _MACHINE_CODE == "1" else ", no generated code"
    return f"{native.instruction_set()}, {threads}, {cuda}{generated}"


@cache
def _warn_missing() -> None:
    warnings.warn(
        f"sanain_fast is running on its plain PyTorch fallbacks, which are slower: {_missing}. "
        "Install it again with a C++17 compiler (GCC or Clang) on the PATH.",
        stacklevel=2,
    )


def _unavailable(devices: tuple[str, ...], x: Tensor) -> str | None:
    if x.device.type not in devices:
        return f"it takes {' or '.join(devices)} tensors, and these are on {x.device}"
    if _missing and x.is_cpu and backends.forced() == "auto":
        _warn_missing()
    return _missing or (_no_code_for(x.device) if x.is_cuda else None)


def _no_code_for(gpu: torch.device) -> str | None:
    """Machine code runs on later GPUs of its major version, and PTX on all later ones."""
    built = native.cuda_architectures
    if not built or torch.version.hip:
        return "the native kernels were built without nvcc, or this GPU is not NVIDIA's"
    major, minor = torch.cuda.get_device_capability(gpu)
    for kind, high, low in re.findall(r"(sm|compute)_(\d+)(\d)", built):
        if (int(high), int(low)) <= (major, minor) and (kind == "compute" or int(high) == major):
            return None
    return f"the native kernels were built for {built}, and this GPU is sm_{major}{minor}"


def route(
    name: str,
    run: Callable[[AnySpec], Any],
    devices: tuple[str, ...] = ("cpu",),
    limits: Callable[[AnySpec], str | None] = no_reason,
    drawback: Callable[[AnySpec], str | None] = no_reason,
) -> Route[AnySpec]:
    """Return a route of this backend. `limits` names an obstacle of the kernel's own."""

    def obstacle(spec: AnySpec) -> str | None:
        return _unavailable(devices, spec.x) or limits(spec)

    return Route(name, "native", run, obstacle, drawback, rank=10)


def saves_torch_calls(x: Tensor) -> bool:
    """Tell whether to call one of the small ops that only C++ has, in place of its reference.

    They save the host's time in an eager step. A tracer does better with torch's own ops.
    """
    if not x.is_cpu or native is None or torch.compiler.is_compiling() or is_observed():
        return False
    return backends.forced() in ("auto", "native")


def working(tensor: Tensor) -> Tensor:
    """Return a tensor as the kernels need it: contiguous, and float32 unless it is float64."""
    return (tensor if tensor.dtype in _WORKING else tensor.float()).contiguous()


def stored(tensor: Tensor) -> Tensor:
    """Like `working`, but bfloat16 stays. It is for the maps of the kernels that take that type."""
    return (tensor if tensor.dtype in STORED else tensor.float()).contiguous()


def as_stored(tensor: Tensor | None) -> Any:
    """Return a `stored` tensor as a capsule, which `call` hands on without converting it."""
    return None if tensor is None else to_dlpack(stored(tensor))


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a kernel on `working` tensors. One that it writes must be so already: see `empty`."""

    def convert(tensor: Tensor) -> Any:
        return to_dlpack(working(tensor) if tensor.is_floating_point() else tensor.contiguous())

    return function(*(convert(arg) if isinstance(arg, Tensor) else arg for arg in args))


def room(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    large = like.is_cpu and math.prod(shape) * dtype.itemsize >= RECYCLED_BYTES
    # In deterministic mode, torch's own allocator fills new memory.
    if large and not torch.are_deterministic_algorithms_enabled():
        tensor = native.recycled(shape, dtype.itemsize)
        if tensor is not None:
            return tensor
    return like.new_empty(shape, dtype=dtype)


def empty(like: Tensor, *shape: int) -> Tensor:
    """Return room for a kernel's result."""
    return room(like, shape, wide(like.dtype))


def empty_map(like: Tensor, *shape: int) -> Tensor:
    """Return room for a result that is `stored`."""
    return room(like, shape, like.dtype if like.dtype in STORED else torch.float32)
