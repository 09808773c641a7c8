"""The figures that are published of a classifier, and the calibration of its probabilities."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_FEWEST = 10  # samples of each class, to tell what offsets do to its recall
_KEPT = 0.95  # of each class's recall, which offsets must leave


def confusion(logits: Tensor, target: Tensor) -> Tensor:
    """Return the counts as [true class, predicted class]."""
    classes = logits.shape[1]
    pairs = target * classes + logits.argmax(1)
    return pairs.bincount(minlength=classes**2).view(classes, classes)


def balanced_error(counts: Tensor) -> float:
    """Return the mean error, in percent, of the classes that have samples."""
    return 100 * (1 - (counts.diagonal().double() / counts.sum(1)).nanmean().item())


def one_against_rest(logits: Tensor, target: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
    """Return each class's log-probability on its own samples and, sorted, on the others.

    A class that lacks either is left out.
    """
    scores, present = logits.double().log_softmax(1), target.unique().tolist()
    return {
        c: (scores[target == c, c], scores[target != c, c].sort().values)
        for c in (present if len(present) > 1 else ())
    }


def auc(own: Tensor, others: Tensor) -> float:
    """Return the chance that a class's sample outscores another. A tie counts half."""
    below = sum(torch.searchsorted(others, own, right=right).sum() for right in (False, True))
    return float(below) / (2 * len(own) * len(others))


def roc(own: Tensor, others: Tensor, rates: Tensor) -> list[float]:
    """Return the share of a class that is found at each of these false positive rates."""
    allowed = (rates * len(others) + 1e-9).floor().long()
    thresholds = F.pad(others, (1, 0), value=-math.inf)[len(others) - allowed]
    return (own > thresholds[:, None]).double().mean(1).tolist()


@torch.enable_grad()
def _fitted(logits: Tensor, target: Tensor, direction: Tensor) -> tuple[float, Tensor]:
    """Return the scale, and the multiple of `direction` to add, that give the least loss.

    The targets are smoothed by 1 / (samples + 1), so that a faultless split gives a finite scale.
    """
    free = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([free], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        fitted = free[0].exp() * logits + free[1] * direction
        total = F.cross_entropy(fitted, target, label_smoothing=1 / (len(target) + 1))
        total = total + 0.1 * free.square().sum() / len(target)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return free[0].exp().item(), free[1].detach() * direction


def fit_calibration(logits: Tensor, target: Tensor) -> dict[str, Any]:
    """Fit scale · logits + offsets to held-out samples.

    The scale changes no label. The offsets are a multiple of the classes' log-frequencies, which
    undoes balanced sampling, but can make a rare class never the likeliest. So there are none
    unless these samples show that every class is still found.
    """
    logits, sizes = logits.double(), target.bincount(minlength=logits.shape[1])
    if _FEWEST <= sizes.min() < sizes.max():
        frequencies = sizes.double().log()
        scale, offsets = _fitted(logits, target, frequencies - frequencies.mean())
        before, after = (
            confusion(x, target).diagonal() for x in (logits, scale * logits + offsets)
        )
        if (after >= _KEPT * before).all():
            return {"scale": scale, "offsets": offsets.tolist()}
    scale, _ = _fitted(logits, target, logits.new_zeros(len(sizes)))
    return {"scale": scale, "offsets": [0.0] * len(sizes)}
