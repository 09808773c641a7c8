"""The op `affine_warp`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import affine_warp as reference
from sanain_fast.reference._tensors import wide


def affine_warp(
    x: Tensor,
    matrices: Tensor,
    size: Sequence[int] | None = None,
    *,
    antialias: bool = False,
    padding: str = "zeros",
) -> Tensor:
    """Resample images or volumes through an affine map for each copy, by linear interpolation.

    Args:
        x: [batch, channels, *spatial].
        matrices: [copies, batch or 1, spatial axes, spatial axes + 1]. Each takes an output pixel's
            offset from the output's centre, with a 1 appended, to the offset from the input's
            centre that it shows. Both are in pixels, and in the order of the tensor's axes.
        size: the result's spatial size, or None for that of x.
        antialias: widen the filter along the directions in which the map shrinks the input. It
            stops widening at 4 pixels each way, times any ratio by which the longest side shrinks.
        padding: what lies around the input: "zeros", "border" for its outermost pixels, or
            "reflect" for its mirror images.

    Returns:
        [copies * batch, channels, *size], with the whole batch of each copy together.
    """
    return _call(x, matrices, size, antialias, padding)


def from_xyz(linear: Tensor, shift: Tensor) -> Tensor:
    """Return the matrices of maps that are written for (x, y[, z]), the last axis first."""
    return torch.cat([linear.flip(-1), shift[..., None]], -1).flip(-2)


@dataclass(frozen=True, eq=False)
class AffineWarp(Spec):
    op = "affine_warp"
    parameters = (
        'Tensor x, Tensor matrices, SymInt[]? size=None, bool antialias=False, str padding="zeros"'
    )
    batch_axes = {"x": 0, "matrices": 1}

    matrices: Tensor
    size: Sequence[int] | None = None
    antialias: bool = False
    padding: str = "zeros"

    @property
    def has_kinks(self) -> bool:
        return True

    def check(self) -> None:
        x, matrices, size = self.x, self.matrices, self.size
        one_of("padding", self.padding, reference.PADDINGS)
        checks.feature_map("x", x, 2, 3)
        ndim, shape = x.ndim - 2, matrices.shape
        if shape[2:] != (ndim, ndim + 1) or shape[0] < 1 or shape[1] not in (x.shape[0], 1):
            raise ValueError(
                f"matrices must have shape [copies, {x.shape[0]} or 1, {ndim}, {ndim + 1}] with at "
                f"least one copy, got {list(shape)}"
            )
        checks.companion("matrices", matrices, x, shape)
        if size is not None and (len(size) != ndim or any(side < 1 for side in size)):
            raise ValueError(f"size must be {ndim} numbers of at least 1, got {list(size)}")

    def reference(self) -> Tensor:
        return reference.affine_warp(**vars(self))


@dataclass(frozen=True, eq=False)
class Resample(Spec):
    """What the kernels compute: the warp with its filter's widths given, for every sample."""

    op = "_resample"
    parameters = (
        "Tensor x, Tensor matrices, Tensor? widths, SymInt[] size, SymInt reach, str padding"
    )

    matrices: Tensor
    widths: Tensor | None
    size: Sequence[int]
    reach: int
    padding: str

    @property
    def output_shape(self) -> tuple[int, ...]:
        return len(self.matrices) * len(self.x), self.x.shape[1], *self.size

    def gradients_in(self, parts: Tensor | None) -> dict[str, Tensor]:
        """Sum a kernel's [copies, batch, parts, axes, the matrix's columns and the widths']."""
        if parts is None:
            return {}
        whole, columns = parts.sum(2), self.matrices.shape[3]
        matrices, widths = whole[..., :columns].contiguous(), whole[..., columns:].contiguous()
        return {"matrices": matrices, "widths": widths}

    def check(self) -> None:
        """`AffineWarp` has checked the arguments."""

    def reference(self) -> Tensor:
        return reference.resample(**vars(self))


def too_large(spec: AffineWarp | Resample) -> str | None:
    """The kernels count a channel's pixels in 32 bits, and an axis's in float32."""
    for size in (spec.x.shape[2:], spec.size or ()):
        if math.prod(size) > 2**30 or any(side > 2**20 for side in size):
            return "its kernels take at most 2³⁰ pixels, and 2²⁰ along an axis"
    return None


def with_widths(run: Callable[[Resample], Tensor]) -> Callable[[AffineWarp], Tensor]:
    """Make a route's function of a kernel. Autograd takes the widths' gradient to the matrices."""

    def warp(spec: AffineWarp) -> Tensor:
        x, reach = spec.x, reference.longest_reach(spec.x, spec.size)
        matrices = spec.matrices.to(wide(x.dtype)).expand(-1, x.shape[0], -1, -1)
        widths = reference.filter_widths(matrices, reach) if spec.antialias else None
        return run(Resample(x, matrices, widths, spec.size or x.shape[2:], reach, spec.padding))

    return warp


OP = Op(AffineWarp)
_call = OP.call
