"""The convolutions."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, per_axis
from sanain_fast.escnn._lacking import refuse
from sanain_fast.escnn.nn.basis_expansion import Filters
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.rings import Cutoff, Widths, on_orbits, ring_filters
from sanain_fast.escnn.nn.weighted import Weighted
from sanain_fast.fusion import steps
from sanain_fast.ops.conv_transpose import check_output_padding

Axes = int | Sequence[int]


class Windowed(Weighted):
    """What a convolution and its transpose share."""

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        filters: Filters,
        padding: Axes,
        stride: Axes,
        groups: int,
        bias: bool,
        initialize: bool,
    ) -> None:
        super().__init__(in_type, out_type, filters, groups, bias, initialize)
        self.kernel_size, self.dilation = filters.kernel_size, filters.dilation
        self.padding, self.stride = padding, stride
        self._geometry()

    def _geometry(self) -> tuple[int, Sequence[int], Sequence[int], int]:
        stride = per_axis("stride", self.stride, self._ndim, 1)
        padding = per_axis("padding", self.padding, self._ndim, 0)
        return self.kernel_size, stride, padding, self.dilation

    def _span(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    def _trial_size(self) -> int:
        """The last window then ends on the padded edge."""
        _, stride, padding, _ = self._geometry()
        return self._span() + 2 * stride[0] * (padding[0] + 1) - 2 * padding[0]

    def _exported(self, kind: Any, **more: object) -> nn.Module:
        size, stride, padding, dilation = self._geometry()
        sizes = self.in_type.size, self.out_type.size, size, stride, padding
        more |= {"dilation": dilation, "groups": self.groups, "bias": self.bias is not None}
        return self._filled(kind(*sizes, **more, device="meta"))

    def extra_repr(self) -> str:
        return (
            f"{self.in_type}, {self.out_type}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        )


class Conv(Windowed):
    _starts_chains = True

    def __init__(self, *arguments: Any, padding_mode: str) -> None:
        one_of("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        super().__init__(*arguments)
        self.padding_mode = padding_mode

    def _steps(self) -> Sequence[steps.Step] | None:
        form = self.basisexpansion
        if form.repacks or self.padding_mode != "zeros":
            return None
        window = steps.Window(*self._geometry(), form.rings)
        source, target = form.fields
        weight, bias, offset = self._operands()
        return [steps.Conv(source, target, window, self.groups, weight, bias, offset)]

    def _run(self, x: Tensor) -> Tensor:
        form, (size, stride, padding, dilation) = self.basisexpansion, self._geometry()
        if self.padding_mode != "zeros":
            x = F.pad(x, [n for n in reversed(padding) for _ in range(2)], self.padding_mode)
            padding = [0] * self._ndim
        options: Any = *form.names, size, stride, padding, dilation, form.rings, self.groups
        weight, bias, offset = self._operands()
        y = ops.steerable_conv(form.sources.pack(x), weight, bias, *options)
        return steps.with_offset(form.targets.unpack(y), offset)

    def _output_size(self, size: Sequence[int]) -> Sequence[int]:
        axes = zip(size, *self._geometry()[1:3], strict=True)
        return [(n + 2 * pad - self._span()) // step + 1 for n, step, pad in axes]

    def _plain(self) -> nn.Module:
        kind = nn.Conv2d if self._ndim == 2 else nn.Conv3d
        return self._exported(kind, padding_mode=self.padding_mode)


class ConvTransposed(Windowed):
    _transposed = True

    def __init__(self, *arguments: Any, output_padding: Axes) -> None:
        super().__init__(*arguments)
        self.output_padding = output_padding
        check_output_padding(self._extra(), self._geometry()[1])

    def _extra(self) -> Sequence[int]:
        return per_axis("output_padding", self.output_padding, self._ndim, 0)

    def _run(self, x: Tensor) -> Tensor:
        form = self.basisexpansion
        options: Any = *form.names[::-1], *self._geometry(), form.rings, self.groups, self._extra()
        weight, bias, offset = self._operands()
        y = ops.conv_transpose(form.targets.pack(x), weight, bias, *options)
        return steps.with_offset(form.sources.unpack(y), offset)

    def _output_size(self, size: Sequence[int]) -> Sequence[int]:
        axes = zip(size, *self._geometry()[1:3], self._extra(), strict=True)
        return [(n - 1) * step - 2 * pad + self._span() + more for n, step, pad, more in axes]

    def _plain(self) -> nn.Module:
        kind = nn.ConvTranspose2d if self._ndim == 2 else nn.ConvTranspose3d
        return self._exported(kind, output_padding=self._extra())


class R2Conv(Conv):
    """A steerable convolution of images.

    `recompute` and `maximum_offset` have no effect, and `basis_filter` must be None.
    """

    _dimensions = (2,)

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int,
        padding: Axes = 0,
        stride: Axes = 1,
        dilation: int = 1,
        padding_mode: str = "zeros",
        groups: int = 1,
        bias: bool = True,
        sigma: Widths = None,
        frequencies_cutoff: Cutoff = None,
        rings: Sequence[float] | None = None,
        maximum_offset: int | None = None,
        recompute: bool = False,
        basis_filter: None = None,
        initialize: bool = True,
    ) -> None:
        refuse(basis_filter=basis_filter)
        filters = ring_filters(in_type, kernel_size, dilation, sigma, frequencies_cutoff, rings)
        rest = filters, padding, stride, groups, bias, initialize
        super().__init__(in_type, out_type, *rest, padding_mode=padding_mode)


class R3Conv(Conv):
    """The same for volumes."""

    _dimensions = (3,)

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int,
        padding: Axes = 0,
        stride: Axes = 1,
        dilation: int = 1,
        padding_mode: str = "zeros",
        groups: int = 1,
        bias: bool = True,
        sigma: Widths = None,
        frequencies_cutoff: Cutoff = None,
        rings: Sequence[float] | None = None,
        recompute: bool = False,
        basis_filter: None = None,
        initialize: bool = True,
    ) -> None:
        refuse(basis_filter=basis_filter)
        filters = ring_filters(in_type, kernel_size, dilation, sigma, frequencies_cutoff, rings)
        rest = filters, padding, stride, groups, bias, initialize
        super().__init__(in_type, out_type, *rest, padding_mode=padding_mode)


class R3IcoConv(R3Conv):
    """An `R3Conv` on `icoOnR3()` whose rings are bumps at the corners of a solid."""

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int,
        padding: Axes = 0,
        stride: Axes = 1,
        dilation: int = 1,
        padding_mode: str = "zeros",
        groups: int = 1,
        bias: bool = True,
        samples: str = "ico",
        sigma: Widths = None,
        rings: Sequence[float] | None = None,
        recompute: bool = False,
        basis_filter: None = None,
        initialize: bool = True,
    ) -> None:
        refuse(basis_filter=basis_filter)
        filters = ring_filters(in_type, kernel_size, dilation, sigma, None, rings)
        rest = on_orbits(in_type, filters, samples), padding, stride, groups, bias, initialize
        Conv.__init__(self, in_type, out_type, *rest, padding_mode=padding_mode)


class R2ConvTransposed(ConvTransposed):
    """The transpose of an `R2Conv`. `output_padding` must be below the stride."""

    _dimensions = (2,)

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int,
        padding: Axes = 0,
        output_padding: Axes = 0,
        stride: Axes = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        sigma: Widths = None,
        frequencies_cutoff: Cutoff = None,
        rings: Sequence[float] | None = None,
        maximum_offset: int | None = None,
        recompute: bool = False,
        basis_filter: None = None,
        initialize: bool = True,
    ) -> None:
        refuse(basis_filter=basis_filter)
        filters = ring_filters(in_type, kernel_size, dilation, sigma, frequencies_cutoff, rings)
        rest = filters, padding, stride, groups, bias, initialize
        super().__init__(in_type, out_type, *rest, output_padding=output_padding)


class R3ConvTransposed(R2ConvTransposed):
    """The transpose of an `R3Conv`."""

    _dimensions = (3,)


class R3IcoConvTransposed(ConvTransposed):
    """The transpose of an `R3IcoConv`."""

    _dimensions = (3,)

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int,
        padding: Axes = 0,
        output_padding: Axes = 0,
        stride: Axes = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        samples: str = "ico",
        sigma: Widths = None,
        rings: Sequence[float] | None = None,
        recompute: bool = False,
        basis_filter: None = None,
        initialize: bool = True,
    ) -> None:
        refuse(basis_filter=basis_filter)
        filters = ring_filters(in_type, kernel_size, dilation, sigma, None, rings)
        rest = on_orbits(in_type, filters, samples), padding, stride, groups, bias, initialize
        super().__init__(in_type, out_type, *rest, output_padding=output_padding)
