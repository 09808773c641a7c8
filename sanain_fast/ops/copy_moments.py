"""The op `copy_moments`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import copy_moments as reference
from sanain_fast.reference.loss_terms import check_range


def copy_moments(outputs: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Average over any spatial axes, then reduce the copies.

    Args:
        outputs: [copies, batch, classes, *spatial].
        target: [batch], class indices as int64. Their range is checked on the CPU only, since
            reading them would stall a GPU.

    Returns:
        In float32 or wider: the mean and the variance over copies, each [batch, classes], and
        the cross-entropy of that mean, [batch], which is empty without a target.
    """
    return _call(outputs, target)


@dataclass(frozen=True, eq=False)
class CopyMoments(Spec):
    """`x` holds the backbone's outputs."""

    op = "copy_moments"
    parameters = "Tensor outputs, Tensor? target"
    returns = "(Tensor, Tensor, Tensor)"
    batch_axes = {"x": 1, "target": 0}

    target: Tensor | None

    def check(self) -> None:
        outputs, target = self.x, self.target
        if outputs.ndim < 3 or any(size == 0 for size in (outputs.shape[0], *outputs.shape[2:])):
            raise ValueError(
                "outputs must have shape [copies, batch, classes, *spatial] with at least one "
                f"copy and class, got {list(outputs.shape)}"
            )
        checks.floating("outputs", outputs)
        if target is None:
            return
        _, batch, classes = outputs.shape[:3]
        if target.shape != (batch,):
            raise ValueError(f"target must have shape [{batch}], got {list(target.shape)}")
        if target.dtype != torch.int64:
            raise TypeError(
                f"target must hold class indices of dtype torch.int64, got {target.dtype}"
            )
        checks.same_device("target", target, outputs, "the model's output")
        check_range(target, classes)

    def reference(self) -> tuple[Tensor, Tensor, Tensor]:
        return reference.copy_moments(self.x, self.target)


OP = Op(CopyMoments)
_call = OP.call
