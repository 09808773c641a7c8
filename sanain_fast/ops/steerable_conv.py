"""The op `steerable_conv`."""

from collections.abc import Sequence

from torch import Tensor

from sanain_fast._checks import per_axis
from sanain_fast.ops import checks
from sanain_fast.ops.registry import Op
from sanain_fast.reference import steerable_conv as reference
from sanain_fast.steerable.basis import filter_basis

OPTIONS = "str source, str target, int kernel_size, int[] stride, int[] padding, int dilation"


def steerable_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
) -> Tensor:
    """Convolve with a weighted sum of steerable basis filters.

    Args:
        x: [batch, input fields · field size, *spatial].
        weight: [output fields, input fields, basis filters].
        bias: [output fields], added to each field's invariant part.
        source: the input's `FieldType.field`, such as "C8.regular".
        target: the output's.
        kernel_size: the same along every axis.
        stride: one entry an axis.
        padding: zeros on both sides, one entry an axis.
        dilation: the same along every axis.
    """
    return _call(x, weight, bias, source, target, kernel_size, stride, padding, dilation)


def check(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
) -> None:
    basis = filter_basis(source, target, kernel_size, dilation)
    checks.feature_map("x", x, basis.ndim)
    if weight.ndim != 3 or weight.numel() == 0:
        raise ValueError(
            f"weight must have shape [output fields, input fields, {len(basis)}], "
            f"got {list(weight.shape)}"
        )
    fields_out, fields_in = weight.shape[:2]
    if x.shape[1] != fields_in * basis.source.size:
        raise ValueError(
            f"x must have {fields_in * basis.source.size} channels ({fields_in} × {source}), "
            f"got {x.shape[1]} in shape {list(x.shape)}"
        )
    checks.companion("weight", weight, x, (fields_out, fields_in, len(basis)))
    checks.companion("bias", bias, x, (fields_out,))
    per_axis("stride", stride, basis.ndim, 1)
    per_axis("padding", padding, basis.ndim, 0)
    reach = dilation * (kernel_size - 1) + 1
    if any(size + 2 * pad < reach for size, pad in zip(x.shape[2:], padding, strict=True)):
        raise ValueError(
            f"x of size {list(x.shape[2:])} with padding {list(padding)} is smaller than the "
            f"filter, which spans {reach}"
        )


OP = Op(
    "steerable_conv",
    f"Tensor x, Tensor weight, Tensor? bias, {OPTIONS}",
    "Tensor",
    check,
    reference.steerable_conv,
    autocast=True,
)
_call = OP.overload
