"""The options of joined steps, as the C++ kernels take them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sanain_fast.fusion.joins import Fieldwise
from sanain_fast.fusion.steps import BatchNorm
from sanain_fast.ops.core import backends
from sanain_fast.ops.upsample import Upsample
from sanain_fast.reference._scale_shift import Numbered, numbered
from sanain_fast.reference._tensors import wide
from sanain_fast.reference.field_norm_act import POOLS, fourier_matrices
from sanain_fast.steerable.representation import Pointwise, representation


def field_of(steps: Fieldwise) -> tuple[int, bool]:
    """Return how many channels are treated together, and whether each has a share in the mean."""
    if steps.norm is None and (steps.activation is None or not steps.activation.samples):
        return 1, True
    fields = steps.fields()[0]
    return fields.size, fields.permutes


def sampling(steps: Fieldwise, dtype: torch.dtype) -> list[Tensor]:
    """Return the matrices to and from a field's samples, or none to activate each channel."""
    if steps.activation is None or not steps.activation.samples:
        return []
    field = representation(steps.fields()[0].name)
    if field.pointwise is not Pointwise.SAMPLES:
        return []
    like = torch.empty(0, dtype=wide(dtype), device="cpu")
    return [each.contiguous() for each in fourier_matrices(like, field, steps.activation.samples)]


def eps_and_function(steps: Fieldwise) -> tuple[float, Numbered]:
    eps = float(steps.norm.eps) if isinstance(steps.norm, BatchNorm) else 0.0
    return eps, numbered("none" if steps.activation is None else steps.activation.function)


def pool_of(steps: Fieldwise) -> int:
    return POOLS.index("none" if steps.pool is None else steps.pool.kind)


def grids(small: Sequence[int], large: Sequence[int]) -> object:
    """Return where an upsampling reads, between these sizes in space."""
    return Upsample(torch.empty(0, 0, *small, device="cpu"), None, large, "centred").grids


def count(op: str) -> None:
    """Count a kernel's call as that of its op."""
    route = "harmonic" if op == "steerable_conv" else "kernel"
    backends.count(op, "native", f"{route} (native)")
