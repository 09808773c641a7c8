"""The convolutions, each as one call of ours."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion import held, steps
from sanain_fast.fusion.held import Typed
from sanain_fast.fusion.steps import Step
from sanain_fast.interop import peers
from sanain_fast.interop.basis.bundles import Bundled, Bundles, Family, bundled
from sanain_fast.interop.basis.factoring import Filters, Side
from sanain_fast.interop.basis.fields import any_group, translated
from sanain_fast.interop.basis.fitted import Fit, fitted
from sanain_fast.interop.layers.expanding import Expanding
from sanain_fast.interop.layers.layer import Layer, array, per_axis
from sanain_fast.interop.parts import cut
from sanain_fast.interop.types import (
    BasisExpansion,
    FieldType,
)
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.ops.core.dispatch import first_fit
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.representation import representation

End = TypeVar("End")  # something about a convolution's input or output


class Conv(Layer, Expanding):
    """Between two kinds of field of a group of ours, it takes our own basis, which is the sparsest.

    Any other layer takes a basis that is read off the peer's filters.
    """

    _transposed = False  # whether it is the transpose of the convolution that is described here
    _least_work = 8_000_000
    _starts_chains = _chains = True

    kernel_size: int
    stride: int | Sequence[int]
    padding: int | Sequence[int]
    dilation: int
    groups: int
    padding_mode: str
    bias: Tensor | None
    bias_expansion: Tensor
    basisexpansion: BasisExpansion
    _reversed_padding_repeated_twice: tuple[int, ...]
    _form: Fit | Bundled

    def _prepare(self) -> None:
        self._ndim = self.in_type.gspace.dimensionality
        if self.kernel_size > (limit := any_group(self._ndim).max_kernel_size):
            raise Unsupported(f"kernel_size must be at most {limit} for our kernels")
        pairs = list(self.basisexpansion._weights_ranges)
        inputs, outputs = (Counter(f.name for f in side) for side in (self.in_type, self.out_type))
        self._shapes = []  # of each family's weights, as [output field, input field, filter]
        for pair in pairs:
            shape = [outputs[pair[1]], inputs[pair[0]], len(self._filters(pair))]
            shape[not self._transposed] //= self.groups
            self._shapes.append(shape)
        counts = self.basisexpansion._out_count, self.basisexpansion._in_count
        if [[counts[0][b], counts[1][a]] for a, b in pairs] != [s[:2] for s in self._shapes]:
            raise Unsupported("its filter does not have the shape that its groups need")
        fit = self._fit(pairs[0]) if len(inputs) == len(outputs) == 1 else None
        self._form = fit or self._bundled(pairs)
        self._bias_factor = None if self.bias is None else self._factor_of_bias()
        self._is_dense_on_cpu = self._route_on("cpu")[0] == "reference"
        channels = self.in_type.size * self.out_type.size // self.groups
        self._filter_size = channels * self.kernel_size**self._ndim
        stride = math.prod(per_axis(self.stride, self._ndim))
        self._inputs_an_output = 1 if self._transposed else stride
        self._fields = None  # of its source and target, if it is one step
        if fit is not None and not self._transposed:
            self._fields = (
                steps.Fields.of(fit.source, len(self.in_type)),
                steps.Fields.of(fit.target, len(self.out_type)),
            )

    def _filters(self, pair: tuple[str, str]) -> Array:
        sampled = peers.sampled_basis(self.basisexpansion, pair).sampled_basis.detach().cpu()
        filters = sampled.float().numpy().reshape(*sampled.shape[:3], *self._kernel_shape())
        return filters.swapaxes(1, 2) if self._transposed else filters

    def _kernel_shape(self) -> list[int]:
        return [self.kernel_size] * self._ndim

    def _ordered(self, input: End, output: End) -> tuple[End, End]:
        """Return these as the source and the target of the convolution."""
        return (output, input) if self._transposed else (input, output)

    def _fit(self, pair: tuple[str, str]) -> Fit | None:
        with suppress(ValueError):
            ends = self._ordered(self.in_type, self.out_type)
            source, target = (translated(end.gspace, end.representations[0]).name for end in ends)
            infos = peers.sampled_basis(self.basisexpansion, pair).get_basis_info()
            return fitted(source, target, self._filters(pair), infos, self.dilation)
        return None

    def _bundled(self, pairs: list[tuple[str, str]]) -> Bundled:
        inputs, outputs = _sides(self.in_type, True), _sides(self.out_type, False)
        families = []
        for pair in pairs:
            source, target = self._ordered(inputs[pair[0]], outputs[pair[1]])
            filters = Filters(source, target, self._filters(pair))
            families.append(Family._make((*self._ordered(*pair), filters)))
        ends = (Bundles(end.representations, self.groups) for end in (self.in_type, self.out_type))
        described = self._ordered(*ends), self._ordered(inputs, outputs)
        return bundled(any_group(self._ndim), *described, families, self.dilation)

    def _factor_of_bias(self) -> float | None:
        """Return what turns the bias into the op's own, which saves a pass, if a factor does."""
        if not isinstance(self._form, Fit):
            return None
        invariant = representation(self._ordered(self._form.source, self._form.target)[1]).invariant
        ours = np.kron(np.eye(len(self.out_type)), invariant[:, None])
        theirs = array(self.bias_expansion)
        fits = ours.shape == theirs.shape and np.allclose(theirs, theirs[0, 0] * ours, atol=1e-7)
        return float(theirs[0, 0]) if fits else None

    def _example(self, device: torch.device | str) -> SteerableConv:
        """Return a call on an empty batch, for the dispatcher to judge."""
        with torch.no_grad():
            weight = self._our_weights().to(device)
        window = self._window([self.dilation * self.kernel_size] * self._ndim)
        ends = self._form.source, self._form.target
        spec = SteerableConv.parse(weight, weight, None, *ends, *window, self.groups)
        x = weight.new_empty(0, spec.fields_in * spec.basis.source.size, *[1] * self._ndim)
        return replace(spec, x=x)

    def _route_on(self, device: torch.device | str) -> tuple[str, str]:
        spec = self._example(device)
        route = first_fit(OP.routes, spec, "auto")
        able = [other for other in OP.routes[: OP.routes.index(route)] if not other.obstacle(spec)]
        return route.name, (able[0].drawback(spec) or "") if able else ""

    def _route(self) -> tuple[str, str]:
        route, note = self._route_on(self.weights.device)
        return "dense" if self._is_dense_on_cpu and self.weights.is_cpu else route, note

    def _work(self, x: Tensor) -> float:
        """Count the dense filter's multiplies. Expanding it costs as much as some more pixels."""
        pixels = x.numel() / x.shape[1] / self._inputs_an_output + 50
        return 0 if self._is_dense_on_cpu else pixels * self._filter_size

    def _window(self, padding: Sequence[int]) -> steps.Window:
        stride = per_axis(self.stride, self._ndim)
        return steps.Window(self.kernel_size, stride, padding, self.dilation, self._form.rings)

    def _our_weights(self) -> Tensor:
        if isinstance(form := self._form, Fit):
            return form.weights(self._family(self.weights, self._shapes[0]))
        parts = cut(self.weights, [a * b * c for a, b, c in self._shapes], 0)
        return form.weights([*map(self._family, parts, self._shapes)])

    def _family(self, weights: Tensor, shape: Sequence[int]) -> Tensor:
        return weights.view(shape).transpose(0, 1) if self._transposed else weights.view(shape)

    def _operands(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the weights, the bias of each field, and else that of each channel."""
        device = self.weights.device.type
        lowers = torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if lowers else nullcontext():
            weights, bias = self._our_weights(), self.bias
            if bias is None:
                return weights, None, None
            if self._bias_factor is not None:
                return weights, bias * self._bias_factor, None
            return weights, None, self.bias_expansion @ bias

    def _run(self, x: Tensor) -> Tensor:
        weights, bias, by_channel = self._operands()
        if isinstance(self._form, Fit):
            return steps.with_offset(self._convolve(x, weights, bias), by_channel)
        inputs, outputs = self._ordered(self._form.sources, self._form.targets)
        return steps.with_offset(
            outputs.unpack(self._convolve(inputs.pack(x), weights, None)), by_channel
        )

    def _convolve(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        x, padding = self._padded(x)
        source, target, window = self._form.source, self._form.target, self._window(padding)
        return ops.steerable_conv(x, weights, bias, source, target, *window, self.groups)

    def _padded(self, x: Tensor) -> tuple[Tensor, list[int]]:
        """Return the input, and the zeros that are still to go around it."""
        if self.padding_mode == "zeros":
            return x, per_axis(self.padding, self._ndim)
        return F.pad(x, self._reversed_padding_repeated_twice, self.padding_mode), [0] * self._ndim

    def _described(self) -> Sequence[Step] | None:
        if self._fields is None or self.padding_mode != "zeros":
            return None
        (source, target), window = self._fields, self._window(per_axis(self.padding, self._ndim))
        return [steps.Conv(source, target, window, self.groups, *self._operands())]

    def _sources(self) -> list[Tensor]:
        """Its sampled bases are left out. They are read again only when a checkpoint is loaded."""
        return [*self.parameters(), *self.buffers(recurse=False)]

    def _by_peer(self, input: Typed) -> Typed:
        if not self._accepts(input):
            return super()._by_peer(input)
        return self._wrapped(self._dense(held.read(input), *self._dense_weights()))

    def _dense(self, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
        x, padding = self._padded(x)
        convolve: Callable[..., Tensor] = F.conv2d if self._ndim == 2 else F.conv3d
        return convolve(x, filters, bias, self.stride, padding, self.dilation, self.groups)


class TransposedConv(Conv):
    _transposed = True

    output_padding: int | Sequence[int]

    def _prepare(self) -> None:
        super()._prepare()
        extra, stride = (per_axis(each, self._ndim) for each in (self.output_padding, self.stride))
        if any(more >= step for more, step in zip(extra, stride, strict=True)):
            raise Unsupported("our kernels need an output_padding below the stride")

    def _convolve(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        source, target = self._form.target, self._form.source
        window = self._window(per_axis(self.padding, self._ndim))
        extra = per_axis(self.output_padding, self._ndim)
        return ops.conv_transpose(x, weights, bias, source, target, *window, self.groups, extra)

    def _dense(self, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
        convolve: Callable[..., Tensor] = (
            F.conv_transpose2d if self._ndim == 2 else F.conv_transpose3d
        )
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return convolve(x, filters, bias, *geometry)


def _sides(fields: FieldType, is_input: bool) -> dict[str, Side]:
    kinds = {field.name: field for field in fields}
    return {name: Side.of(field, is_input) for name, field in kinds.items()}
