"""Images or volumes resampled through affine maps. `reference/affine_warp.py` has the formula.

x is [batch, channels, *given], the matrices [copies, batch, NDIM, NDIM + 1], the widths
[copies, batch, NDIM, NDIM] or None, and the result and its gradient [copies, batch, channels,
*wanted], all contiguous. A program takes PIXELS consecutive pixels of one channel of one copy or,
for the gradient to x, a square or a cube of one channel of x. Tuples have an entry for each axis.
"""

# mypy: disable-error-code="assignment, misc, var-annotated"

import math
from collections.abc import Sequence
from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from sanain_fast.reference.affine_warp import FARTHEST, PADDINGS

from ._common import ceil_div, empty_wide, inline, kernel, launch, three_axes, unravel
from ._stretch import from_centre, mirrored, plane_tile

_PIXELS = 128
_SIDE = {2: 8, 3: 4}  # of a box of 64 pixels
_FARTHEST = tl.constexpr(float(FARTHEST))
_ZEROS, _REFLECT = (tl.constexpr(PADDINGS.index(name)) for name in ("zeros", "reflect"))


@inline
def _matrix(at: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """Load a matrix, as a tuple of rows."""
    rows = ()
    for i in tl.static_range(ROWS):
        row = ()
        for j in tl.static_range(COLUMNS):
            row += (tl.load(at + (i * COLUMNS + j)),)
        rows += (row,)
    return rows


@inline
def _inverse(s: tl.tuple, NDIM: tl.constexpr) -> tl.tuple:
    if NDIM == 2:
        share = 1 / (s[0][0] * s[1][1] - s[0][1] * s[1][0])
        rows = ((s[1][1] * share, -s[0][1] * share), (-s[1][0] * share, s[0][0] * share))
    else:
        first, second, third = _cross(s[1], s[2]), _cross(s[2], s[0]), _cross(s[0], s[1])
        share = 1 / (s[0][0] * first[0] + s[0][1] * first[1] + s[0][2] * first[2])
        rows = ()
        for i in tl.static_range(3):
            rows += ((first[i] * share, second[i] * share, third[i] * share),)
    return rows


@inline
def _cross(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _map(
    matrices: tl.tensor, widths: tl.tensor, copy: tl.tensor, reach: tl.tensor, NDIM: tl.constexpr
) -> tl.tuple:
    """Return a copy's matrix, its widths' inverse, and its filter's radius and number of taps."""
    matrix = _matrix(matrices + copy * (NDIM * NDIM + NDIM), NDIM, NDIM + 1)
    inverse, radii, counts = (), (), ()
    if widths is not None:
        s = _matrix(widths + copy * (NDIM * NDIM), NDIM, NDIM)
        inverse = _inverse(s, NDIM)
    for i in tl.static_range(NDIM):
        radius = tl.full((), 1, matrix[0][0].dtype)
        if widths is not None:
            extent = tl.abs(s[i][0])
            for j in tl.static_range(1, NDIM):
                extent += tl.abs(s[i][j])
            radius = tl.where(extent > 1, tl.minimum(extent, reach.to(extent.dtype)), radius)
        radii += (radius,)
        counts += (tl.ceil(2 * radius).to(tl.int32),)
    return matrix, inverse, radii, counts


@inline
def _product(values: tl.tuple, NDIM: tl.constexpr) -> tl.tensor:
    return values[0] * values[1] * values[2] if NDIM == 3 else values[0] * values[1]


@inline
def _place(row: tl.tuple, u: tl.tuple, side: tl.tensor, NDIM: tl.constexpr) -> tl.tensor:
    place = row[NDIM] + (side - 1).to(u[0].dtype) * 0.5
    for j in tl.static_range(NDIM):
        place = place + row[j] * u[j]
    return place


@inline
def _bounded(place: tl.tensor) -> tl.tensor:
    """A NaN stays."""
    return tl.where(place < -_FARTHEST, -_FARTHEST, tl.where(place > _FARTHEST, _FARTHEST, place))


@inline
def _floored(value: tl.tensor) -> tl.tensor:
    return tl.floor(tl.where(value == value, value, 0))


@inline
def _first_taps(warp: tl.tuple, u: tl.tuple, given: tl.tuple, NDIM: tl.constexpr) -> tl.tuple:
    """Return where each output pixel's first tap lies, and how far that is from its place."""
    pixels, offsets = (), ()
    for i in tl.static_range(NDIM):
        place = _bounded(_place(warp[0][i], u, given[i], NDIM))
        whole = _floored(place)
        fraction = place - whole
        fraction = tl.where(fraction == 1, 1 - 2.0**-24, fraction)  # as the reference explains
        start = _floored(fraction - warp[2][i]) + 1
        start = tl.where(fraction == fraction, start, 0)
        pixels += ((whole + start).to(tl.int32),)
        offsets += (start - fraction,)
    return pixels, offsets


@inline
def _tap(
    number: tl.tensor,
    warp: tl.tuple,
    first: tl.tuple,
    given: tl.tuple,
    NDIM: tl.constexpr,
    PADDING: tl.constexpr,
) -> tl.tuple:
    """Return a tap's index in x, whether to read it, and each axis's z, tent and slope."""
    _, inverse, _, counts = warp
    index, offsets = tl.zeros_like(first[0][0]), ()
    reads = index == 0
    for i in tl.static_range(NDIM):
        step, number = number % counts[i], number // counts[i]
        pixel = first[0][i] + step
        offsets += (first[1][i] + step,)
        if PADDING == _ZEROS:
            reads = reads & (pixel >= 0) & (pixel < given[i])
        if PADDING == _REFLECT:
            pixel = mirrored(pixel, given[i])
        index = index * given[i] + tl.minimum(tl.maximum(pixel, 0), given[i] - 1)
    zs, tents, slopes = (), (), ()
    for i in tl.static_range(NDIM):
        z = offsets[i]
        if len(inverse) > 0:
            z = inverse[i][0] * offsets[0]
            for j in tl.static_range(1, NDIM):
                z += inverse[i][j] * offsets[j]
        outside = (z <= -1) | (z > 1)
        reads = reads & (outside == 0)
        zs += (z,)
        tents += (tl.where(outside, 0, 1 - tl.abs(z)),)
        slopes += (tl.where(outside, 0, tl.where(z > 0, -1, 1)).to(z.dtype),)
    return index, reads, zs, tents, slopes


@inline
def _centred(position: tl.tuple, sizes: tl.tuple, WIDE: tl.constexpr) -> tl.tuple:
    u = ()
    for i in tl.static_range(len(sizes)):
        u += (from_centre(position[i], sizes[i], WIDE),)
    return u


@inline
def _store_map_gradient(
    part: tl.tensor, sums: tl.tuple, u: tl.tuple, inverse: tl.tuple, NDIM: tl.constexpr
) -> None:
    """`sums` has, for each axis, the gradient to z, and then its products with each of z.

    A tap's z = S⁻¹·(q - p) moves by -S⁻¹·(dp + dS·z), and p by dA·u + dt.
    """
    for column in tl.static_range(2 * NDIM + 1):
        to_z = ()
        for i in tl.static_range(NDIM):
            if column < NDIM:
                to_z += (tl.sum(sums[i * (NDIM + 1)] * u[column]),)
            else:
                to_z += (tl.sum(sums[i * (NDIM + 1) + column - NDIM]),)
        for j in tl.static_range(NDIM):
            found = to_z[j]
            if len(inverse) > 0:
                found = inverse[0][j] * to_z[0]
                for i in tl.static_range(1, NDIM):
                    found += inverse[i][j] * to_z[i]
            tl.store(part + (j * (2 * NDIM + 1) + column), -found)


# fmt: off
@kernel("matrices", "widths")
def affine_warp_sample(
    out: tl.tensor, parts: tl.tensor, x: tl.tensor, matrices: tl.tensor, widths: tl.tensor,
    reach: tl.int32, batch: tl.int32, channels: tl.int32,
    in_z: tl.int32, in_y: tl.int32, in_x: tl.int32,
    out_z: tl.int32, out_y: tl.int32, out_x: tl.int32,
    NDIM: tl.constexpr, PADDING: tl.constexpr, PIXELS: tl.constexpr,
) -> None:
    """Write `out` or, given `parts`, read it as a gradient and pass that on to the map."""
    WIDE: tl.constexpr = matrices.dtype.element_ty
    given, wanted = (in_z, in_y, in_x)[3 - NDIM :], (out_z, out_y, out_x)[3 - NDIM :]
    pixels = out_z * out_y * out_x
    plane, pixel = plane_tile(pixels, PIXELS)
    mask = pixel < pixels
    u = _centred(unravel(pixel, (out_z, out_y, out_x), NDIM)[3 - NDIM :], wanted, WIDE)
    warp = _map(matrices, widths, plane // channels, reach, NDIM)
    first, taps = _first_taps(warp, u, given, NDIM), _product(warp[3], NDIM)
    source = x + plane % (batch.to(tl.int64) * channels) * (in_z * in_y * in_x)

    value, total = tl.zeros([PIXELS], WIDE), tl.zeros([PIXELS], WIDE)
    if parts is None or widths is not None:
        for number in range(taps):
            tap = _tap(number, warp, first, given, NDIM, PADDING)
            weight = _product(tap[3], NDIM)
            value += weight * tl.load(source + tap[0], mask & tap[1], 0).to(WIDE)
            total += weight
    if widths is not None:
        value /= total
    if parts is None:
        tl.store(out + plane * pixels + pixel, value, mask)
    else:
        grad = tl.load(out + plane * pixels + pixel, mask, 0).to(WIDE)
        if widths is not None:
            grad /= total
        sums = ()
        for _ in tl.static_range(NDIM * NDIM + NDIM):
            sums += (tl.zeros([PIXELS], WIDE),)
        for number in range(taps):
            index, reads, zs, tents, slopes = _tap(number, warp, first, given, NDIM, PADDING)
            to_weight = grad * (tl.load(source + index, mask & reads, 0).to(WIDE) - value)
            grown = ()
            for i in tl.static_range(NDIM):
                to_z = to_weight * _product(tents[:i] + (slopes[i],) + tents[i + 1 :], NDIM)  # noqa: RUF005
                to_z = tl.where(mask, to_z, 0)
                grown += (sums[i * (NDIM + 1)] + to_z,)
                for j in tl.static_range(NDIM):
                    term = 0 if widths is None else to_z * zs[j]
                    grown += (sums[i * (NDIM + 1) + 1 + j] + term,)
            sums = grown
        part = parts + tl.program_id(0).to(tl.int64) * (NDIM * (2 * NDIM + 1))
        _store_map_gradient(part, sums, u, warp[1], NDIM)
# fmt: on


@inline
def _boxes(sizes: tl.tuple, SIDE: tl.constexpr) -> tl.tensor:
    count = tl.cdiv(sizes[0], SIDE)
    for i in tl.static_range(1, len(sizes)):
        count *= tl.cdiv(sizes[i], SIDE)
    return count


@inline
def _corner(box: tl.tensor, sizes: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    corner = ()
    for i in tl.static_range(len(sizes)):
        corner += (box % tl.cdiv(sizes[i], SIDE) * SIDE,)
        box = box // tl.cdiv(sizes[i], SIDE)
    return corner


@inline
def _in_box(corner: tl.tuple, sizes: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    """Return the positions of a box's pixels, their indices, and which of them exist."""
    lane = tl.arange(0, 64)
    position, index, exists = (), tl.zeros_like(lane), lane >= 0
    for i in tl.static_range(len(sizes)):
        along = corner[i] + lane // SIDE ** (len(sizes) - 1 - i) % SIDE
        position += (along,)
        index, exists = index * sizes[i] + along, exists & (along < sizes[i])
    return position, index, exists


@inline
def _may_read(
    boxes: tl.tensor,
    corner: tl.tuple,
    warp: tl.tuple,
    given: tl.tuple,
    wanted: tl.tuple,
    NDIM: tl.constexpr,
    PADDING: tl.constexpr,
    SIDE: tl.constexpr,
) -> tl.tensor:
    """Say for some boxes of the output whether their filters may reach the box of x at `corner`."""
    middle, may = (), boxes < _boxes(wanted, SIDE)
    starts = _centred(_corner(boxes, wanted, SIDE), wanted, warp[2][0].dtype)
    for j in tl.static_range(NDIM):
        middle += (starts[j] + (SIDE - 1) * 0.5,)
    for i in tl.static_range(NDIM):
        centre, side = _place(warp[0][i], middle, given[i], NDIM), given[i]
        extent = tl.abs(warp[0][i][0]) * (SIDE * 0.5)
        for j in tl.static_range(1, NDIM):
            extent += tl.abs(warp[0][i][j]) * (SIDE * 0.5)
        unknown = (centre + extent) * 0 != 0  # it is not finite
        low = _floored(_bounded(centre - extent) - warp[2][i]).to(tl.int32)
        high = _floored(_bounded(centre + extent) + warp[2][i]).to(tl.int32) + 1
        last = corner[i] + SIDE - 1
        if PADDING == _REFLECT:
            ahead = ((last - low) % (2 * side) + 2 * side) % (2 * side)
            behind = ((-1 - corner[i] - low) % (2 * side) + 2 * side) % (2 * side)
            meets = tl.minimum(ahead, behind) < high - low + SIDE
        elif PADDING == _ZEROS:
            meets = (low <= last) & (high >= corner[i])
        else:
            meets = (tl.minimum(low, side - 1) <= last) & (tl.maximum(high, 0) >= corner[i])
        may = may & (meets | unknown)
    return may


# fmt: off
@kernel("matrices", "widths")
def affine_warp_collect(
    grad: tl.tensor, copies: tl.int32, to_x: tl.tensor, matrices: tl.tensor, widths: tl.tensor,
    reach: tl.int32, batch: tl.int32, channels: tl.int32,
    in_z: tl.int32, in_y: tl.int32, in_x: tl.int32,
    out_z: tl.int32, out_y: tl.int32, out_x: tl.int32,
    NDIM: tl.constexpr, PADDING: tl.constexpr, SIDE: tl.constexpr,
) -> None:
    """A box of x finds the output's boxes that may read it, and takes those of their taps that do.

    So no two programs write to one pixel, whatever the padding, and no matrix needs an inverse.
    """
    WIDE: tl.constexpr = matrices.dtype.element_ty
    given, wanted = (in_z, in_y, in_x)[3 - NDIM :], (out_z, out_y, out_x)[3 - NDIM :]
    plane = (tl.program_id(0) // _boxes(given, SIDE)).to(tl.int64)
    corner = _corner(tl.program_id(0) % _boxes(given, SIDE), given, SIDE)
    own = _in_box(corner, given, SIDE)
    found = tl.zeros([64, 64], WIDE)  # for each of its pixels, from each of an output box's
    for copy in range(copies):
        copy_plane = plane + batch.to(tl.int64) * channels * copy
        warp = _map(matrices, widths, copy_plane // channels, reach, NDIM)
        taps, source = _product(warp[3], NDIM), grad + copy_plane * (out_z * out_y * out_x)
        for start in range(0, _boxes(wanted, SIDE), 128):
            boxes = start + tl.arange(0, 128)
            left = _may_read(boxes, corner, warp, given, wanted, NDIM, PADDING, SIDE)
            for _ in range(tl.sum(left.to(tl.int32))):
                box = tl.max(tl.where(left, boxes, 0))
                left = left & (boxes != box)
                position, pixel, exists = _in_box(_corner(box, wanted, SIDE), wanted, SIDE)
                first = _first_taps(warp, _centred(position, wanted, WIDE), given, NDIM)
                share = tl.load(source + pixel, exists, 0).to(WIDE)
                if widths is not None:
                    total = tl.zeros([64], WIDE)
                    for number in range(taps):
                        total += _product(_tap(number, warp, first, given, NDIM, PADDING)[3], NDIM)
                    share /= total
                for number in range(taps):
                    tap = _tap(number, warp, first, given, NDIM, PADDING)
                    mine = tl.where(exists & tap[1], tap[0], -1)[None, :] == own[1][:, None]
                    found += tl.where(mine, (share * _product(tap[3], NDIM))[None, :], 0)
    tl.store(to_x + plane * (in_z * in_y * in_x) + own[1], tl.sum(found, 1), own[2])
# fmt: on


class Warp(NamedTuple):
    x: Tensor
    matrices: Tensor
    widths: Tensor | None
    size: Sequence[int]
    reach: int
    padding: str

    def _arguments(self) -> tuple[object, ...]:
        sizes = *self.x.shape[:2], *three_axes(self.x.shape[2:]), *three_axes(self.size)
        options = len(self.size), PADDINGS.index(self.padding)
        return self.matrices, self.widths, self.reach, *sizes, *options

    def _sample(self, out: Tensor, parts: Tensor | None) -> None:
        programs = out.shape[:2].numel() * ceil_div(math.prod(self.size), _PIXELS)
        args = out, parts, self.x, *self._arguments(), _PIXELS
        launch(affine_warp_sample, programs, *args, maxnreg=255)

    def forward(self, out: Tensor) -> Tensor:
        self._sample(out, None)
        return out

    def map_gradient(self, grad: Tensor) -> Tensor:
        ndim, tiles = len(self.size), self.x.shape[1] * ceil_div(math.prod(self.size), _PIXELS)
        parts = empty_wide(self.x, *self.matrices.shape[:2], tiles, ndim, 2 * ndim + 1)
        self._sample(grad, parts)
        return parts

    def input_gradient(self, grad: Tensor) -> Tensor:
        to_x, side = self.x.new_empty(self.x.shape), _SIDE[len(self.size)]
        boxes = math.prod(ceil_div(length, side) for length in self.x.shape[2:])
        args = grad, len(self.matrices), to_x, *self._arguments(), side
        launch(affine_warp_collect, self.x.shape[:2].numel() * boxes, *args, maxnreg=255)
        return to_x
