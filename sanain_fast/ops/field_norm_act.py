"""The op `field_norm_act`."""

from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops import checks
from sanain_fast.ops.registry import Op
from sanain_fast.reference import field_norm_act as reference
from sanain_fast.steerable.fields import representation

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
        activation: "none", "relu" or "elu".
        samples: at how many angles the activation is applied to regular SO2 fields.
        pool: "none", "avg" or "max". Halves each axis, with a window of 2 on even sizes and 3 on
            odd ones.

    Returns:
        The result, and the batch's mean and variance as [2, fields] in float32 or wider, which is
        empty unless they were computed.
    """
    tensors = (x, weight, bias, mean, variance, residual)
    y, statistics = _call(*tensors, field, normalize, eps, activation, samples, pool)
    return y, statistics


def check_options(field: str, activation: str, samples: int, pool: str) -> None:
    one_of("activation", activation, reference.ACTIVATIONS)
    one_of("pool", pool, reference.POOLS)
    fields = representation(field)
    if fields.permutes:
        return
    if pool == "max":
        raise ValueError(f"pool='max' is not equivariant on {field} fields; use 'avg'")
    if activation != "none" and not fields.size <= samples <= MAX_SAMPLES:
        raise ValueError(
            f"samples must be from {fields.size} to {MAX_SAMPLES} for {field}, got {samples}"
        )


def check(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    residual: Tensor | None,
    field: str,
    normalize: bool,
    eps: float,
    activation: str,
    samples: int,
    pool: str,
) -> None:
    check_options(field, activation, samples, pool)
    fields = representation(field)
    checks.feature_map("x", x, fields.group.ndim)
    if x.shape[1] % fields.size:
        raise ValueError(
            f"x must have a multiple of {fields.size} channels for {field} fields, got {x.shape[1]}"
        )
    for name, tensor in dict(weight=weight, bias=bias, mean=mean, variance=variance).items():
        checks.companion(name, tensor, x, (x.shape[1] // fields.size,))
    checks.companion("residual", residual, x, x.shape)
    if (mean is None) != (variance is None) or (mean is not None and not normalize):
        raise ValueError("mean and variance must be given together, and only with normalize")
    if normalize and mean is None and x.shape[0] == 0:
        raise ValueError("x must hold at least one sample to take batch statistics from")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, got {eps}")


OP = Op(
    "field_norm_act",
    "Tensor x, Tensor? weight, Tensor? bias, Tensor? mean, Tensor? variance, Tensor? residual, "
    "str field, bool normalize, float eps, str activation, int samples, str pool",
    "(Tensor, Tensor)",
    check,
    reference.field_norm_act,
    constant_outputs=1,
)
_call = OP.overload
