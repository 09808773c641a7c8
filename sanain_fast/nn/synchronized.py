"""Per-field batch statistics over all processes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn

from sanain_fast import ops
from sanain_fast.fusion.steps import BatchNorm, Fields, Norm, Rest
from sanain_fast.reference._scale_shift import by_pixel
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.fields import FieldType


class _SumAcross(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumAcross.apply(grad, ctx.group), None


def is_shared(norm: nn.Module) -> bool:
    synchronized = isinstance(norm, nn.SyncBatchNorm) and norm.training
    return synchronized and distributed.is_available() and distributed.is_initialized()


@dataclass(eq=False)
class SharedNorm(Norm):
    """The step of a `SyncBatchNorm` in training. Outside a process group it is a plain one."""

    fields: Fields
    field_type: FieldType
    module: nn.SyncBatchNorm

    def run(self, x: Tensor, rest: Rest) -> Tensor:
        norm = BatchNorm.of(self.fields, self.module)
        if not is_shared(self.module):
            return norm.run(x, rest)
        group = self.module.process_group
        x, statistics, values = _normalize_across(x, self.field_type, norm.eps, group)
        if norm.running is not None:
            norm.running.update(statistics, values)
        return rest.run(x, (norm.weight, norm.bias, None, None))[0]


def _normalize_across(
    x: Tensor, fields: FieldType, eps: float, group: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the normalised x, its mean and variance, and how many values a field they cover.

    The processes' batches may differ in size.
    """
    y = by_pixel(x).unflatten(1, (fields.count, -1))
    size = y.shape[2]
    shifted = 1 if fields.max_frequency else size  # a Fourier field has its mean in channel 0
    pixels = y.new_full((1,), y.shape[0] * y.shape[3])
    totals = _SumAcross.apply(torch.cat([y[:, :, :shifted].sum((0, 2, 3)), pixels]), group)
    pixels = totals[-1].detach()
    mean = totals[:-1] / (pixels * shifted)
    y = y - mean[:, None, None] * (torch.arange(size, device=x.device) < shifted)[:, None]
    variance = _SumAcross.apply(y.square().sum((0, 2, 3)), group) / (pixels * size)
    y = y * torch.rsqrt(variance + eps)[:, None, None]
    return y.reshape(x.shape).to(x.dtype), torch.stack([mean, variance]), pixels * size


def moments_across(x: Tensor, group: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return each channel's mean and variance, and how many pixels they cover."""
    if len(x):
        mean, variance = ops.channel_moments(x)
    else:  # zeros, through which this process still joins the backward pass
        mean = variance = x.sum([0, *range(2, x.ndim)], dtype=wide(x.dtype))
    own = mean.new_full((1,), x.numel() // x.shape[1])
    totals = _SumAcross.apply(torch.cat([mean * own, own]), group)
    pixels = totals[-1].detach()
    shared = totals[:-1] / pixels
    squares = _SumAcross.apply((variance + (mean - shared).square()) * own, group)
    return shared, squares / pixels, pixels
