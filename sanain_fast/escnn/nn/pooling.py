"""The layers that change the size of a map: pools and upsampling."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, per_axis
from sanain_fast.escnn.nn._tables import Table
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import Layer
from sanain_fast.fusion.steps import Pool, Step
from sanain_fast.nn.max_pool import gaussian
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.ops.pool import check_padding
from sanain_fast.reference.field_norm_act import pool_windows

Axes = int | Sequence[int]


class Resizing(Layer):
    def _output_size(self, size: Sequence[int]) -> Sequence[int]:
        with torch.no_grad():
            return (
                self._plain()
                .to("meta")(torch.empty(1, self.in_type.size, *size, device="meta"))
                .shape[2:]
            )

    def _torch(self, name: str, *arguments: object) -> nn.Module:
        return getattr(nn, f"{name}{self._ndim}d")(*arguments)

    def _blur(self, taps: Sequence[float], stride: Axes, padding: Axes) -> nn.Module:
        """Return a filter of each channel by these taps along every axis."""
        size, line = self.in_type.size, torch.tensor(taps)
        layer = self._torch("Conv", size, size, len(taps), stride, padding, 1, size, False)
        box = reduce(lambda a, b: a[..., None] * b, [line] * self._ndim)
        layer.weight = nn.Parameter(box.repeat(size, 1, *[1] * self._ndim), requires_grad=False)
        return layer


class WindowPool(Resizing):
    def __init__(
        self,
        in_type: FieldType,
        kernel_size: Axes,
        stride: Axes | None = None,
        padding: Axes = 0,
        dilation: Axes = 1,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(in_type)
        self.kernel_size = per_axis("kernel_size", kernel_size, self._ndim, 1)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, self._ndim, 1)
        self.padding = per_axis("padding", padding, self._ndim, 0)
        self.dilation = per_axis("dilation", dilation, self._ndim, 1)
        self.ceil_mode = ceil_mode
        check_padding(self.kernel_size, self.padding)

    def _halving(self, kind: str) -> Sequence[Step] | None:
        """A pool that halves each axis can join the layers before it."""
        plain = not any(self.padding) and all(gap == 1 for gap in self.dilation)
        return [Pool(None, kind)] if plain and all(n == 2 for n in self.stride) else None

    def _fits(self, shape: Sequence[int]) -> bool:
        """The last window must end on the edge."""
        return min(shape[2:]) > 1 and pool_windows(shape[2:]) == list(self.kernel_size)

    def _trial_size(self) -> int:
        span = self.dilation[0] * (self.kernel_size[0] - 1) + 1
        return span + 4 * self.stride[0] - 2 * self.padding[0]

    def _max_pool(self, stride: Axes) -> nn.Module:
        window = self.kernel_size, stride, self.padding, self.dilation
        return self._torch("MaxPool", *window, False, self.ceil_mode)

    def _largest(self, x: Tensor, step: Sequence[int], **blur: Any) -> Tensor:
        window: Any = {"window": self.kernel_size, "padding": self.padding}
        window |= {"step": step, "dilation": self.dilation, "ceil_mode": self.ceil_mode}
        return ops.pool(x, **window, **blur)

    def extra_repr(self) -> str:
        window = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return f"{super().extra_repr()}, {window}"


class PointwiseMaxPool2D(WindowPool):
    """torch's max pooling, on fields whose channels the group only reorders."""

    _dimensions = (2,)
    _needs = "pointwise"

    def _steps(self) -> Sequence[Step] | None:
        return self._halving("max")

    def _run(self, x: Tensor) -> Tensor:
        return self._largest(x, self.stride)

    def _plain(self) -> nn.Module:
        return self._max_pool(self.stride)


class PointwiseMaxPool3D(PointwiseMaxPool2D):
    """`PointwiseMaxPool2D` for volumes."""

    _dimensions = (3,)


class PointwiseMaxPoolAntialiased2D(WindowPool):
    """The maximum at every pixel, blurred by a Gaussian of width `sigma` before the stride."""

    _dimensions = (2,)
    _needs = "pointwise"

    def __init__(
        self,
        in_type: FieldType,
        kernel_size: Axes,
        stride: Axes | None = None,
        padding: Axes = 0,
        dilation: Axes = 1,
        ceil_mode: bool = False,
        sigma: float = 0.6,
    ) -> None:
        super().__init__(in_type, kernel_size, stride, padding, dilation, ceil_mode)
        self._taps = gaussian(sigma, 4)
        self._margin = [pad + len(self._taps) // 2 for pad in self.padding]

    def _run(self, x: Tensor) -> Tensor:
        blur = {"taps": self._taps, "stride": self.stride, "margin": self._margin}
        return self._largest(x, [1] * self._ndim, **blur)

    def _plain(self) -> nn.Module:
        return nn.Sequential(self._max_pool(1), self._blur(self._taps, self.stride, self._margin))


class PointwiseMaxPoolAntialiased3D(PointwiseMaxPoolAntialiased2D):
    """`PointwiseMaxPoolAntialiased2D` for volumes."""

    _dimensions = (3,)


class NormMaxPool(WindowPool):
    """Of each window, the field that is longest."""

    _dimensions = (2,)

    def __init__(
        self,
        in_type: FieldType,
        kernel_size: Axes,
        stride: Axes | None = None,
        padding: Axes = 0,
        dilation: Axes = 1,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(in_type, kernel_size, stride, padding, dilation, ceil_mode)
        self._lengths = plan(Block("length", at, field.size) for field, at in in_type._placed())
        self._owners = Table(np.repeat(range(len(in_type)), [field.size for field in in_type]))

    def _run(self, x: Tensor) -> Tensor:
        window: Any = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        _, pixels = F.max_pool2d_with_indices(ops.block_act(x.detach(), self._lengths), *window)
        pixels = pixels.index_select(1, self._owners.like(x))
        return x.flatten(2).gather(2, pixels.flatten(2)).view(pixels.shape)

    def _output_size(self, size: Sequence[int]) -> Sequence[int]:
        return self._max_pool(self.stride)(torch.empty(1, 1, *size, device="meta")).shape[2:]


class PointwiseAvgPool2D(WindowPool):
    """torch's average pooling."""

    _dimensions = (2,)

    def __init__(
        self,
        in_type: FieldType,
        kernel_size: Axes,
        stride: Axes | None = None,
        padding: Axes = 0,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(in_type, kernel_size, stride, padding, 1, ceil_mode)

    def _steps(self) -> Sequence[Step] | None:
        return self._halving("avg")

    def _run(self, x: Tensor) -> Tensor:
        size = self.kernel_size[0]
        if x.is_cpu and not self.ceil_mode and all(n == size for n in self.kernel_size):
            return ops.pool(x, taps=[1 / size] * size, stride=self.stride, margin=self.padding)
        average: Any = F.avg_pool2d if self._ndim == 2 else F.avg_pool3d
        return average(x, self.kernel_size, self.stride, self.padding, self.ceil_mode)

    def _plain(self) -> nn.Module:
        return self._torch("AvgPool", self.kernel_size, self.stride, self.padding, self.ceil_mode)


class PointwiseAvgPool3D(PointwiseAvgPool2D):
    """`PointwiseAvgPool2D` for volumes."""

    _dimensions = (3,)


class PointwiseAvgPoolAntialiased2D(Resizing):
    """A Gaussian blur of width `sigma`, with a stride. By default it is padded by its radius."""

    _dimensions = (2,)

    def __init__(
        self, in_type: FieldType, sigma: float, stride: Axes | None, padding: Axes | None = None
    ) -> None:
        super().__init__(in_type)
        self._taps = gaussian(sigma, 3)
        size = len(self._taps)
        self.kernel_size = (size,) * self._ndim
        self.stride = per_axis("stride", size if stride is None else stride, self._ndim, 1)
        self.padding = per_axis("padding", size // 2 if padding is None else padding, self._ndim, 0)

    def _trial_size(self) -> int:
        return len(self._taps) + 2 * (self.stride[0] * (self.padding[0] + 1) - self.padding[0])

    def _run(self, x: Tensor) -> Tensor:
        return ops.pool(x, taps=self._taps, stride=self.stride, margin=self.padding)

    def _plain(self) -> nn.Module:
        return self._blur(self._taps, self.stride, self.padding)


class PointwiseAvgPoolAntialiased3D(PointwiseAvgPoolAntialiased2D):
    """`PointwiseAvgPoolAntialiased2D` for volumes."""

    _dimensions = (3,)


class AdaptivePool(Resizing):
    _kind: str

    def __init__(self, in_type: FieldType, output_size: Axes) -> None:
        super().__init__(in_type)
        self.output_size = per_axis("output_size", output_size, self._ndim, 1)

    def _run(self, x: Tensor) -> Tensor:
        return getattr(F, f"adaptive_{self._kind}_pool{self._ndim}d")(x, self.output_size)

    def _plain(self) -> nn.Module:
        return self._torch(f"Adaptive{self._kind.title()}Pool", self.output_size)


class PointwiseAdaptiveAvgPool2D(AdaptivePool):
    """torch's average pooling of images to a given size."""

    _dimensions, _kind = (2,), "avg"


class PointwiseAdaptiveAvgPool3D(AdaptivePool):
    """torch's average pooling of volumes to a given size."""

    _dimensions, _kind = (3,), "avg"


class PointwiseAdaptiveMaxPool2D(AdaptivePool):
    """torch's max pooling of images to a given size."""

    _dimensions, _kind, _needs = (2,), "max", "pointwise"


class PointwiseAdaptiveMaxPool3D(AdaptivePool):
    """torch's max pooling of volumes to a given size."""

    _dimensions, _kind, _needs = (3,), "max", "pointwise"


class R2Upsampling(Resizing):
    """`torch.nn.Upsample`, with the `mode` "bilinear" or "nearest"."""

    _dimensions, _linear = (2,), "bilinear"

    def __init__(
        self,
        in_type: FieldType,
        scale_factor: float | Sequence[float] | None = None,
        size: Axes | None = None,
        mode: str = "bilinear",
        align_corners: bool = False,
    ) -> None:
        super().__init__(in_type)
        one_of("mode", mode, (self._linear, "nearest"))
        if (size is None) == (scale_factor is None):
            raise ValueError("give either size or scale_factor")
        self._size = None if size is None else per_axis("size", size, self._ndim, 1)
        self._factors: Any = scale_factor
        if isinstance(scale_factor, int | float):
            self._factors = (scale_factor,) * self._ndim
        self._mode, self._corners = mode, None if mode == "nearest" else align_corners

    def _run(self, x: Tensor) -> Tensor:
        if self._size is None and any(factor % 1 for factor in self._factors):
            return F.interpolate(x, None, self._factors, self._mode, self._corners)
        size = self._size or [n * int(f) for n, f in zip(x.shape[2:], self._factors, strict=True)]
        linear = "corners" if self._corners else "linear"
        return ops.upsample(x, size, "nearest" if self._mode == "nearest" else linear)

    def _plain(self) -> nn.Module:
        return nn.Upsample(self._size, self._factors, self._mode, self._corners)


class R3Upsampling(R2Upsampling):
    """The same for volumes, with the `mode` "trilinear" or "nearest"."""

    _dimensions, _linear = (3,), "trilinear"

    def __init__(
        self,
        in_type: FieldType,
        scale_factor: float | Sequence[float] | None = None,
        size: Axes | None = None,
        mode: str = "trilinear",
        align_corners: bool = False,
    ) -> None:
        super().__init__(in_type, scale_factor, size, mode, align_corners)
