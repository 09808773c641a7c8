"""Spatial mean, then mean and variance over copies, and the cross-entropy of the mean."""

from torch import Tensor

from sanain_fast.reference._tensors import wide


def mean_and_variance(copies: Tensor) -> tuple[Tensor, Tensor]:
    """Reduce the first axis. The variance divides by the number of copies."""
    mean = copies.mean(0)
    return mean, (copies - mean).square().mean(0)


def copy_moments(outputs: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    pooled = outputs.to(wide(outputs.dtype))
    if pooled.ndim > 3:
        pooled = pooled.flatten(3).mean(3)
    mean, variance = mean_and_variance(pooled)
    if target is None:
        return mean, variance, mean.new_empty(0)
    return mean, variance, -mean.log_softmax(1).gather(1, target[:, None])[:, 0]
