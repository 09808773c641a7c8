"""The steerable convolution, its transpose, the patch embedding and the linear map."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, per_axis, whole_number
from sanain_fast.fusion.plan import run_steps
from sanain_fast.fusion.steps import Conv, Fields, Foreign, Step, Window
from sanain_fast.nn.by_kind import ConvByKind
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import Indices, table
from sanain_fast.ops.conv_transpose import check_output_padding
from sanain_fast.ops.steerable_conv import LARGEST_UNROLLED
from sanain_fast.reference._tensors import split_axis
from sanain_fast.reference.warp_conv import stack_moments
from sanain_fast.steerable.basis import WHOLE_KERNEL, Basis, Ring, default_rings, filter_basis
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.long_sums import BlockBasis, block_basis, is_long
from sanain_fast.steerable.representation import Representation, representation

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


def _bias_shares(field: Representation) -> tuple[Indices, Tensor]:
    """Return as [channel, n] which of a field's biases each channel takes, and how much of each."""
    counts = [len(term.invariants) for term, _ in field.summands]
    biases, shares = np.zeros((field.size, max(counts)), int), np.zeros((field.size, max(counts)))
    for (term, channels), first, count in zip(
        field.summands, np.cumsum(counts) - counts, counts, strict=True
    ):
        biases[channels, :count] = first + np.arange(count)
        shares[channels, :count] = term.invariants.T
    # A field's only bias is scaled as the ops scale it.
    return Indices(biases), table(field.invariant[:, None] if sum(counts) == 1 else shares)


class _Conv(SteerableLayer):
    _transposed = False
    _rings: tuple[Ring, ...] = ()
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
        if frequency_cutoff is not None:
            self._cut_off(whole_number("frequency_cutoff", frequency_cutoff, 0), max(shape[-2:]))
        self._numbers = tuple(float(number) for ring in self._rings for number in ring)
        self._target = out_type.field
        self._target_fields = Fields.of(out_type.field, out_type.count)
        self._by_kind = None
        if is_long(representation(self._field)) or is_long(representation(self._target)):
            blocks = self._block_basis()
            self._by_kind = ConvByKind(in_type, out_type, blocks, self._transposed)
            filters = blocks.filters
        else:
            filters = len(self._basis())
        first, second = (in_type, out_type) if self._transposed else (out_type, in_type)
        self.weight = nn.Parameter(torch.empty(first.count, second.count // groups, filters))

        target = representation(self._target)
        invariants = sum(len(term.invariants) for term, _ in target.summands)
        biases = out_type.count, *([invariants] if invariants > 1 else [])
        self.bias = nn.Parameter(torch.empty(biases)) if bias and invariants else None
        # The ops take one bias a field. `_convolve` itself adds those of a field that has several.
        self._is_one_op = self._by_kind is None and (self.bias is None or invariants == 1)
        if self.bias is not None and not self._is_one_op:
            self._biases, self._shares = _bias_shares(target)
        self.reset_parameters()

    def _cut_off(self, highest: int, size: int) -> None:
        if highest > 3 * size:
            raise ValueError(
                f"frequency_cutoff must be at most {3 * size} for a kernel of {size}, got {highest}"
            )
        rings = default_rings(group_named(self.in_type.group), size, self.dilation)
        self._rings = tuple(r._replace(highest_frequency=highest) if r.radius else r for r in rings)

    def _ends(self) -> tuple[str, str]:
        """Return the source and the target of the basis."""
        return (self._target, self._field) if self._transposed else (self._field, self._target)

    def _basis(self) -> Basis:
        return filter_basis(*self._ends(), self.kernel_size, self.dilation, self._rings)

    def _block_basis(self) -> BlockBasis:
        source, target = map(representation, self._ends())
        shape = per_axis("kernel_size", self.kernel_size, self._ndim, 1)
        return block_basis(source, target, shape, self.dilation, self._rings)

    def _fan_in(self) -> Array:
        if self._by_kind is not None:
            return self._block_basis().fan_in(self._transposed)
        return self._basis().transposed_fan_in if self._transposed else self._basis().fan_in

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

    def _op(
        self, x: Tensor, weight: Tensor, source: str, target: str, bias: Tensor | None = None
    ) -> Tensor:
        return ops.steerable_conv(x, weight, bias, source, target, *self._window(), self.groups)

    def _convolve(self, x: Tensor) -> Tensor:
        if (pad := self._pad()) is not None:
            x = pad(x)
        if self._is_one_op:
            return self._op(x, self.weight, self._field, self._target, self.bias)
        if self._by_kind is None:
            y = self._op(x, self.weight, self._field, self._target)
        else:
            self._check(x)
            y = self._by_kind(x, self.weight, self._op)
        if self.bias is None:
            return y
        biases = self.bias.view(self.bias.shape[0], -1)[:, self._biases.on(y)]
        return y + (biases * self._shares).sum(2).to(y.dtype).view(-1, *[1] * self._ndim)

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
        kernel_size: up to 16, or 7 in 3D. It may differ along axes that the group does not mix,
            such as (1, 3, 3) for "C8z".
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
        if second_input or not self._is_one_op:
            return None
        ends = self._fields, self._target_fields
        conv = Conv(*ends, self._window(), self.groups, self.weight, self.bias)
        pad = self._pad()
        return [conv] if pad is None else [Foreign(pad), conv]

    def forward(self, x: Tensor, _scale: Tensor | None = None, _fill: str = "zeros") -> Tensor:
        # A backbone's first layer gets SANAIN's stretches too, and returns the copies as a batch.
        if _scale is None:
            return run_steps(self, x) if self._is_one_op else self._convolve(x)
        return self._on_copies(x, _scale, _fill).flatten(0, 1)

    def _on_copies(self, x: Tensor, scale: Tensor, fill: str, moments: bool = False) -> Tensor:
        """`warp_conv`, for any options."""
        modest = isinstance(self.kernel_size, int) and self.kernel_size <= LARGEST_UNROLLED
        plain = modest and self.groups == 1 and not self._rings
        if not (self._is_one_op and plain) or self._pad() is not None:
            y = self._convolve(ops.warp_copies(x, scale, fill).flatten(0, 1))
            y = split_axis(y, 0, scale.shape[:2])
            return stack_moments(y) if moments else y
        options: Any = *self._options(), moments, fill
        return ops.warp_conv(x, scale, self.weight, self.bias, *options)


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
        return super()._fan_in() / math.prod(self.stride)

    def _op(
        self, x: Tensor, weight: Tensor, source: str, target: str, bias: Tensor | None = None
    ) -> Tensor:
        options: Any = *self._window(), self.groups, self.output_padding
        return ops.conv_transpose(x, weight, bias, source, target, *options)

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(x)


class PatchEmbedding(_Conv):
    """Cut a map into patches, and make one pixel of each, as a vision transformer's stem does.

    This is a convolution whose stride is its size. But the filters of a `SteerableConv` are round,
    and these see every pixel of a patch, in every way that commutes with the grid's own turns and
    mirrors. The patches must fill the input, since those would otherwise move their borders.

    Args:
        in_type: the input's fields.
        out_type: the result's fields, of the same group.
        patch_size: up to 16 pixels a side, and 512 in all. It may differ along axes that the group
            does not mix.
        bias: as in `SteerableConv`.
    """

    _rings = WHOLE_KERNEL

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        patch_size: int | Sequence[int],
        bias: bool = True,
    ) -> None:
        super().__init__(in_type, out_type, patch_size, patch_size, 0, 1, bias, 1, None)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        if any(size % side for size, side in zip(x.shape[2:], self.stride, strict=True)):
            raise ValueError(
                f"patches of {list(self.stride)} must fill x, got the size {list(x.shape[2:])}"
            )
        return self._convolve(x)

    def extra_repr(self) -> str:
        options = f"patch_size={self.kernel_size}, bias={self.bias is not None}"
        result = f"{self.out_type.count} × {self._target}"
        return f"{SteerableLayer.extra_repr(self)}, {result}, {options}"


class Linear(_Conv):
    """An equivariant linear map of [batch, channels], or of [batch, tokens, channels].

    On a feature map it acts on each pixel, as a `SteerableConv` of size 1. Only equal irreps are
    joined, so the two types must share one. `bias` is that of `SteerableConv`.
    """

    def __init__(self, in_type: FieldType, out_type: FieldType, bias: bool = True) -> None:
        super().__init__(in_type, out_type, 1, 1, 0, 1, bias, 1, None)

    def forward(self, x: Tensor) -> Tensor:
        if self._are_tokens(x):
            y = self._of_rows(x.flatten(0, 1))
            return y.view(*x.shape[:2], y.shape[1])
        self._check_pixelwise(x)
        return self._convolve(x) if x.ndim > 2 else self._of_rows(x)

    def _of_rows(self, x: Tensor) -> Tensor:
        if x.shape[0] == 0:
            return self._convolve(x[..., *[None] * self._ndim]).flatten(1)
        row = x.T[None, :, *[None] * (self._ndim - 1)]  # the kernels vectorise along pixels
        return self._convolve(row).flatten(2)[0].T.contiguous()

    def extra_repr(self) -> str:
        result = f"{self.out_type.count} × {self._target}"
        return f"{SteerableLayer.extra_repr(self)}, {result}, bias={self.bias is not None}"
