"""What every steerable layer has: the types of its input and output."""

from torch import Tensor

from sanain_fast.fusion.graph import Fusable
from sanain_fast.fusion.guard import Memo
from sanain_fast.fusion.steps import Fields
from sanain_fast.ops.core import checks
from sanain_fast.steerable.fields import FieldType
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
        self._fields = Fields.of(in_type.field, in_type.count)
        self._field, _, self._channels, self._ndim, _ = self._fields
        self._memo = Memo()

    def _check(self, x: Tensor) -> None:
        self._fields.check(x)

    def _check_pixelwise(self, x: Tensor) -> None:
        """Check the input of a layer that takes [batch, channels] too."""
        self._fields.check(x, without_axes=True)

    def _are_tokens(self, x: Tensor) -> bool:
        """Tell whether x is [batch, tokens, channels]. No feature map has three axes."""
        if not isinstance(x, Tensor) or x.ndim != 3:
            return False
        checks.floating("x", x)
        if x.shape[2] != self._channels:
            raise ValueError(
                f"x must have shape [batch, tokens, {self._channels}], got {list(x.shape)}"
            )
        return True

    def extra_repr(self) -> str:
        return f"{self.in_type.count} × {self._field}"
