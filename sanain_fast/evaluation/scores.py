"""A classifier's outputs on a split, and the plain scores of them."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.no_grad()
def logits_of(model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Put the model in eval mode and return its logits, as float32 on the CPU."""
    model.eval()
    return torch.cat([model(x).float() for x, _ in batches]).cpu()


def scores(logits: Tensor, labels: Any, split: str) -> dict[str, float]:
    """Return the error in percent and the cross-entropy, as `<split>_error` and `<split>_loss`."""
    labels = torch.as_tensor(labels, dtype=torch.int64)
    return {
        f"{split}_error": 100 * int((logits.argmax(1) != labels).sum()) / len(labels),
        f"{split}_loss": F.cross_entropy(logits.double(), labels).item(),
    }


def confusion(logits: Tensor, labels: Any) -> Tensor:
    """Return the counts as [true class, predicted class]."""
    classes = logits.shape[1]
    pairs = torch.as_tensor(labels, dtype=torch.int64) * classes + logits.argmax(1)
    return pairs.bincount(minlength=classes**2).view(classes, classes)
