"""The spatial mean of each copy, its mean and variance over copies, and the cross-entropy.

outputs is [copies, batch, classes, pixels] with any strides, and its gradient is
[copies, batch, pixels, classes] in memory. The results are contiguous. One program takes one
sample, CLASSES classes at a time.
"""

from typing import Any

import triton.language as tl
from torch import Tensor

from ._common import empty_wide, inline, kernel, launch, wide

_TILE = 1024


@inline
def _pooled(
    sample: tl.tuple, copy: tl.tensor, label: tl.tensor, PIXELS: tl.constexpr, WIDE: tl.constexpr
) -> tl.tensor:
    """Return one copy's spatial mean for these classes."""
    outputs, sizes, strides = sample
    source = outputs + tl.cast(copy, tl.int64) * strides[0] + label.to(tl.int64) * strides[1]
    total = tl.zeros([PIXELS, label.shape[0]], WIDE)
    for start in range(0, sizes[2], PIXELS):
        pixel = start + tl.arange(0, PIXELS)
        mask = (pixel < sizes[2])[:, None] & (label < sizes[1])[None, :]
        offset = pixel.to(tl.int64) * strides[2]
        total += tl.load(source[None, :] + offset[:, None], mask, 0).to(WIDE)
    return tl.sum(total, 0) / sizes[2]


@inline
def _mean(
    sample: tl.tuple, label: tl.tensor, PIXELS: tl.constexpr, WIDE: tl.constexpr
) -> tl.tensor:
    copies = sample[1][0]
    total = tl.zeros(label.shape, WIDE)
    for copy in range(copies):
        total += _pooled(sample, copy, label, PIXELS, WIDE)
    return total / copies


@inline
def _softmax_step(peak: tl.tensor, mass: tl.tensor, logits: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Update the largest logit so far, and the sum of exp(logit - largest)."""
    logits = tl.where(mask, logits, float("-inf"))
    higher = tl.maximum(peak, tl.max(logits))
    level = tl.where(higher == float("-inf"), 0, higher)
    return higher, mass * tl.exp(peak - level) + tl.sum(tl.exp(logits - level))


# fmt: off
@kernel("outputs", "target")
def copy_moments_forward(
    outputs: tl.tensor, target: tl.tensor,
    means: tl.tensor, variances: tl.tensor, entropies: tl.tensor,
    copies: tl.int32, classes: tl.int32, pixels: tl.int32,
    copy_stride: tl.int64, batch_stride: tl.int64, class_stride: tl.int64, pixel_stride: tl.int64,
    CLASSES: tl.constexpr, PIXELS: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    strides = (copy_stride, class_stride, pixel_stride)
    sample = (outputs + row * batch_stride, (copies, classes, pixels), strides)
    peak, mass = tl.full((), float("-inf"), WIDE), tl.full((), 0, WIDE)
    chosen = tl.full((), 0, WIDE)
    for start in range(0, classes, CLASSES):
        label = start + tl.arange(0, CLASSES)
        mean = _mean(sample, label, PIXELS, WIDE)
        spread = tl.zeros([CLASSES], WIDE)
        for copy in range(copies):
            deviation = _pooled(sample, copy, label, PIXELS, WIDE) - mean
            spread += deviation * deviation
        tl.store(means + row * classes + label, mean, label < classes)
        tl.store(variances + row * classes + label, spread / copies, label < classes)
        if target is not None:
            peak, mass = _softmax_step(peak, mass, mean, label < classes)
            chosen += tl.sum(tl.where(label == tl.load(target + row), mean, 0))
    if target is not None:
        wanted = tl.load(target + row)
        known = (wanted >= 0) & (wanted < classes)
        tl.store(entropies + row, tl.where(known, peak - chosen + tl.log(mass), float("nan")))


@kernel("outputs", "target", "to_means", "to_variances", "to_entropies")
def copy_moments_backward(
    outputs: tl.tensor, target: tl.tensor,
    to_means: tl.tensor, to_variances: tl.tensor, to_entropies: tl.tensor, grad: tl.tensor,
    copies: tl.int32, classes: tl.int32, pixels: tl.int32,
    copy_stride: tl.int64, batch_stride: tl.int64, class_stride: tl.int64, pixel_stride: tl.int64,
    CLASSES: tl.constexpr, PIXELS: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    strides = (copy_stride, class_stride, pixel_stride)
    sample = (outputs + row * batch_stride, (copies, classes, pixels), strides)
    if target is not None:
        peak, mass = tl.full((), float("-inf"), WIDE), tl.full((), 0, WIDE)
        for start in range(0, classes, CLASSES):
            label = start + tl.arange(0, CLASSES)
            mean = _mean(sample, label, PIXELS, WIDE)
            peak, mass = _softmax_step(peak, mass, mean, label < classes)
        wanted = tl.load(target + row)
        known = (wanted >= 0) & (wanted < classes)
        to_entropy = tl.where(known, tl.load(to_entropies + row), float("nan"))

    for start in range(0, classes, CLASSES):
        label = start + tl.arange(0, CLASSES)
        mean = _mean(sample, label, PIXELS, WIDE)
        to_mean = tl.load(to_means + row * classes + label, label < classes, 0)
        to_variance = tl.load(to_variances + row * classes + label, label < classes, 0)
        if target is not None:
            share = tl.exp(tl.where(label < classes, mean - peak, 0)) / mass
            to_mean += to_entropy * (share - (label == wanted).to(WIDE))
        for copy in range(copies):
            deviation = _pooled(sample, copy, label, PIXELS, WIDE) - mean
            each = (to_mean + 2 * deviation * to_variance) / copies / pixels
            image = row + tl.num_programs(0).to(tl.int64) * copy
            for first in range(0, pixels, PIXELS):
                pixel = first + tl.arange(0, PIXELS)
                mask = (pixel < pixels)[:, None] & (label < classes)[None, :]
                out = grad + ((image * pixels + pixel) * classes)[:, None] + label[None, :]
                tl.store(out, tl.broadcast_to(each[None, :], (PIXELS, CLASSES)), mask)
# fmt: on


def _launch(function: Any, outputs: Tensor, *tensors: Tensor | None) -> None:
    copies, batch, classes, pixels = outputs.shape
    block = 32 if classes <= 64 else 128
    geometry = (copies, classes, pixels, *outputs.stride(), block, _TILE // block, wide(outputs))
    launch(function, batch, outputs, *tensors, *geometry, maxnreg=255)


def forward(outputs: Tensor, target: Tensor | None) -> tuple[Tensor, ...]:
    _, batch, classes, _ = outputs.shape
    mean, variance = empty_wide(outputs, batch, classes), empty_wide(outputs, batch, classes)
    entropies = empty_wide(outputs, 0 if target is None else batch)
    _launch(copy_moments_forward, outputs, target, mean, variance, entropies)
    return mean, variance, entropies


def backward(seeds: list[Tensor], outputs: Tensor, target: Tensor | None, grad: Tensor) -> None:
    """Fill `grad`, given the contiguous gradients of the three results."""
    _launch(copy_moments_backward, outputs, target, *seeds, grad)
