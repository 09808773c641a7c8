"""The step from a group to one of its subgroups."""

from collections.abc import Sequence

from torch import Tensor

from sanain_fast.fusion.steps import Step
from sanain_fast.nn.layer import SteerableLayer, field_type
from sanain_fast.steerable.fields import FieldType


class Restrict(SteerableLayer):
    """Let the layers that follow commute only with the subgroup named `group`.

    It returns its input. Build the next layer on its `out_type`, which describes the same channels
    under that subgroup.
    """

    def __init__(self, in_type: FieldType, group: str) -> None:
        super().__init__(in_type, field_type("in_type", in_type).restrict(group))

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        return None if second_input else []

    def forward(self, x: Tensor) -> Tensor:
        self._check_pixelwise(x)
        return x

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, group={self.out_type.group}"
