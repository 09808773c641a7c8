"""SANAIN's loss for class indices."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.reference._tensors import is_plain


def check_range(target: Tensor, classes: int) -> None:
    """Only on the CPU, since reading the targets would stall a GPU."""
    if target.is_cpu and is_plain(target) and (stray := (target < 0) | (target >= classes)).any():
        raise ValueError(f"target must be from 0 to {classes - 1}, got {int(target[stray][0])}")


def mean_of_counted(entropies: Tensor, counts: Tensor) -> Tensor:
    """It is 0 if none counts."""
    return entropies.where(counts, 0).sum() / counts.sum().clamp_min(1)


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    counts = target != ignore_index
    labels = target * counts
    if not torch.compiler.is_compiling():  # which could not follow the check
        check_range(labels, logits.shape[1])
    return mean_of_counted(F.cross_entropy(logits, labels, reduction="none"), counts)


def total(
    entropy: Tensor, theta: Tensor, variance: Tensor, range_weight: float, variance_weight: float
) -> Tensor:
    return entropy - range_weight * theta + variance_weight * variance


def loss_terms(
    logits: Tensor,
    theta: Tensor,
    variance: Tensor,
    target: Tensor,
    ignore_index: int,
    range_weight: float,
    variance_weight: float,
) -> tuple[Tensor, Tensor]:
    entropy = cross_entropy(logits, target, ignore_index)
    return total(entropy, theta, variance, range_weight, variance_weight), entropy
