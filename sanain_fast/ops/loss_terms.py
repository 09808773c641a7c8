"""The private op `_loss_terms`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import loss_terms as reference


def loss_terms(
    logits: Tensor,
    theta: Tensor,
    variance: Tensor,
    target: Tensor,
    ignore_index: int,
    range_weight: float,
    variance_weight: float,
) -> tuple[Tensor, Tensor]:
    """Return SANAIN's loss, and its cross-entropy.

    Args:
        logits: [batch, classes, *spatial], the mean over the copies.
        target: [batch, *spatial], class indices.
    """
    theta, variance = theta.to(logits.dtype), variance.to(logits.dtype)
    return _call(logits, theta, variance, target, ignore_index, range_weight, variance_weight)


@dataclass(frozen=True, eq=False)
class LossTerms(Spec):
    """`x` holds the logits."""

    op = "_loss_terms"
    parameters = (
        "Tensor logits, Tensor theta, Tensor variance, Tensor target, int ignore_index, "
        "float range_weight, float variance_weight"
    )
    returns = "(Tensor, Tensor)"
    batch_axes = {"x": 0, "target": 0}

    theta: Tensor
    variance: Tensor
    target: Tensor
    ignore_index: int
    range_weight: float
    variance_weight: float

    def check(self) -> None:
        logits, target = self.x, self.target
        checks.features("logits", logits)
        checks.companion("variance", self.variance, logits, ())
        checks.companion("theta", self.theta, logits, ())
        checks.same_device("target", target, logits, "the model's output")
        shape = logits.shape[0], *logits.shape[2:]
        if target.shape != shape or target.dtype != torch.int64:
            raise ValueError(f"target must have shape {list(shape)} and dtype torch.int64")

    def reference(self) -> tuple[Tensor, Tensor]:
        return reference.loss_terms(*self.flat())


OP = Op(LossTerms)
_call = OP.call
