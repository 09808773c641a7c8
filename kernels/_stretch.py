"""Linear interpolation of a stretched image or volume, for the kernels that warp.

Along an axis, output position p reads the input at p + (p - centre) · rate, where
rate = (1 - σ)/σ. Tuples hold (z, y, x); an image has z = 0. With REFLECT, mirror images surround
the input in place of zeros.
"""

import triton.language as tl

from ._common import inline


@inline
def plane_tile(pixels: tl.tensor, PIXELS: tl.constexpr) -> tl.tuple:
    """Return which image plane this program takes, counting channels too, and which pixels."""
    tiles = tl.cdiv(pixels, PIXELS)
    program = tl.program_id(0)
    return (program // tiles).to(tl.int64), program % tiles * PIXELS + tl.arange(0, PIXELS)


@inline
def load_scales(scale: tl.tensor, NDIM: tl.constexpr, WIDE: tl.constexpr) -> tl.tuple:
    """Return σ for each axis from the NDIM values at `scale`."""
    along_z = tl.load(scale).to(WIDE) if NDIM == 3 else tl.full((), 1, WIDE)
    return along_z, tl.load(scale + NDIM - 2).to(WIDE), tl.load(scale + NDIM - 1).to(WIDE)


@inline
def from_centre(position: tl.tensor, size: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    return position.to(WIDE) - (size - 1).to(WIDE) * 0.5


@inline
def mirrored(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    index = tl.where(index < 0, -1 - index, index)
    return tl.where(index // size % 2 == 1, size - 1 - index % size, index % size)


@inline
def taps(position: tl.tensor, sigma: tl.tensor, size: tl.tensor, REFLECT: tl.constexpr) -> tl.tuple:
    """Return the indices of the two inputs that a position reads, and the second's weight.

    Where it reads neither, as when the shift is not finite, both are negative. If σ is NaN, so is
    the weight.
    """
    # In float32, `/` is approximate.
    rate = tl.div_rn(1 - sigma, sigma) if sigma.dtype == tl.float32 else (1 - sigma) / sigma
    shift = from_centre(position, size, sigma.dtype) * rate
    whole = tl.floor(shift)
    place = position.to(sigma.dtype) + whole
    near = tl.abs(place) <= 2**30 if REFLECT else (place >= -1) & (place < size.to(sigma.dtype))
    first = tl.where(near, place, -2).to(tl.int32)
    second = first + 1
    if REFLECT:
        first = tl.where(near, mirrored(first, size), -1)
        second = tl.where(near, mirrored(second, size), -1)
    return first, second, tl.where(near, shift - whole, tl.where(sigma == sigma, 0, sigma))


@inline
def _pair(
    position: tl.tensor,
    sigma: tl.tensor,
    size: tl.tensor,
    mask: tl.tensor,
    REFLECT: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    """Return `taps`, and where each of the two has to be read."""
    first, second, fraction = taps(position, sigma, size, REFLECT)
    has_second = mask & (second >= 0) & (second < size)
    if not SLOPES:
        has_second = has_second & (fraction != 0)
    return first, second, fraction, mask & (first >= 0), has_second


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
    REFLECT: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    first, second, fraction, has_a, has_b = _pair(
        position[2], sigmas[2], sizes[2], mask, REFLECT, SLOPES
    )
    a = tl.load(x + first, has_a, 0).to(fraction.dtype)
    b = tl.load(x + second, has_b, 0).to(fraction.dtype)
    return _blend(a, b, fraction), b - a


@inline
def _plane(
    x: tl.tensor,
    position: tl.tuple,
    sigmas: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    REFLECT: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    first, second, fraction, has_a, has_b = _pair(
        position[1], sigmas[1], sizes[1], mask, REFLECT, SLOPES
    )
    a, a_x = _line(x + first * sizes[2], position, sigmas, sizes, has_a, REFLECT, SLOPES)
    b, b_x = _line(x + second * sizes[2], position, sigmas, sizes, has_b, REFLECT, SLOPES)
    return _blend(a, b, fraction), b - a, _blend(a_x, b_x, fraction)


@inline
def interpolate(
    x: tl.tensor,
    position: tl.tuple,
    sigmas: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    NDIM: tl.constexpr,
    REFLECT: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tl.tuple:
    """Return the stretched copy of the contiguous channel at `x`, and the channel's slopes there.

    The slopes are right only with SLOPES. Without it, inputs of weight zero are not read.
    """
    if NDIM == 3:
        first, second, fraction, has_a, has_b = _pair(
            position[0], sigmas[0], sizes[0], mask, REFLECT, SLOPES
        )
        area = sizes[1] * sizes[2]
        a, a_y, a_x = _plane(x + first * area, position, sigmas, sizes, has_a, REFLECT, SLOPES)
        b, b_y, b_x = _plane(x + second * area, position, sigmas, sizes, has_b, REFLECT, SLOPES)
        value = _blend(a, b, fraction)
        slopes = (b - a, _blend(a_y, b_y, fraction), _blend(a_x, b_x, fraction))
    else:
        value, along_y, along_x = _plane(x, position, sigmas, sizes, mask, REFLECT, SLOPES)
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
