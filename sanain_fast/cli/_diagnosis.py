"""What this machine has, which route each op takes on it, and whether the kernels are right."""

import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sanain_fast import __version__
from sanain_fast.ops.affine_warp import AffineWarp
from sanain_fast.ops.block_act import Block, BlockAct, plan
from sanain_fast.ops.channel_moments import ChannelMoments
from sanain_fast.ops.conv_transpose import ConvTranspose
from sanain_fast.ops.copy_moments import CopyMoments
from sanain_fast.ops.copy_scales import CopyScales
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.core.registry import OPS
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.core.tuning import saved_choices
from sanain_fast.ops.core.tuning.trial import Trial
from sanain_fast.ops.dropout import Dropout
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.fourier_act import FourierAct
from sanain_fast.ops.layer_norm import LayerNorm
from sanain_fast.ops.loss_terms import LossTerms
from sanain_fast.ops.norm_conv import NormConv
from sanain_fast.ops.pool import Pool
from sanain_fast.ops.pose_sum import PoseSum
from sanain_fast.ops.spatial_moments import SpatialMoments
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.ops.unwarp_moments import UnwarpMoments
from sanain_fast.ops.upsample import Upsample
from sanain_fast.ops.warp_conv import WarpConv
from sanain_fast.ops.warp_copies import WarpCopies
from sanain_fast.steerable.basis import Basis, filter_basis
from sanain_fast.steerable.representation import representation


class Finding(NamedTuple):
    op: str
    route: str
    verdict: str
    used: bool
    faulty: bool


def environment() -> dict[str, str]:
    facts = {
        "sanain-fast": f"{__version__} in {Path(__file__).parents[1]}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": str(torch.__version__),
        "numpy": saved_choices.installed("numpy"),
        "Triton": saved_choices.installed("triton"),
        "native kernels": extension.describe(),
        "SANAIN_BACKEND": backends.forced(),
        "saved choices": str(saved_choices.folder()),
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


def _calls(device: torch.device, dtype: torch.dtype) -> list[Spec]:
    """One small call of each op, on sizes that fill no tile."""
    random = torch.Generator().manual_seed(0)

    def leaf(*shape: int, kind: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, generator=random).to(device, kind).requires_grad_()

    def conv(
        source: str, fields_in: int, fields_out: int
    ) -> tuple[Tensor, Tensor, Basis, list[int], list[int]]:
        basis = filter_basis(source, "C8.regular", 3, 1)
        return leaf(fields_out, fields_in, len(basis)), leaf(fields_out), basis, [1, 1], [1, 1]

    image, features = leaf(2, 3, 5, 7, kind=dtype), leaf(2, 24, 5, 7, kind=dtype)
    scale = (0.2 * leaf(2, 2, 2)).exp().detach().requires_grad_()
    norm = (leaf(3), leaf(3), None, None, leaf(*features.shape, kind=dtype))
    rescaled = features, leaf(24), leaf(24), leaf(*features.shape, kind=dtype)
    blocks = [
        Block("gate", 1, 5, "sigmoid", 0),
        Block("norm", 6, 3, "softplus"),
        Block("max", 9, 8),
    ]
    calls: list[Spec] = [
        WarpCopies(image, scale),
        WarpConv(image, scale, *conv("C8.trivial", 3, 2), False),
        SteerableConv(features, *conv("C8.regular", 3, 5)),
        FieldNormAct(features, *norm, representation("C8.regular"), True, 1e-5, "elu", 0, "avg"),
        CopyMoments(leaf(2, 3, 10, 5, kind=dtype), torch.tensor([0, 9, 4], device=device)),
        Upsample(features, leaf(2, 24, 11, 14, kind=dtype), [11, 14], "centred"),
        UnwarpMoments(leaf(2, 2, 3, 5, 7, kind=dtype), scale),
        ConvTranspose(features, *conv("C8.regular", 3, 3), 1, [0, 0]),
        ChannelMoments(features),
        BlockAct.parse(*rescaled, leaf(3), None, plan(blocks)),
        FourierAct(*rescaled, leaf(11, 8).detach(), leaf(8, 11).detach(), "elu"),
        LayerNorm(features, leaf(24).detach(), leaf(24), leaf(24), 1e-5),
        Pool(features, [3, 3], [1, 1], [1, 1], [1, 1], False, [0.25, 0.5, 0.25], [2, 2], [1, 1]),
        AffineWarp(leaf(2, 1, 5, 7, kind=dtype), leaf(1, 2, 2, 3), [4, 5], True),
        SpatialMoments(leaf(2, 5, 7, kind=dtype)),
    ]
    if device.type == "cuda":  # on the CPU, its kernel is no route of its own
        weight, bias, basis, stride, padding = conv("C8.regular", 3, 5)
        tensors = features, leaf(3), leaf(3), None, None, weight, bias
        calls.append(NormConv(*tensors, 1e-5, "elu", basis, stride, padding))
    else:  # for these, a GPU takes torch's ops
        labels = torch.randint(24, (2, 5, 7), generator=random)
        calls += [
            Dropout(features, torch.tensor([1, 2]), 0.3),
            CopyScales(image.detach(), leaf(2, 2), leaf(), 4, "crossed", True),
            PoseSum(leaf(2, 3, 8, kind=dtype), leaf(8), 2.0),
            LossTerms(leaf(2, 24, 5, 7), leaf(), leaf(), labels, 3, 0.1, 0.2),
        ]
    return calls


def _verdict(route: Route[Any], trial: Trial[Any], expected: Any) -> tuple[str, bool]:
    if reason := route.obstacle(trial.spec):
        return f"cannot run: {reason}", False
    try:
        fault = trial.disagreement(route.run, expected)
    except Exception as error:  # a compiler or a driver can raise anything
        return f"FAILED: {type(error).__name__}: {error}", True
    return (f"MISMATCH: {fault}", True) if fault else ("matches the reference", False)


def examine(device: torch.device, dtype: torch.dtype) -> Iterator[Finding]:
    """Run every route that can run, forward and backward, and compare it with the reference."""
    for spec in _calls(device, dtype):
        op, name = OPS[spec.op], spec.op.lstrip("_")
        *kernels, reference = op.routes
        try:
            chosen = op.choose(spec)
        except RuntimeError as error:
            chosen = None
            yield Finding(name, backends.forced(), f"FAILED: {error}", False, True)
        trial = Trial(spec)
        expected = trial.expected(reference.run)
        for route in kernels:
            verdict, faulty = _verdict(route, trial, expected)
            yield Finding(name, route.title, verdict, route is chosen, faulty)
        yield Finding(name, reference.title, "plain PyTorch", reference is chosen, False)
