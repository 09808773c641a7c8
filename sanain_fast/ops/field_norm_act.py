"""The op `field_norm_act`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import field_norm_act as reference
from sanain_fast.reference._scale_shift import check_function, has_kink
from sanain_fast.steerable.representation import Pointwise, Representation, representation

MAX_SAMPLES = 256


def field_norm_act(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    field: str,
    normalize: bool = False,
    eps: float = 1e-5,
    activation: str = "none",
    samples: int = 0,
    pool: str = "none",
) -> tuple[Tensor, Tensor]:
    """Compute pool(activation(weight · normalised x + bias + residual)), field by field.

    Args:
        x: [batch, fields · field size, *spatial].
        weight: [fields].
        bias: [fields], added to each field's invariant part.
        mean: [fields], taken from each field's invariant part. It gets no gradient.
        variance: [fields], the mean square over a field's centred channels. It gets no gradient.
        residual: shaped like `x`.
        field: a `FieldType.field`, such as "C8.regular".
        normalize: whether to normalise: by `mean` and `variance`, or without them by the batch's.
        eps: added to the variance.
        activation: "none", or one of those of `nn.FieldActivation`.
        samples: at how many group elements the activation is applied to Fourier fields.
        pool: "none", "avg" or "max". Halves each axis, with a window of 2 on even sizes and 3 on
            odd ones.

    Returns:
        The result, and the batch's mean and variance as [2, fields] in float32 or wider, which is
        empty unless they were computed.
    """
    tensors = (x, weight, bias, mean, variance, residual)
    return _call(*tensors, field, normalize, eps, activation, samples, pool)


def check_options(
    field: Representation, shifts: bool, activation: str, samples: int, pool: str
) -> None:
    """Refuse what would not commute with the group. `shifts` stands for a mean or a bias."""
    check_function("activation", activation, reference.ACTIVATIONS)
    one_of("pool", pool, reference.POOLS)
    if field.pointwise is Pointwise.CHANNELS:
        return
    if pool == "max":
        raise ValueError(f"pool='max' is not equivariant on {field.name} fields; use 'avg'")
    if field.pointwise is Pointwise.NONE and (shifts or activation != "none"):
        raise ValueError(
            f"a batch norm, bias or activation is not equivariant on {field.name} fields, whose "
            "channels the group mixes"
        )
    if activation != "none":
        check_samples(field, samples)


def pooled_size(size: Sequence[int]) -> tuple[int, ...]:
    return tuple(max(n // 2, 1) for n in size)


def check_samples(field: Representation, samples: int) -> None:
    most = max(MAX_SAMPLES, 4 * field.default_samples)
    if not field.size <= samples <= most:
        raise ValueError(
            f"samples must be from {field.size} to {most} for {field.name}, got {samples}"
        )


@dataclass(frozen=True, eq=False)
class FieldNormAct(Spec):
    op = "field_norm_act"
    parameters = (
        "Tensor x, Tensor? weight, Tensor? bias, Tensor? mean, Tensor? variance, Tensor? residual, "
        "str field, bool normalize, float eps, str activation, int samples, str pool"
    )
    returns = "(Tensor, Tensor)"
    constant_outputs = 1
    batch_axes = {"x": 0, "residual": 0}
    positive = ("variance",)

    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor | None
    variance: Tensor | None
    residual: Tensor | None
    field: Representation
    normalize: bool
    eps: float
    activation: str
    samples: int
    pool: str

    @classmethod
    def parse(cls, *args: Any) -> Self:
        x, weight, bias, mean, variance, residual, field, *options = args
        return cls(x, weight, bias, mean, variance, residual, representation(field), *options)

    def flat(self) -> tuple[Any, ...]:
        return tuple((vars(self) | {"field": self.field.name}).values())

    @property
    def fields(self) -> int:
        return self.x.shape[1] // self.field.size

    @property
    def batch_statistics(self) -> bool:
        return self.normalize and self.mean is None

    @property
    def sampled(self) -> bool:
        """Whether the activation acts on samples of each field."""
        return self.field.pointwise is Pointwise.SAMPLES and self.activation != "none"

    @property
    def has_kinks(self) -> bool:
        return has_kink(self.activation) or self.pool == "max"

    @property
    def output_shape(self) -> tuple[int, ...]:
        batch, channels, *sizes = self.x.shape
        return batch, channels, *(sizes if self.pool == "none" else pooled_size(sizes))

    def check(self) -> None:
        x, field = self.x, self.field
        shifts = self.normalize or self.bias is not None
        check_options(field, shifts, self.activation, self.samples, self.pool)
        checks.feature_map("x", x, field.group.ndim)
        if x.shape[1] % field.size:
            raise ValueError(
                f"x must have a multiple of {field.size} channels for {field.name} fields, "
                f"got {x.shape[1]}"
            )
        for name in ("weight", "bias", "mean", "variance"):
            checks.companion(name, getattr(self, name), x, (self.fields,))
        checks.companion("residual", self.residual, x, x.shape)
        given = self.mean is not None
        if given != (self.variance is not None) or (given and not self.normalize):
            raise ValueError("mean and variance must be given together, and only with normalize")
        if self.batch_statistics and x.shape[0] == 0:
            raise ValueError("x must hold at least one sample to take batch statistics from")
        if not self.eps >= 0:
            raise ValueError(f"eps must not be negative, got {self.eps}")

    def reference(self) -> tuple[Tensor, Tensor]:
        return reference.field_norm_act(**vars(self))


OP = Op(FieldNormAct)
_call = OP.call
