"""What every steerable layer has: the types of its input and output."""

from torch import Tensor

from sanain_fast.nn.planner import Fusable
from sanain_fast.ops.core import checks
from sanain_fast.ops.native.chain import Map, Unfit
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.representation import Pointwise, representation


def field_type(name: str, value: object) -> FieldType:
    if not isinstance(value, FieldType):
        raise TypeError(f"{name} must be a sanain_fast.nn.FieldType, got {value!r}")
    return value


def default_samples(fields: FieldType) -> int:
    """Return at how many elements to evaluate a field, so that the grid's turns stay exact."""
    field = representation(field_type("in_type", fields).field)
    return field.default_samples if field.pointwise is Pointwise.SAMPLES else 1


class SteerableLayer(Fusable):
    def __init__(self, in_type: FieldType, out_type: FieldType) -> None:
        super().__init__()
        self.in_type = field_type("in_type", in_type)
        self.out_type = field_type("out_type", out_type)
        # Plain copies, which torch.compile reads without tracing the group theory.
        self._field = in_type.field
        self._channels = in_type.channels
        self._ndim = group_named(in_type.group).ndim

    def _check(self, x: Tensor) -> None:
        checks.feature_map("x", x, self._ndim)
        self._check_channels(x)

    def _check_pixelwise(self, x: Tensor) -> None:
        """Check the input of a layer that takes [batch, channels] too."""
        checks.tensor("x", x)
        if x.ndim != 2:
            return self._check(x)
        checks.floating("x", x)
        self._check_channels(x)

    def _require(self, x: Map) -> None:
        """The check of a chain's map."""
        if x.channels != self._channels or len(x.size) != self._ndim:
            raise Unfit

    def _check_channels(self, x: Tensor) -> None:
        if x.shape[1] != self._channels:
            raise ValueError(f"x must have {self._channels} channels, got shape {list(x.shape)}")

    def extra_repr(self) -> str:
        return f"{self.in_type.count} × {self._field}"
