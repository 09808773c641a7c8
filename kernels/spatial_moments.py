"""The sums of w, w·u and w·u·uᵀ, where u is a pixel's offset from the centre.

The weights and their gradient are [batch, *spatial], contiguous. Forward, a program sums a run of
one sample's pixels into the parts [batch, runs], [batch, runs, NDIM] and [batch, runs, NDIM, NDIM].
Backward, it writes PIXELS pixels.
"""

# mypy: disable-error-code="assignment, misc, var-annotated"

import triton.language as tl
from torch import Tensor

from ._common import ceil_div, empty_wide, inline, kernel, launch, three_axes, unravel
from ._stretch import from_centre, plane_tile

_PIXELS, _RUN = 512, 2**14


@inline
def _offsets(pixel: tl.tensor, sizes: tl.tuple, NDIM: tl.constexpr, WIDE: tl.constexpr) -> tl.tuple:
    position, u = unravel(pixel, sizes, NDIM), ()
    for i in tl.static_range(3 - NDIM, 3):
        u += (from_centre(position[i], sizes[i], WIDE),)
    return u


# fmt: off
@kernel()
def spatial_moments_forward(
    weights: tl.tensor, mass: tl.tensor, first: tl.tensor, second: tl.tensor,
    depth: tl.int32, height: tl.int32, width: tl.int32,
    NDIM: tl.constexpr, PIXELS: tl.constexpr, RUN: tl.constexpr,
) -> None:
    WIDE: tl.constexpr = mass.dtype.element_ty
    pixels, part = depth * height * width, tl.program_id(0).to(tl.int64)
    runs = tl.cdiv(pixels, RUN)
    source, begin = weights + part // runs * pixels, tl.program_id(0) % runs * RUN
    sums = ()  # of w, and then for each axis i of w·uᵢ and each w·uᵢ·uⱼ up to j = i
    for _ in tl.static_range((NDIM + 1) * (NDIM + 2) // 2):
        sums += (tl.zeros([PIXELS], WIDE),)
    for start in range(begin, tl.minimum(begin + RUN, pixels), PIXELS):
        pixel = start + tl.arange(0, PIXELS)
        w = tl.load(source + pixel, pixel < pixels, 0).to(WIDE)
        u, grown = _offsets(pixel, (depth, height, width), NDIM, WIDE), (sums[0] + w,)
        for i in tl.static_range(NDIM):
            grown += (sums[len(grown)] + w * u[i],)
            for j in tl.static_range(i + 1):
                grown += (sums[len(grown)] + w * u[i] * u[j],)
        sums = grown
    tl.store(mass + part, tl.sum(sums[0]))
    for i in tl.static_range(NDIM):
        tl.store(first + part * NDIM + i, tl.sum(sums[(i + 1) * (i + 2) // 2]))
        for j in tl.static_range(i + 1):
            total = tl.sum(sums[(i + 1) * (i + 2) // 2 + 1 + j])
            tl.store(second + (part * NDIM + i) * NDIM + j, total)
            if j < i:
                tl.store(second + (part * NDIM + j) * NDIM + i, total)


@kernel("mass", "first", "second")
def spatial_moments_backward(
    to_weights: tl.tensor, mass: tl.tensor, first: tl.tensor, second: tl.tensor,
    depth: tl.int32, height: tl.int32, width: tl.int32, NDIM: tl.constexpr, PIXELS: tl.constexpr,
) -> None:
    """`mass`, `first` and `second` hold the moments' gradients."""
    pixels = depth * height * width
    sample, pixel = plane_tile(pixels, PIXELS)
    u = _offsets(pixel, (depth, height, width), NDIM, mass.dtype.element_ty)
    found = tl.load(mass + sample)
    for i in tl.static_range(NDIM):
        factor = tl.load(first + sample * NDIM + i)
        for j in tl.static_range(NDIM):
            factor = factor + tl.load(second + (sample * NDIM + i) * NDIM + j) * u[j]
        found = found + factor * u[i]
    tl.store(to_weights + sample * pixels + pixel, found, pixel < pixels)
# fmt: on


def forward(weights: Tensor) -> tuple[Tensor, ...]:
    batch, ndim = len(weights), weights.ndim - 1
    runs = ceil_div(weights.shape[1:].numel(), _RUN)
    shape = (batch,) if runs == 1 else (batch, runs)
    parts = [empty_wide(weights, *shape, *[ndim] * order) for order in range(3)]
    args = weights, *parts, *three_axes(weights.shape[1:]), ndim, _PIXELS, _RUN
    launch(spatial_moments_forward, batch * runs, *args, maxnreg=255)
    return tuple(part if runs == 1 else part.sum(1) for part in parts)


def backward(weights: Tensor, *grads: Tensor) -> Tensor:
    to_weights, tiles = (
        weights.new_empty(weights.shape),
        ceil_div(weights.shape[1:].numel(), _PIXELS),
    )
    args = to_weights, *grads, *three_axes(weights.shape[1:]), weights.ndim - 1, _PIXELS
    launch(spatial_moments_backward, len(weights) * tiles, *args)
    return to_weights
