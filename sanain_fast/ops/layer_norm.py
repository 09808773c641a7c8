"""The private op `_layer_norm`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast._checks import number
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import layer_norm as reference


def layer_norm(
    x: Tensor, direction: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """At each pixel, remove the part along `direction`, and scale the rest to a mean square of 1.

    Args:
        x: [batch, channels, *spatial], with any number of spatial axes.
        direction: [channels]. Ones give torch's layer norm, and zeros its RMS norm. It gets no
            gradient.
        weight: [channels].
        bias: [channels].
        eps: added to the mean square.
    """
    return _call(x, direction, weight, bias, eps)


@dataclass(frozen=True, eq=False)
class LayerNorm(Spec):
    op = "_layer_norm"
    parameters = "Tensor x, Tensor direction, Tensor? weight, Tensor? bias, float eps"

    direction: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def check(self) -> None:
        checks.features("x", self.x)
        for name in ("direction", "weight", "bias"):
            checks.companion(name, getattr(self, name), self.x, self.x.shape[1:2])
        number("eps", self.eps, 0)

    def reference(self) -> Tensor:
        return reference.layer_norm(**vars(self))


OP = Op(LayerNorm)
_call = OP.call
