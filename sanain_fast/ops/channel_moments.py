"""The private op `_channel_moments`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import channel_moments as reference


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and biased variance, in float32 or wider.

    Args:
        x: [batch, channels, *spatial], with any number of spatial axes.
    """
    mean, variance = _call(x)[0].unbind()
    return mean, variance


@dataclass(frozen=True, eq=False)
class ChannelMoments(Spec):
    op = "_channel_moments"
    parameters = "Tensor x"
    returns = "(Tensor, Tensor)"
    constant_outputs = 1  # a copy of the moments, which the backward pass reads

    def check(self) -> None:
        checks.features("x", self.x)
        if self.x.shape[0] == 0:
            raise ValueError("x must hold at least one sample to take batch statistics from")

    def reference(self) -> tuple[Tensor, Tensor]:
        return reference.channel_moments(self.x)


OP = Op(ChannelMoments)
_call = OP.call
