"""The private op `_pose_sum`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast.ops.core import checks, extension
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import pose_sum as reference


def pose_sum(evidence: Tensor, raw_prior: Tensor, sharpness: float) -> Tensor:
    """Return log Σ_g prior[g] · exp(evidence[..., g]), as [batch, classes].

    Args:
        evidence: [batch, classes, poses].
        raw_prior: [poses]. The prior is the softmax of `sharpness` times this.
    """
    call = _call if extension.saves_torch_calls(evidence) else reference.pose_sum
    return call(evidence, raw_prior, sharpness)


@dataclass(frozen=True, eq=False)
class PoseSum(Spec):
    """`x` holds the evidence."""

    op = "_pose_sum"
    parameters = "Tensor evidence, Tensor raw_prior, float sharpness"

    raw_prior: Tensor
    sharpness: float

    def check(self) -> None:
        checks.features("evidence", self.x)
        checks.same_device("raw_prior", self.raw_prior, self.x, "evidence")
        if self.x.ndim != 3 or self.raw_prior.shape != self.x.shape[2:]:
            raise ValueError("evidence must be [batch, classes, poses], and raw_prior [poses]")

    def reference(self) -> Tensor:
        return reference.pose_sum(*self.flat())


OP = Op(PoseSum)
_call = OP.call
