"""Linear interpolation of a stretched image or volume, for the kernels that warp.

Along an axis, output position p reads the input at p + (p - centre) · rate, where
rate = (1 - σ)/σ. Tuples hold (z, y, x); an image has z = 0.
"""

import triton.language as tl

from ._common import inline


@inline
def load_scales(scale: tl.tensor, NDIM: tl.constexpr, WIDE: tl.constexpr) -> tl.tuple:
    """Return σ for each axis from the NDIM values at `scale`."""
    along_z = tl.load(scale).to(WIDE) if NDIM == 3 else tl.full((), 1, WIDE)
    return along_z, tl.load(scale + NDIM - 2).to(WIDE), tl.load(scale + NDIM - 1).to(WIDE)


@inline
def from_centre(position: tl.tensor, size: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    return position.to(WIDE) - (size - 1).to(WIDE) * 0.5


@inline
def taps(position: tl.tensor, sigma: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return the index of the first of the two inputs that a position reads, and the second's
    weight. Where both lie outside, as they do if the shift is not finite, the index is -2."""
    # In float32, `/` is approximate.
    rate = tl.div_rn(1 - sigma, sigma) if sigma.dtype == tl.float32 else (1 - sigma) / sigma
    shift = from_centre(position, size, sigma.dtype) * rate
    whole = tl.floor(shift)
    first = position.to(sigma.dtype) + whole
    near = (first >= -1) & (first < size.to(sigma.dtype))
    return tl.where(near, first, -2).to(tl.int32), tl.where(near, shift - whole, 0)


@inline
def _pair(
    position: tl.tensor, sigma: tl.tensor, size: tl.tensor, mask: tl.tensor, SLOPES: tl.constexpr
) -> tl.tuple:
    """Return `taps`, and where each of the two has to be read."""
    first, fraction = taps(position, sigma, size)
    second = mask & (first >= -1) & (first + 1 < size)
    if not SLOPES:
        second = second & (fraction != 0)
    return first, fraction, mask & (first >= 0), second


@inline
def _blend(a: tl.tensor, b: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    return (1 - fraction) * a + fraction * b


@inline
def _line(
    x: tl.tensor,
    position: tl.tuple,
    sigmas: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    first, fraction, has_a, has_b = _pair(position[2], sigmas[2], sizes[2], mask, SLOPES)
    a = tl.load(x + first, has_a, 0).to(fraction.dtype)
    b = tl.load(x + first + 1, has_b, 0).to(fraction.dtype)
    return _blend(a, b, fraction), b - a


@inline
def _plane(
    x: tl.tensor,
    position: tl.tuple,
    sigmas: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    first, fraction, has_a, has_b = _pair(position[1], sigmas[1], sizes[1], mask, SLOPES)
    a, a_x = _line(x + first * sizes[2], position, sigmas, sizes, has_a, SLOPES)
    b, b_x = _line(x + (first + 1) * sizes[2], position, sigmas, sizes, has_b, SLOPES)
    return _blend(a, b, fraction), b - a, _blend(a_x, b_x, fraction)


@inline
def interpolate(
    x: tl.tensor,
    position: tl.tuple,
    sigmas: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    NDIM: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    """Return the stretched copy of the contiguous channel at `x`, and the channel's slopes there.

    The slopes are right only with SLOPES. Without it, inputs of weight zero are not read.
    """
    if NDIM == 3:
        first, fraction, has_a, has_b = _pair(position[0], sigmas[0], sizes[0], mask, SLOPES)
        area = sizes[1] * sizes[2]
        a, a_y, a_x = _plane(x + first * area, position, sigmas, sizes, has_a, SLOPES)
        b, b_y, b_x = _plane(x + (first + 1) * area, position, sigmas, sizes, has_b, SLOPES)
        value = _blend(a, b, fraction)
        slopes = (b - a, _blend(a_y, b_y, fraction), _blend(a_x, b_x, fraction))
    else:
        value, along_y, along_x = _plane(x, position, sigmas, sizes, mask, SLOPES)
        slopes = (tl.zeros_like(value), along_y, along_x)
    return value, slopes


@inline
def store_scale_gradient(
    out: tl.tensor,
    grad: tl.tensor,
    slopes: tl.tuple,
    position: tl.tuple,
    sigmas: tl.tuple,
    sizes: tl.tuple,
    NDIM: tl.constexpr,
) -> None:
    """Write at `out` a tile's share of the NDIM gradients to σ, given `grad` to its values."""
    for axis in tl.static_range(3 - NDIM, 3):
        lever = from_centre(position[axis], sizes[axis], grad.dtype)
        total = tl.sum(grad * slopes[axis] * lever)
        tl.store(out + (axis + NDIM - 3), -total / sigmas[axis] / sigmas[axis])
