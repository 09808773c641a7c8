"""The arguments that fold a batch norm and a residual sum into a nonlinearity."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.spec import Spec

PARAMETERS = "Tensor x, Tensor? scale, Tensor? shift, Tensor? residual"


@dataclass(frozen=True, eq=False)
class ScaleShift(Spec):
    """An op that reads x as x · scale + shift + residual, with one scale and shift a channel."""

    batch_axes = {"x": 0, "residual": 0, "gates": 0}

    scale: Tensor | None
    shift: Tensor | None
    residual: Tensor | None

    def check(self) -> None:
        x = self.x
        checks.features("x", x)
        checks.companion("scale", self.scale, x, x.shape[1:2])
        checks.companion("shift", self.shift, x, x.shape[1:2])
        checks.companion("residual", self.residual, x, x.shape)
