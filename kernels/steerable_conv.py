"""The harmonic convolution, as a chain of matrix products on tensor cores.

x, y:     [pixel, field, channel], which is channels-last
spectrum: [field / 4, step, component, padded pixel, 4], the input's irreps with its zero padding
filters:  [step, (component, tap), (lane, row)], the stencils with their couplings
matrices: [input field / FIELDS, output field, step, lane, product, FIELDS, row], the weights

A step holds a few of a field's irrep components. One product with `filters` takes their
neighbourhood to rows, which stay on the chip. A lane holds one or two blocks of the harmonic
form, and one warp multiplies its rows by its matrix. In a wide layer two TEAMS of warps share the
rows, each for half of the program's OUTPUTS. A last product takes the lanes' results to the
output's channels. A 1×1 filter has no TERMS: its rows come straight from x, with no spectrum.

Pixels are counted in 32 bits and addresses in 64. No two programs write the same element.
"""

import triton
import triton.language as tl

from ._common import inline, kernel
from .expand_filter import operand

QUAD = tl.constexpr(4)  # the fields that lie side by side in a spectrum


@inline
def _table(table: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.load(table + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@inline
def _bundles(
    first: tl.tuple, PIXELS: tl.constexpr, FIELDS: tl.constexpr, BUNDLE: tl.constexpr
) -> tl.tuple:
    """Return the pixel and the first field of each BUNDLE of fields in a tile.

    Bundles of small fields fill the 16 columns that a tensor core needs.
    """
    index = tl.arange(0, PIXELS * FIELDS // BUNDLE)
    return first[0] + index // (FIELDS // BUNDLE), first[1] + index % (FIELDS // BUNDLE) * BUNDLE


@inline
def _channels(
    bundles: tl.tuple, valid: tl.tensor, fields: tl.tensor, SIZE: tl.constexpr, BUNDLE: tl.constexpr
) -> tl.tuple:
    """Return the offsets in a feature map, and their mask, as [bundle, channel]."""
    pixel, field = bundles
    column = tl.arange(0, max(16, triton.next_power_of_2(BUNDLE * SIZE)))
    channel = field[:, None] * SIZE + column[None, :]
    mask = valid[:, None] & (column < BUNDLE * SIZE)[None, :] & (channel < fields * SIZE)
    return (pixel.to(tl.int64) * fields * SIZE)[:, None] + channel, mask


@inline
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if left.dtype == tl.float64:
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@inline
def _transform(
    x: tl.tensor, places: tl.tuple, table: tl.tensor, COLUMNS: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """Multiply the bundles at `places` by a constant table."""
    values = tl.load(x + places[0], places[1], 0)
    result = _dot(values, _table(table, values.shape[1], COLUMNS), None, PRECISION)
    return operand(result, values.dtype, PRECISION)


@inline
def _coordinates(index: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    line = index // sizes[2]
    plane = line // sizes[1]
    return plane // sizes[0], plane % sizes[0], line % sizes[1], index % sizes[2]


@inline
def _source(position: tl.tensor, shift: tl.tensor, spread: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return where a position in the spectrum lies in x, and whether there is a pixel there."""
    position -= shift
    present = (position >= 0) & (position % spread == 0) & (position // spread < size)
    return position // spread, present


# fmt: off
@kernel()
def analyse(
    x: tl.tensor, table: tl.tensor, spectrum: tl.tensor, corners: tl.tensor, taps: tl.tensor,
    batch: tl.int32, fields: tl.int32, components: tl.int32, in_step: tl.int32,
    terms: tl.int32, dilation: tl.int32,
    x_d: tl.int32, x_h: tl.int32, x_w: tl.int32,
    y_d: tl.int32, y_h: tl.int32, y_w: tl.int32,
    padded_d: tl.int32, padded_h: tl.int32, padded_w: tl.int32,
    shift_d: tl.int32, shift_h: tl.int32, shift_w: tl.int32,  # the zeros before the first pixel
    spread_d: tl.int32, spread_h: tl.int32, spread_w: tl.int32,  # the transpose of a stride
    stride_d: tl.int32, stride_h: tl.int32, stride_w: tl.int32,
    kernel_d: tl.int32, kernel_h: tl.int32, kernel_w: tl.int32,
    SIZE: tl.constexpr, COMPONENTS: tl.constexpr, PIXELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:
    """Write the spectrum, for PIXELS pixels and four fields a program.

    Also write all that the other kernels need of the geometry: where each output pixel's window
    starts in the spectrum (`corners`), and where each (component, tap) lies from there (`taps`).
    """
    quad = tl.program_id(0) % tl.cdiv(fields, QUAD)
    first = tl.program_id(0) // tl.cdiv(fields, QUAD) * PIXELS
    plane = batch * padded_d * padded_h * padded_w

    pixel, field = _bundles((first, quad * QUAD), PIXELS, QUAD, 1)
    image, d, h, w = _coordinates(pixel, (padded_d, padded_h, padded_w))
    d, inside_d = _source(d, shift_d, spread_d, x_d)
    h, inside_h = _source(h, shift_h, spread_h, x_h)
    w, inside_w = _source(w, shift_w, spread_w, x_w)
    inside = (pixel < plane) & inside_d & inside_h & inside_w
    source = ((image.to(tl.int64) * x_d + d) * x_h + h) * x_w + w
    places = _channels((source, field), inside, fields, SIZE, 1)
    component = tl.arange(0, COMPONENTS)
    start = ((quad * components + component).to(tl.int64) * plane + first) * QUAD
    tl.store(
        spectrum + tl.arange(0, PIXELS * QUAD)[:, None] + start[None, :],
        _transform(x, places, table, COMPONENTS, PRECISION),
        (pixel < plane)[:, None] & (component < components)[None, :],
    )

    if quad == 0:
        output = first + tl.arange(0, PIXELS)
        n, z, y, c = _coordinates(output, (y_d, y_h, y_w))
        corner = ((n * padded_d + z * stride_d) * padded_h + y * stride_h) * padded_w + c * stride_w
        tl.store(corners + output, corner, n < batch)
    if tl.program_id(0) == 0:
        for first_tap in range(0, terms, PIXELS):
            tap = first_tap + tl.arange(0, PIXELS)
            member, i, j, k = _coordinates(tap, (kernel_d, kernel_h, kernel_w))
            offset = ((i * padded_h + j) * padded_w + k) * dilation
            # The taps that only fill a tile repeat real ones, and their filters are zero.
            tl.store(taps + tap, (member % in_step).to(tl.int64) * plane + offset, tap < terms)


@inline
def _add_taps(
    total: tl.tensor, windows: tl.tensor, taps: tl.tensor, filters: tl.tensor, first: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    tap = tl.load(taps + first + tl.arange(0, 16))
    values = tl.load(windows[:, None] + tap[None, :] * QUAD)
    matrix = _table(filters + first * total.shape[1], 16, total.shape[1])
    return _dot(values, matrix, total, PRECISION)


@inline
def _rows(
    inputs: tl.tuple, first: tl.tuple, step: tl.tensor,
    TERMS: tl.constexpr, STEPS: tl.constexpr, SIZE: tl.constexpr, BUNDLE: tl.constexpr,
    LANES: tl.constexpr, ROWS: tl.constexpr, PIXELS: tl.constexpr, FIELDS: tl.constexpr,
    TEAMS: tl.constexpr, WIDE: tl.constexpr, PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return a step's rows from `first` (pixel, field), as [(team, lane), pixel, (field, row)]."""
    x, corners, taps, filters, pixels, fields, slab = inputs
    if TERMS == 0:
        bundles = _bundles(first, PIXELS, FIELDS, BUNDLE)
        places = _channels(bundles, bundles[0] < pixels, fields, SIZE, BUNDLE)
        rows = _transform(x, places, filters, BUNDLE * LANES * ROWS, PRECISION)
    else:
        # A tile that overhangs repeats the last pixel and fields, so these loads need no mask.
        index = tl.arange(0, PIXELS * FIELDS)
        corner = tl.load(corners + tl.minimum(first[0] + index // FIELDS, pixels - 1))
        later = tl.minimum(index % FIELDS, fields - 1 - first[1]) // QUAD if FIELDS > QUAD else 0
        start = (later * STEPS * slab + corner) * QUAD + index % QUAD
        windows = x + (first[1] // QUAD * STEPS + step) * slab * QUAD
        windows += tl.max_contiguous(tl.multiple_of(start, 4), 4)
        filters += step * (TERMS * LANES * ROWS)
        total = tl.zeros((PIXELS * FIELDS, LANES * ROWS), WIDE)
        if TERMS <= 48:  # Triton prefetches in the innermost loop, which then is the caller's
            for tap in tl.static_range(0, TERMS, 16):
                total = _add_taps(total, windows, taps, filters, tap, PRECISION)
        else:
            for tap in range(0, TERMS, 16):
                total = _add_taps(total, windows, taps, filters, tap, PRECISION)
        rows = operand(total, x.dtype.element_ty, PRECISION)
    rows = tl.permute(tl.reshape(rows, (PIXELS, FIELDS, LANES, ROWS)), (2, 0, 1, 3))
    rows = tl.reshape(rows, (1, LANES, PIXELS, FIELDS * ROWS))
    rows = tl.broadcast_to(rows, (TEAMS, LANES, PIXELS, FIELDS * ROWS))
    return tl.reshape(rows, (TEAMS * LANES, PIXELS, FIELDS * ROWS))


@inline
def _column(
    warp: tl.tensor, column: tl.tensor,
    LANES: tl.constexpr, PRODUCTS: tl.constexpr, OUTPUTS: tl.constexpr, TEAMS: tl.constexpr,
) -> tl.tuple:
    """Return the tile's output field and (lane, product) at a column of a (team, lane)."""
    field_out = warp // LANES * (OUTPUTS // TEAMS) + column // PRODUCTS
    return field_out, warp % LANES * PRODUCTS + column % PRODUCTS


@inline
def _columns(
    LANES: tl.constexpr, PRODUCTS: tl.constexpr, OUTPUTS: tl.constexpr, TEAMS: tl.constexpr,
) -> tl.tuple:
    """Return `_column` at each [(team, lane), 1, column]."""
    warp = tl.arange(0, TEAMS * LANES)[:, None, None]
    column = tl.arange(0, OUTPUTS // TEAMS * PRODUCTS)[None, None, :]
    return _column(warp, column, LANES, PRODUCTS, OUTPUTS, TEAMS)


@inline
def _tile_start(
    chunk: tl.tensor, step: tl.tensor, first_out: tl.tensor, fields_out: tl.tensor,
    STEPS: tl.constexpr, ALL_PRODUCTS: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:
    start = (tl.cast(chunk, tl.int64) * fields_out + first_out) * STEPS + step
    return start * (ALL_PRODUCTS * DEPTH)


@inline
def _load_matrices(
    tile: tl.tensor, outputs: tl.tensor, STEPS: tl.constexpr, DEPTH: tl.constexpr,
    LANES: tl.constexpr, PRODUCTS: tl.constexpr, OUTPUTS: tl.constexpr, TEAMS: tl.constexpr,
) -> tl.tensor:
    """Return a tile as [(team, lane), (field, row), column], with zeros after `outputs` fields.

    Triton lays it out in shared memory in the order of loading. So it is loaded in the blocks that
    a tensor core reads at once, 16 bytes of 8 columns, which then lie in different banks.
    """
    PIECE: tl.constexpr = 128 // tile.dtype.element_ty.primitive_bitwidth
    WARPS: tl.constexpr = TEAMS * LANES
    COLUMNS: tl.constexpr = OUTPUTS // TEAMS * PRODUCTS
    index = tl.arange(0, WARPS * COLUMNS * DEPTH // PIECE)[:, None]
    column = index // (8 * DEPTH // PIECE) * 8 + index % 8
    warp = column // COLUMNS
    field_out, product = _column(warp, column % COLUMNS, LANES, PRODUCTS, OUTPUTS, TEAMS)
    row = index // 8 % (DEPTH // PIECE) * PIECE + tl.arange(0, PIECE)[None, :]
    line = field_out * (STEPS * LANES * PRODUCTS) + product
    values = tl.load(tile + line * DEPTH + row, field_out < outputs, 0)
    values = values.reshape(WARPS, COLUMNS // 8, DEPTH // PIECE, 8, PIECE).permute(0, 2, 4, 1, 3)
    return values.reshape(WARPS, DEPTH, COLUMNS)


@kernel()
def convolve(
    x: tl.tensor, corners: tl.tensor, taps: tl.tensor, filters: tl.tensor,
    pixels: tl.int32, fields_in: tl.int32, fields_out: tl.int32, slab: tl.int64,
    matrices: tl.tensor, bias: tl.tensor, invariant: tl.tensor, synthesis: tl.tensor, y: tl.tensor,
    TERMS: tl.constexpr, STEPS: tl.constexpr, SIZE_IN: tl.constexpr, SIZE_OUT: tl.constexpr,
    BUNDLE_IN: tl.constexpr, BUNDLE_OUT: tl.constexpr,
    LANES: tl.constexpr, PRODUCTS: tl.constexpr, ROWS: tl.constexpr,
    PIXELS: tl.constexpr, FIELDS: tl.constexpr, OUTPUTS: tl.constexpr, TEAMS: tl.constexpr,
    WIDE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:
    """One program computes OUTPUTS fields of PIXELS pixels, FIELDS input fields at a time."""
    first_pixel = tl.program_id(0) // tl.cdiv(fields_out, OUTPUTS) * PIXELS
    first_out = tl.program_id(0) % tl.cdiv(fields_out, OUTPUTS) * OUTPUTS
    columns = _columns(LANES, PRODUCTS, OUTPUTS, TEAMS)
    present = columns[0] < fields_out - first_out

    EACH: tl.constexpr = OUTPUTS // TEAMS
    total = tl.zeros((TEAMS * LANES, PIXELS, EACH * PRODUCTS), WIDE)
    if bias is not None:
        offset = tl.load(bias + first_out + columns[0], present, 0).to(WIDE)
        total += offset * tl.load(invariant + columns[1])

    turns = tl.cdiv(fields_in, FIELDS) * STEPS
    tl.assume(turns > 0)
    for turn in range(turns):
        first_in, step = turn // STEPS * FIELDS, turn % STEPS
        rows = _rows(
            (x, corners, taps, filters, pixels, fields_in, slab), (first_pixel, first_in), step,
            TERMS, STEPS, SIZE_IN, BUNDLE_IN, LANES, ROWS, PIXELS, FIELDS, TEAMS, WIDE, PRECISION,
        )
        start = _tile_start(
            turn // STEPS, step, first_out, fields_out, STEPS, LANES * PRODUCTS, FIELDS * ROWS
        )
        weights = _load_matrices(
            matrices + start, fields_out - first_out, STEPS, FIELDS * ROWS,
            LANES, PRODUCTS, OUTPUTS, TEAMS,
        )
        total = _dot(rows, weights, total, PRECISION)

    bundles = _bundles((first_pixel, first_out), PIXELS, OUTPUTS, BUNDLE_OUT)
    places, mask = _channels(bundles, bundles[0] < pixels, fields_out, SIZE_OUT, BUNDLE_OUT)
    products = operand(total, y.dtype.element_ty, PRECISION)
    products = products.reshape(TEAMS, LANES, PIXELS, EACH // BUNDLE_OUT, BUNDLE_OUT * PRODUCTS)
    products = tl.permute(products, (2, 0, 3, 1, 4))
    products = tl.reshape(products, (places.shape[0], BUNDLE_OUT * LANES * PRODUCTS))
    matrix = _table(synthesis, products.shape[1], places.shape[1])
    tl.store(y + places, _dot(products, matrix, None, PRECISION), mask)


@kernel()
def weight_gradient(
    x: tl.tensor, corners: tl.tensor, taps: tl.tensor, filters: tl.tensor,
    pixels: tl.int32, fields_in: tl.int32, fields_out: tl.int32, slab: tl.int64,
    grad: tl.tensor, transposed_synthesis: tl.tensor, shares: tl.tensor, span: tl.int32,
    TERMS: tl.constexpr, STEPS: tl.constexpr, SIZE_IN: tl.constexpr, SIZE_OUT: tl.constexpr,
    BUNDLE_IN: tl.constexpr, BUNDLE_OUT: tl.constexpr,
    LANES: tl.constexpr, PRODUCTS: tl.constexpr, ROWS: tl.constexpr,
    PIXELS: tl.constexpr, FIELDS: tl.constexpr, OUTPUTS: tl.constexpr, TEAMS: tl.constexpr,
    WIDE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:
    """One program sums one step's tile of the gradient of `matrices` over `span` pixels.

    `shares` holds one such gradient for each span.
    """
    tiles = (tl.cdiv(fields_out, OUTPUTS), tl.cdiv(fields_in, FIELDS), STEPS)
    part, tile_out, tile_in, step = _coordinates(tl.program_id(0), tiles)
    first_in, first_out = tile_in * FIELDS, tile_out * OUTPUTS

    EACH: tl.constexpr = OUTPUTS // TEAMS
    total = tl.zeros((TEAMS * LANES, EACH * PRODUCTS, FIELDS * ROWS), WIDE)
    for offset in range(0, tl.minimum(span, pixels - part * span), PIXELS):
        first_pixel = part * span + offset
        rows = _rows(
            (x, corners, taps, filters, pixels, fields_in, slab), (first_pixel, first_in), step,
            TERMS, STEPS, SIZE_IN, BUNDLE_IN, LANES, ROWS, PIXELS, FIELDS, TEAMS, WIDE, PRECISION,
        )
        bundles = _bundles((first_pixel, first_out), PIXELS, OUTPUTS, BUNDLE_OUT)
        places = _channels(bundles, bundles[0] < pixels, fields_out, SIZE_OUT, BUNDLE_OUT)
        products = _transform(
            grad, places, transposed_synthesis, BUNDLE_OUT * LANES * PRODUCTS, PRECISION
        )
        products = products.reshape(PIXELS, TEAMS, EACH // BUNDLE_OUT, LANES, BUNDLE_OUT * PRODUCTS)
        products = tl.permute(products, (1, 3, 0, 2, 4))
        products = tl.reshape(products, (TEAMS * LANES, PIXELS, EACH * PRODUCTS))
        total = _dot(tl.permute(products, (0, 2, 1)), rows, total, PRECISION)

    columns = _columns(LANES, PRODUCTS, OUTPUTS, TEAMS)
    present = columns[0] < fields_out - first_out
    start = _tile_start(
        part * tiles[1] + tile_in, step, first_out, fields_out,
        STEPS, LANES * PRODUCTS, FIELDS * ROWS,
    )
    line = columns[0] * (STEPS * LANES * PRODUCTS) + columns[1]
    entries = line * (FIELDS * ROWS) + tl.arange(0, FIELDS * ROWS)[None, :, None]
    tl.store(shares + start + entries.permute(0, 2, 1), total, present.permute(0, 2, 1))
# fmt: on
