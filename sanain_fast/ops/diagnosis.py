"""What this machine has, which backend each op takes on it, and whether the kernels are right."""

import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sanain_fast import __version__
from sanain_fast.ops import backends, extension
from sanain_fast.ops.copy_moments import OP as COPY_MOMENTS
from sanain_fast.ops.field_norm_act import OP as FIELD_NORM_ACT
from sanain_fast.ops.registry import Op
from sanain_fast.ops.steerable_conv import OP as STEERABLE_CONV
from sanain_fast.ops.tuning import Trial
from sanain_fast.ops.warp_conv import OP as WARP_CONV
from sanain_fast.ops.warp_copies import OP as WARP_COPIES
from sanain_fast.steerable.basis import filter_basis


class Finding(NamedTuple):
    op: str
    backend: str
    verdict: str
    used: bool
    faulty: bool


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def environment() -> dict[str, str]:
    facts = {
        "sanain-fast": f"{__version__} in {Path(__file__).parents[1]}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": str(torch.__version__),
        "numpy": _installed("numpy"),
        "Triton": _installed("triton"),
        "native kernels": extension.describe(),
        "SANAIN_BACKEND": backends.forced(),
    }
    if not torch.cuda.is_available():
        return facts | {"GPU": "none that torch can use"}
    facts["CUDA"] = f"{torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        memory = f"{gpu.total_memory / 2**30:.0f} GiB"
        facts[f"cuda:{index}"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory}"
    return facts


def settings() -> list[tuple[torch.device, torch.dtype]]:
    """The CPU, and the current GPU in float32 and in the type that training lowers it to."""
    found = [(torch.device("cpu"), torch.float32)]
    if torch.cuda.is_available():
        gpu = torch.device("cuda", torch.cuda.current_device())
        half = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
        found += [(gpu, torch.float32), (gpu, half)]
    return found


def _calls(device: torch.device, dtype: torch.dtype) -> list[tuple[Op, tuple[Any, ...]]]:
    """One small call of each op, on sizes that fill no tile."""
    random = torch.Generator().manual_seed(0)

    def leaf(*shape: int, kind: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, generator=random).to(device, kind).requires_grad_()

    def conv(source: str, fields_in: int, fields_out: int) -> tuple[Any, ...]:
        weight = leaf(fields_out, fields_in, len(filter_basis(source, "C8.regular", 3, 1)))
        return weight, leaf(fields_out), source, "C8.regular", 3, [1, 1], [1, 1], 1

    image, features = leaf(2, 3, 5, 7, kind=dtype), leaf(2, 24, 5, 7, kind=dtype)
    scale = (0.2 * leaf(2, 2, 2)).exp().detach().requires_grad_()
    norm = (leaf(3), leaf(3), None, None, leaf(*features.shape, kind=dtype), "C8.regular", True)
    return [
        (WARP_COPIES, (image, scale)),
        (WARP_CONV, (image, scale, *conv("C8.trivial", 3, 2), False)),
        (STEERABLE_CONV, (features, *conv("C8.regular", 3, 5))),
        (FIELD_NORM_ACT, (features, *norm, 1e-5, "elu", 0, "avg")),
        (COPY_MOMENTS, (leaf(2, 3, 10, 5, kind=dtype), torch.tensor([0, 9, 4], device=device))),
    ]


def _verdict(backend: backends.Backend, trial: Trial, expected: Any) -> tuple[str, bool]:
    if reason := backend.rejects(*trial.args):
        return f"cannot run: {reason}", False
    try:
        fault = trial.disagreement(backend.run, expected)
    except Exception as error:  # a compiler or a driver can raise anything
        return f"FAILED: {type(error).__name__}: {error}", True
    return (f"MISMATCH: {fault}", True) if fault else ("matches the reference", False)


def examine(device: torch.device, dtype: torch.dtype) -> Iterator[Finding]:
    """Run every backend that can run, forward and backward, and compare it with the reference."""
    for op, args in _calls(device, dtype):
        *kernels, reference = op.backends
        try:
            chosen = backends.choose(op.name, op.backends, args)
        except RuntimeError as error:
            chosen = None
            yield Finding(op.name, backends.forced(), f"FAILED: {error}", False, True)
        trial = Trial(args)
        expected = trial.expected(reference.run)
        for backend in kernels:
            verdict, faulty = _verdict(backend, trial, expected)
            yield Finding(op.name, backend.title, verdict, backend is chosen, faulty)
        yield Finding(op.name, reference.title, "plain PyTorch", reference is chosen, False)
