"""The steerable convolution, its transpose, and the linear map."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, per_axis, whole_number
from sanain_fast.fusion.plan import run_steps
from sanain_fast.fusion.steps import Conv, Fields, Foreign, Step, Window
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import table
from sanain_fast.ops.conv_transpose import check_output_padding
from sanain_fast.steerable.basis import Basis, Ring, default_rings, filter_basis
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.representation import representation

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _padding_named(name: str, spans: Sequence[int], stride: Sequence[int]) -> list[int]:
    one_of("padding", name, ("same", "valid"))
    if name == "valid":
        return [0] * len(spans)
    if max(stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, got {tuple(stride)}")
    if not all(span % 2 for span in spans):
        raise ValueError(
            f"padding='same' would pad one side more than the other for a filter that spans "
            f"{tuple(spans)} pixels, which is not equivariant. Use an odd kernel_size"
        )
    return [span // 2 for span in spans]


def _padded(x: Tensor, fields: Fields, padding: Sequence[int], mode: str) -> Tensor:
    fields.check(x)
    for size, amount in zip(x.shape[2:], padding, strict=True):
        if mode != "replicate" and size < (least := amount + (mode == "reflect")):
            raise ValueError(
                f"padding_mode={mode!r} with padding {amount} needs at least {least} pixels along "
                f"the axis, got x of size {list(x.shape[2:])}"
            )
    return F.pad(x, [amount for amount in padding[::-1] for _ in range(2)], mode)


class _Conv(SteerableLayer):
    _transposed = False
    padding_mode = "zeros"

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int],
        padding: int | Sequence[int] | str,
        dilation: int,
        bias: bool,
        groups: int,
        frequency_cutoff: int | None,
    ) -> None:
        super().__init__(in_type, out_type)
        shape = per_axis("kernel_size", kernel_size, self._ndim, 1)
        self.kernel_size = shape[0] if len(set(shape)) == 1 else shape
        self.stride = per_axis("stride", stride, self._ndim, 1)
        self.dilation = whole_number("dilation", dilation, 1)
        if isinstance(padding, str):
            spans = [self.dilation * (taps - 1) + 1 for taps in shape]
            padding = _padding_named(padding, spans, self.stride)
        self.padding = per_axis("padding", padding, self._ndim, 0)
        self.groups = whole_number("groups", groups, 1)
        if in_type.count % groups or out_type.count % groups:
            raise ValueError(
                f"groups must divide the {in_type.count} input fields and the {out_type.count} "
                f"output fields, got {groups}"
            )
        self._rings: tuple[Ring, ...] = ()
        self._numbers: tuple[float, ...] = ()  # those of the rings, as the ops take them
        if frequency_cutoff is not None:
            self._cut_off(whole_number("frequency_cutoff", frequency_cutoff, 0), max(shape[-2:]))
        self._target = out_type.field
        self._target_fields = Fields.of(out_type.field, out_type.count)
        first, second = (in_type, out_type) if self._transposed else (out_type, in_type)
        filters = len(self._basis())
        self.weight = nn.Parameter(torch.empty(first.count, second.count // groups, filters))

        invariants = representation(self._target).invariants
        biases = out_type.count, *([len(invariants)] if len(invariants) > 1 else [])
        self.bias = nn.Parameter(torch.empty(biases)) if bias and len(invariants) else None
        if len(invariants) > 1:
            self._invariants = table(invariants)
        self.reset_parameters()

    def _cut_off(self, highest: int, size: int) -> None:
        if highest > 3 * size:
            raise ValueError(
                f"frequency_cutoff must be at most {3 * size} for a kernel of {size}, got {highest}"
            )
        rings = default_rings(group_named(self.in_type.group), size, self.dilation)
        self._rings = tuple(r._replace(highest_frequency=highest) if r.radius else r for r in rings)
        self._numbers = tuple(float(number) for ring in self._rings for number in ring)

    def _basis(self) -> Basis:
        ends = (self._target, self._field) if self._transposed else (self._field, self._target)
        return filter_basis(*ends, self.kernel_size, self.dilation, self._rings)

    def _fan_in(self) -> Array:
        return self._basis().fan_in

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw weights that keep the variance of white noise, in every irrep."""
        fan_in = self.weight.new_tensor(self._fan_in() * (self.in_type.count // self.groups))
        self.weight.normal_().mul_(fan_in.rsqrt())
        if self.bias is not None:
            self.bias.zero_()

    def _options(self) -> tuple[Any, ...]:
        return self._field, self._target, *self._window()[:4]

    def _window(self) -> Window:
        """The ops pad only with zeros. `_pad` comes before them for any other mode."""
        zeros = self.padding if self.padding_mode == "zeros" else (0,) * self._ndim
        return Window(self.kernel_size, self.stride, zeros, self.dilation, self._numbers)

    def _pad(self) -> Callable[[Tensor], Tensor] | None:
        if self.padding_mode == "zeros" or not any(self.padding):
            return None
        return partial(_padded, fields=self._fields, padding=self.padding, mode=self.padding_mode)

    def _operands(self) -> tuple[Tensor, Tensor | None]:
        """The ops take one bias a field. `_biased` adds those of a field that has several."""
        return self.weight, self.bias if self.bias is not None and self.bias.ndim == 1 else None

    def _biased(self, y: Tensor) -> Tensor:
        if self.bias is None or self.bias.ndim == 1:
            return y
        offset = (self.bias[..., None] * self._invariants).sum(1).to(y.dtype)
        return y + offset.view(-1, *[1] * self._ndim)

    def _convolve(self, x: Tensor) -> Tensor:
        if (pad := self._pad()) is not None:
            x = pad(x)
        options: Any = *self._options(), self._numbers, self.groups
        return self._biased(ops.steerable_conv(x, *self._operands(), *options))

    def extra_repr(self) -> str:
        text = (
            f"{super().extra_repr()}, {self.out_type.count} × {self._target}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, bias={self.bias is not None}"
        )
        if self.groups > 1:
            text += f", groups={self.groups}"
        if self.padding_mode != "zeros":
            text += f", padding_mode={self.padding_mode}"
        return text


class SteerableConv(_Conv):
    """A convolution that commutes with the group of its field types, in the plane or in space.

    A stride keeps quarter turns exact only where the last window ends on the padded edge, as it
    does for an odd kernel on an odd size. `Downsample` is exact at every size.

    Args:
        in_type: the input's fields.
        out_type: the result's fields, of the same group.
        kernel_size: 1, or 3 to 9; at most 7 in 3D. It may differ along axes that the group does not
            mix, such as (1, 3, 3) for "C8z".
        stride: one for all axes, or one an axis.
        padding: on both sides, likewise. "same" keeps the size, and "valid" is 0.
        dilation: the same along every axis.
        bias: whether to add a bias to the parts of each field that the group leaves alone. A vector
            has none.
        groups: into how many equal runs the fields are cut, each of which is convolved by itself.
            With one field a run, the layer is depthwise.
        frequency_cutoff: the highest angular frequency on each ring of the filters. By default it
            grows with the ring's radius, as in escnn.
        padding_mode: "zeros", "reflect", "replicate" or "circular", as in torch.
    """

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int = 1,
        bias: bool = True,
        *,
        groups: int = 1,
        frequency_cutoff: int | None = None,
        padding_mode: str = "zeros",
    ) -> None:
        one_of("padding_mode", padding_mode, PADDING_MODES)
        geometry = kernel_size, stride, padding, dilation
        super().__init__(in_type, out_type, *geometry, bias, groups, frequency_cutoff)
        self.padding_mode = padding_mode

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        if second_input or (self.bias is not None and self.bias.ndim > 1):
            return None
        ends = self._fields, self._target_fields
        conv = Conv(*ends, self._window(), self.groups, self.weight, self.bias)
        pad = self._pad()
        return [conv] if pad is None else [Foreign(pad), conv]

    def forward(self, x: Tensor, _scale: Tensor | None = None, _fill: str = "zeros") -> Tensor:
        # A backbone's first layer gets SANAIN's stretches too, and returns the copies as a batch.
        one_bias = self.bias is None or self.bias.ndim == 1
        if _scale is None:
            return run_steps(self, x) if one_bias else self._convolve(x)
        plain = isinstance(self.kernel_size, int) and self.groups == 1 and not self._rings
        if not (one_bias and plain) or self._pad() is not None:
            return self._convolve(ops.warp_copies(x, _scale, _fill).flatten(0, 1))
        options: Any = *self._options(), False, _fill
        return ops.warp_conv(x, _scale, self.weight, self.bias, *options).flatten(0, 1)


class SteerableConvTranspose(_Conv):
    """The transpose of a `SteerableConv`, whose stride enlarges the map.

    Along each axis, n pixels become (n - 1)·stride - 2·padding + dilation·(kernel_size - 1) + 1 +
    output_padding. `output_padding` is added at the end of an axis only, so quarter turns are exact
    only without it. `Upsample` is exact at every size. The other arguments are those of
    `SteerableConv`.
    """

    _transposed = True

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int = 1,
        bias: bool = True,
        *,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        frequency_cutoff: int | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(in_type, out_type, *geometry, bias, groups, frequency_cutoff)
        self.output_padding = per_axis("output_padding", output_padding, self._ndim, 0)
        check_output_padding(self.output_padding, self.stride)

    def _fan_in(self) -> Array:
        """A filter adds unit variance to each component of the convolution's output irrep."""
        basis = self._basis()
        gains = [len(c.tensor) / c.tensor.shape[1] for c in basis.couplings]
        return basis.adjoint.fan_in * gains / math.prod(self.stride)

    def forward(self, x: Tensor) -> Tensor:
        options: Any = *self._options(), self._numbers, self.groups, self.output_padding
        return self._biased(ops.conv_transpose(x, *self._operands(), *options))


class Linear(_Conv):
    """A linear map of [batch, channels] that commutes with the group.

    On a feature map it acts on each pixel, as a `SteerableConv` of size 1. Only equal irreps are
    joined, so the two types must share one. `bias` is that of `SteerableConv`.
    """

    def __init__(self, in_type: FieldType, out_type: FieldType, bias: bool = True) -> None:
        super().__init__(in_type, out_type, 1, 1, 0, 1, bias, 1, None)

    def forward(self, x: Tensor) -> Tensor:
        self._check_pixelwise(x)
        if x.ndim > 2:
            return self._convolve(x)
        if x.shape[0] == 0:
            return self._convolve(x[..., *[None] * self._ndim]).flatten(1)
        row = x.T[None, :, *[None] * (self._ndim - 1)]  # the kernels vectorise along pixels
        return self._convolve(row).flatten(2)[0].T.contiguous()

    def extra_repr(self) -> str:
        result = f"{self.out_type.count} × {self._target}"
        return f"{SteerableLayer.extra_repr(self)}, {result}, bias={self.bias is not None}"
