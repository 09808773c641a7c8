"""The convolutions and the linear layer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import number, one_of, per_axis, whole_number
from sanain_fast.escnn._lacking import lacks, refuse
from sanain_fast.escnn.nn import init
from sanain_fast.escnn.nn._tables import Invariants
from sanain_fast.escnn.nn.basis_expansion import BasisExpansion, Filters, expansion
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import Layer, checked_type
from sanain_fast.fusion import steps
from sanain_fast.ops.conv_transpose import check_output_padding
from sanain_fast.steerable.basis import Ring, default_rings

Axes = int | Sequence[int]
Cutoff = float | str | Callable[[float], float] | None
Widths = float | Sequence[float] | None

_ORBITS = {"ico": 20, "dodeca": 12, "icosidodeca": 30}


def _filters(
    fields: FieldType,
    kernel_size: int,
    dilation: int,
    sigma: Widths,
    cutoff: Cutoff,
    radii: Sequence[float] | None,
) -> Filters:
    """Read the arguments by which escnn shapes its rings."""
    whole_number("kernel_size", kernel_size, 1), whole_number("dilation", dilation, 1)
    group = checked_type("in_type", fields).gspace._group
    usual = default_rings(group, kernel_size, dilation)
    radii = [ring.radius for ring in usual] if radii is None else radii
    if sigma is None:
        sigma = [0.6 if radius else 0.005 for radius in radii[:-1]] + [0.4 if radii[-1] else 0.005]
    widths = sigma if isinstance(sigma, Sequence) else [sigma] * len(radii)
    if len(widths) != len(radii) or min(widths) <= 0:
        raise ValueError(f"sigma must be above 0 for each of the {len(radii)} rings, got {sigma}")

    def highest(radius: Any) -> float:
        if callable(cutoff):
            return cutoff(radius)
        if cutoff in (None, -1, "default1"):
            return group.highest_frequency(radius, kernel_size)
        if isinstance(cutoff, str) or cutoff is None or cutoff < 0:
            raise lacks(f"frequencies_cutoff={cutoff!r}. A function of the radius can replace it")
        return cutoff * radius

    rings = tuple(
        Ring(number("a ring's radius", radius, 0), float(width), math.floor(highest(radius)))
        for radius, width in zip(radii, widths, strict=True)
    )
    return Filters(kernel_size, dilation, () if rings == usual else rings)


def _on_orbits(fields: FieldType, filters: Filters, samples: str) -> Filters:
    one_of("samples", samples, _ORBITS)
    if (group := fields.gspace._group).name != "I":
        raise ValueError(f"this layer needs the space icoOnR3(), got {fields.gspace}")
    rings = filters.rings or default_rings(group, filters.kernel_size, filters.dilation)
    return filters._replace(rings=rings, orbit=_ORBITS[samples])


class Weighted(Layer):
    """A layer whose `weights` are those of our own basis filters.

    They are stored as `coefficients`, so that no checkpoint of escnn's is taken for them.
    """

    _transposed = False

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        filters: Filters,
        groups: int,
        bias: bool,
        initialize: bool,
    ) -> None:
        super().__init__(in_type, out_type)
        if in_type.gspace != out_type.gspace:
            raise ValueError(f"the types must share a space, got {in_type} and {out_type}")
        if not type(self).expand_parameters.__module__.startswith("sanain_fast."):
            raise lacks("a way to override expand_parameters, since no layer expands its filter")
        self.groups = whole_number("groups", groups, 1)
        ends = (out_type, in_type) if self._transposed else (in_type, out_type)
        self.basisexpansion: BasisExpansion = expansion(*ends, filters, groups, self._transposed)
        self.coefficients = nn.Parameter(torch.zeros(self.basisexpansion.dimension()))
        self.bias: nn.Parameter | None = None
        self._bias_factor = 0.0  # turns the bias into that of the ops, if they can add it
        if bias and (invariants := Invariants(out_type)).count:
            self._invariants = invariants
            self.bias = nn.Parameter(torch.zeros(invariants.count))
            if self.basisexpansion.is_uniform and invariants.count == len(out_type):
                ours = out_type._fields()[0].invariant
                self._bias_factor = float(out_type.representations[0]._invariants[0] @ ours)
                self._bias_factor /= float(ours @ ours)
        if initialize:
            init.generalized_he_init(self.coefficients, self.basisexpansion)

    @property
    def weights(self) -> nn.Parameter:
        return self.coefficients

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}weights" in state_dict:  # `strict=False` would leave the layer as it was drawn
            raise RuntimeError(
                f"{prefix}weights belongs to escnn's basis, and this layer has another. Load the "
                "checkpoint into the escnn model, and call sanain_fast.escnn.transfer_weights"
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _channel_bias(self) -> Tensor | None:
        return None if self.bias is None else self._invariants.to_channels(self.bias)

    def expand_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias as torch's own layer takes them."""
        return self.basisexpansion.dense(self.coefficients), self._channel_bias()

    def _filled(self, layer: nn.Module) -> nn.Module:
        weight, bias = self.expand_parameters()
        layer.weight = nn.Parameter(weight)
        if bias is not None:
            layer.bias = nn.Parameter(bias)
        return layer

    def _operands(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the ops' weight and bias, and else an offset for each channel."""
        weight = self.basisexpansion.bundled(self.coefficients)
        if self.bias is not None and self._bias_factor:
            return weight, self.bias * self._bias_factor, None
        return weight, None, self._channel_bias()


class Linear(Weighted):
    """A linear map of [batch, channels], on a space from `no_base_space`."""

    _dimensions = (0,)

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        bias: bool = True,
        basisexpansion: str = "blocks",
        recompute: bool = False,
        initialize: bool = True,
    ) -> None:
        one_of("basisexpansion", basisexpansion, ["blocks"])
        super().__init__(in_type, out_type, Filters(), 1, bias, initialize)

    def expand_parameters(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = super().expand_parameters()
        return weight.flatten(1), bias

    def _run(self, x: Tensor) -> Tensor:
        form = self.basisexpansion
        options: Any = *form.names, 1, (1, 1, 1), (0, 0, 0), 1
        row = form.sources.pack(x.T[None, :, None, None])  # the kernels vectorise along pixels
        weight, bias, offset = self._operands()
        y = form.targets.unpack(ops.steerable_conv(row, weight, bias, *options))
        return steps.with_offset(y.flatten(2)[0].T.contiguous(), offset)

    def _plain(self) -> nn.Module:
        sizes = self.in_type.size, self.out_type.size
        return self._filled(nn.Linear(*sizes, self.bias is not None, device="meta"))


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
        filters = _filters(in_type, kernel_size, dilation, sigma, frequencies_cutoff, rings)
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
        filters = _filters(in_type, kernel_size, dilation, sigma, frequencies_cutoff, rings)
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
        filters = _filters(in_type, kernel_size, dilation, sigma, None, rings)
        rest = _on_orbits(in_type, filters, samples), padding, stride, groups, bias, initialize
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
        filters = _filters(in_type, kernel_size, dilation, sigma, frequencies_cutoff, rings)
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
        filters = _filters(in_type, kernel_size, dilation, sigma, None, rings)
        rest = _on_orbits(in_type, filters, samples), padding, stride, groups, bias, initialize
        super().__init__(in_type, out_type, *rest, output_padding=output_padding)
