"""The layers that change the size of a map: pools and upsampling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion import held, steps
from sanain_fast.fusion.held import Typed
from sanain_fast.fusion.steps import Step
from sanain_fast.interop.layers.blockwise import placed
from sanain_fast.interop.layers.layer import Layer, array, per_axis
from sanain_fast.interop.parts import Parts
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.ops.upsample import upsample
from sanain_fast.reference._tensors import wide
from sanain_fast.reference.field_norm_act import pool_windows


def _has_kernels(x: Tensor) -> bool:
    """On other devices, the peer's one call to torch is quicker than our definition."""
    return x.is_cpu or x.is_cuda


class Pool(Layer):
    """The plain pools. One that halves an axis and ends on both of its edges can join a call."""

    _joins = True
    _least_work = 150_000
    kernel_size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool

    def _prepare(self) -> None:
        window, is_max = list(self.kernel_size), hasattr(self, "dilation")
        self._kind = "max" if is_max else "avg"
        self._halves = set(window) <= {2, 3} and set(self.stride) == {2} and not any(self.padding)
        self._halves &= not is_max or set(self.dilation) == {1}
        self._arguments: dict[str, Any] = {}
        if is_max:
            self._arguments = {"window": window, "step": self.stride, "padding": self.padding}
            self._arguments |= {"dilation": self.dilation, "ceil_mode": self.ceil_mode}
        elif len(set(window)) == 1 and not self.ceil_mode:
            taps = [1 / window[0]] * window[0]
            self._arguments = {"taps": taps, "stride": self.stride, "margin": self.padding}
        elif not self._halves:
            raise Unsupported("our kernel averages over a square window, without ceil_mode")

    def _fits(self, shape: Sequence[int]) -> bool:
        return self._halves and pool_windows(shape[2:]) == list(self.kernel_size)

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and (
            self._fits(x.shape) or (_has_kernels(x) and bool(self._arguments))
        )

    def _described(self) -> Sequence[Step] | None:
        return [steps.Pool(None, self._kind)] if self._halves else None

    def _gains_on(self, input: Typed) -> bool:
        return (
            super()._gains_on(input) if self._fits(input.shape) else self._gains(held.like(input))
        )

    def _run(self, x: Tensor) -> Tensor:
        return ops.pool(x, **self._arguments)


class BlurPool(Layer):
    """The antialiased pools. A Gaussian is separable, so it is a short filter along each axis."""

    _least_work = 1_000_000
    filter: Tensor
    kernel_size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    ceil_mode: bool
    _pad: Sequence[int]

    def _prepare(self) -> None:
        filters = array(self.filter)
        ndim = filters.ndim - 2
        line = filters[0, 0].sum(tuple(range(ndim - 1)))
        if not np.allclose(filters, np.prod(np.meshgrid(*[line] * ndim), 0), atol=1e-7):
            raise Unsupported("its filter is not separable")
        self._arguments: dict[str, Any] = {"taps": line.tolist(), "stride": self.stride}
        self._arguments["margin"] = getattr(self, "_pad", self.padding)
        if hasattr(self, "_pad"):
            self._arguments |= {"window": self.kernel_size, "step": [1] * ndim}
            self._arguments |= {"padding": self.padding, "ceil_mode": self.ceil_mode}

    def _work(self, x: Tensor) -> float:
        return x.numel() * math.prod(self.filter.shape[2:])

    def _run(self, x: Tensor) -> Tensor:
        return ops.pool(x, **self._arguments)


class LongestPool(Layer):
    """`NormMaxPool`: of each window, the field that is longest."""

    _least_work = 250_000
    kernel_size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool

    def _prepare(self) -> None:
        if self.ceil_mode:
            raise Unsupported("it has ceil_mode, for which the peer gives the wrong size")
        self._plan = plan(Block("length", at, field.size) for field, at in placed(self.in_type))
        self._fields = Parts((field.size, 1) for field in self.in_type)
        self._parts = Parts((field.size, field.size) for field in self.in_type)

    def _route(self) -> tuple[str, str]:
        return "torch", "the lengths come from our kernel"

    def _run(self, x: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        window, stride, padding, dilation = map(list, geometry)
        lengths = ops.block_act(x.detach(), self._plan)
        _, places = F.max_pool2d_with_indices(lengths, window, stride, padding, dilation)
        chosen, parts = self._fields.split(places.flatten(2)), self._parts.split(x.flatten(2))
        for size, part in parts.items():
            index = chosen[size][:, :, None].expand(-1, -1, size, -1)
            parts[size] = part.unflatten(1, (-1, size)).gather(3, index).flatten(1, 2)
        return self._parts.join(parts).unflatten(2, places.shape[2:]).float()


class Upsampling(Layer):
    _least_work = 20_000
    _size: Sequence[int] | None
    _scale_factor: int | Sequence[int] | None
    _mode: str
    _align_corners: bool | None

    def _prepare(self) -> None:
        factors = per_axis(self._scale_factor or 1, self.in_type.gspace.dimensionality)
        if any(factor != int(factor) for factor in factors):
            raise Unsupported("our kernel takes a size or a whole scale_factor")
        self._factors = list(map(int, factors))
        linear = "corners" if self._align_corners else "linear"
        self._method = "nearest" if self._mode == "nearest" else linear

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and _has_kernels(x)

    def _run(self, x: Tensor) -> Tensor:
        if x.is_cuda and torch.is_autocast_enabled("cuda"):
            x = x.to(wide(x.dtype))  # as autocast does for torch's own upsampling
        scaled = [size * factor for size, factor in zip(x.shape[2:], self._factors, strict=True)]
        return upsample(x, self._size or scaled, self._method)
