"""The harmonic convolution, as a chain of matrix products on tensor cores.

x, y:     [pixel, field, channel], which is channels-last
spectrum: [field / 4, step, component, padded pixel, 4], the input's irreps with its zero padding
filters:  [step, (component, tap), (lane, row)], the stencils with their couplings
matrices: [output field, step, lane, product, input field, row], the expanded weights

A step holds a few of a field's irrep components. One product with `filters` takes their
neighbourhood to rows, which stay on the chip. A lane holds one or two blocks of the harmonic
form, and one warp multiplies its rows by its matrix. A last product takes the lanes' results to
the output's channels. A 1×1 filter is DIRECT: its rows come straight from x, with no spectrum.

Pixels are counted in 32 bits and addresses in 64. No two programs write the same element.
"""

import triton
import triton.language as tl
from sanain_fast.kernels._common import inline, kernel
from sanain_fast.kernels.expand_filter import operand

QUAD = tl.constexpr(4)  # the fields that lie side by side in a spectrum


@inline
def _tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@inline
def _channels(
    pixel: tl.tensor,
    valid: tl.tensor,
    field: tl.tensor,
    fields: tl.tensor,
    SIZE: tl.constexpr,
    BUNDLE: tl.constexpr,
) -> tl.tuple:
    """Return the offsets and mask of the channels of BUNDLE fields from each (pixel, field).

    Bundles of small fields fill the 16 columns that a tensor core needs.
    """
    column = tl.arange(0, max(16, triton.next_power_of_2(BUNDLE * SIZE)))
    channel = field[:, None] * SIZE + column[None, :]
    mask = valid[:, None] & (column < BUNDLE * SIZE)[None, :] & (channel < fields * SIZE)
    return (pixel.to(tl.int64) * fields * SIZE)[:, None] + channel, mask


@inline
def _bundles(
    first_pixel: tl.tensor,
    first_field: tl.tensor,
    PIXELS: tl.constexpr,
    FIELDS: tl.constexpr,
    BUNDLE: tl.constexpr,
) -> tl.tuple:
    """Return the pixel and the first field of each bundle in a tile."""
    index = tl.arange(0, PIXELS * FIELDS // BUNDLE)
    return first_pixel + index // (FIELDS // BUNDLE), first_field + index % (
        FIELDS // BUNDLE
    ) * BUNDLE


@inline
def _transform(
    x: tl.tensor,
    places: tl.tensor,
    mask: tl.tensor,
    table: tl.tensor,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Multiply the bundles at `places` by a constant table."""
    values = tl.load(x + places, mask, 0)
    matrix = tl.load(table + _tile(places.shape[1], COLUMNS))
    result = tl.dot(values, matrix, input_precision=PRECISION, out_dtype=WIDE)
    return operand(result, values.dtype, PRECISION)


@inline
def _coordinates(
    pixel: tl.tensor, sizes_d: tl.tensor, sizes_h: tl.tensor, sizes_w: tl.tensor
) -> tl.tuple:
    line = pixel // sizes_w
    plane = line // sizes_h
    return plane // sizes_d, plane % sizes_d, line % sizes_h, pixel % sizes_w


@inline
def _source(position: tl.tensor, shift: tl.tensor, spread: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return where a position in the spectrum lies in x, and whether there is a pixel there."""
    position -= shift
    present = (position >= 0) & (position % spread == 0) & (position // spread < size)
    return position // spread, present


@kernel()
def analyse(
    x: tl.tensor, table: tl.tensor, spectrum: tl.tensor, corners: tl.tensor, taps: tl.tensor,
    batch: tl.int32, fields: tl.int32, quads: tl.int32, components: tl.int32, in_step: tl.int32,
    reach: tl.int32, dilation: tl.int32,
    x_d: tl.int32, x_h: tl.int32, x_w: tl.int32,
    y_d: tl.int32, y_h: tl.int32, y_w: tl.int32,
    padded_d: tl.int32, padded_h: tl.int32, padded_w: tl.int32,
    shift_d: tl.int32, shift_h: tl.int32, shift_w: tl.int32,  # the zeros before the first pixel
    spread_d: tl.int32, spread_h: tl.int32, spread_w: tl.int32,  # the transpose of a stride
    stride_d: tl.int32, stride_h: tl.int32, stride_w: tl.int32,
    kernel_d: tl.int32, kernel_h: tl.int32, kernel_w: tl.int32,
    SIZE: tl.constexpr,
    COMPONENTS: tl.constexpr,
    PIXELS: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Write the spectrum, for PIXELS pixels and four fields a program.

    Also write all that the other kernels need of the geometry: where each output pixel's window
    starts in the spectrum (`corners`), and where each (component, tap) lies from there (`taps`).
    """
    quad = tl.program_id(0) % quads
    first = tl.program_id(0) // quads * PIXELS
    plane = batch * padded_d * padded_h * padded_w

    pixel, field = _bundles(first, quad * QUAD, PIXELS, QUAD, 1)
    image, d, h, w = _coordinates(pixel, padded_d, padded_h, padded_w)
    d, inside_d = _source(d, shift_d, spread_d, x_d)
    h, inside_h = _source(h, shift_h, spread_h, x_h)
    w, inside_w = _source(w, shift_w, spread_w, x_w)
    inside = (pixel < plane) & inside_d & inside_h & inside_w
    source = ((image.to(tl.int64) * x_d + d) * x_h + h) * x_w + w
    places, mask = _channels(source, inside, field, fields, SIZE, 1)
    irreps = _transform(x, places, mask, table, COMPONENTS, WIDE, PRECISION)

    component = tl.arange(0, COMPONENTS)
    start = ((quad * components + component).to(tl.int64) * plane + first) * QUAD
    tl.store(
        spectrum + tl.arange(0, PIXELS * QUAD)[:, None] + start[None, :],
        irreps,
        (pixel < plane)[:, None] & (component < components)[None, :],
    )

    if quad == 0:
        output = first + tl.arange(0, PIXELS)
        n, z, y, c = _coordinates(output, y_d, y_h, y_w)
        corner = ((n * padded_d + z * stride_d) * padded_h + y * stride_h) * padded_w + c * stride_w
        tl.store(corners + output, corner, n < batch)
    if tl.program_id(0) == 0:
        for first_tap in range(0, reach, PIXELS):
            tap = first_tap + tl.arange(0, PIXELS)
            member, i, j, k = _coordinates(tap, kernel_d, kernel_h, kernel_w)
            offset = ((i * padded_h + j) * padded_w + k) * dilation
            # The taps that only fill a tile repeat real ones, and their filters are zero.
            tl.store(taps + tap, (member % in_step).to(tl.int64) * plane + offset, tap < reach)


@inline
def _rows(
    x: tl.tensor, corners: tl.tensor, taps: tl.tensor, filters: tl.tensor, first_pixel: tl.tensor,
    first_field: tl.tensor, step: tl.tensor,
    pixels: tl.tensor, fields: tl.tensor, quads: tl.tensor, steps: tl.tensor, slab: tl.tensor,
    reach: tl.tensor,
    DIRECT: tl.constexpr,
    SIZE: tl.constexpr,
    BUNDLE: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    PIXELS: tl.constexpr,
    FIELDS: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return one step's rows as [pixel, field, lane, row]."""
    if DIRECT:
        pixel, field = _bundles(first_pixel, first_field, PIXELS, FIELDS, BUNDLE)
        places, mask = _channels(pixel, pixel < pixels, field, fields, SIZE, BUNDLE)
        rows = _transform(x, places, mask, filters, BUNDLE * LANES * ROWS, WIDE, PRECISION)
    else:
        # A tile that overhangs repeats the last pixel and fields, so these loads need no mask.
        index = tl.arange(0, PIXELS * FIELDS)
        corner = tl.load(corners + tl.minimum(first_pixel + index // FIELDS, pixels - 1))
        quad = tl.minimum(first_field // QUAD + index % FIELDS // QUAD, quads - 1)
        start = ((quad * steps + step).to(tl.int64) * slab + corner) * QUAD + index % QUAD
        start = tl.max_contiguous(tl.multiple_of(start, 4), 4)
        total = tl.zeros((PIXELS * FIELDS, LANES * ROWS), WIDE)
        for first in range(0, reach, 16):
            tap = tl.load(taps + first + tl.arange(0, 16))
            window = tl.load(x + start[:, None] + tap[None, :] * QUAD)
            matrix = tl.load(
                filters + (step * reach + first) * (LANES * ROWS) + _tile(16, LANES * ROWS)
            )
            total = tl.dot(window, matrix, total, input_precision=PRECISION, out_dtype=WIDE)
        rows = operand(total, x.dtype.element_ty, PRECISION)
    return tl.reshape(rows, (PIXELS, FIELDS, LANES, ROWS))


@inline
def _matrix_places(
    first_in: tl.tensor,
    first_out: tl.tensor,
    step: tl.tensor,
    fields_out: tl.tensor,
    quads: tl.tensor,
    steps: tl.tensor,
    LANES: tl.constexpr,
    PRODUCTS: tl.constexpr,
    ROWS: tl.constexpr,
    FIELDS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> tl.tuple:
    """Return offsets in `matrices` and their mask, as [lane, (field, row), (output, product)]."""
    lane = tl.arange(0, LANES)[:, None, None]
    inner = first_in * ROWS + tl.arange(0, FIELDS * ROWS)[None, :, None]
    column = tl.arange(0, OUTPUTS * PRODUCTS)[None, None, :]
    field_out = first_out + column // PRODUCTS
    line = ((field_out * steps + step) * LANES + lane) * PRODUCTS + column % PRODUCTS
    length = quads * (QUAD * ROWS)
    return line.to(tl.int64) * length + inner, (field_out < fields_out) & (inner < length)


@kernel()
def convolve(
    x: tl.tensor, corners: tl.tensor, taps: tl.tensor, filters: tl.tensor, matrices: tl.tensor,
    bias: tl.tensor, invariant: tl.tensor, synthesis: tl.tensor, y: tl.tensor,
    pixels: tl.int32, fields_in: tl.int32, fields_out: tl.int32, quads: tl.int32, steps: tl.int32,
    slab: tl.int64, reach: tl.int32,
    DIRECT: tl.constexpr,
    SIZE_IN: tl.constexpr,
    SIZE_OUT: tl.constexpr,
    BUNDLE_IN: tl.constexpr,
    BUNDLE_OUT: tl.constexpr,
    LANES: tl.constexpr,
    PRODUCTS: tl.constexpr,
    ROWS: tl.constexpr,
    PIXELS: tl.constexpr,
    FIELDS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes OUTPUTS fields of PIXELS pixels, FIELDS input fields at a time."""
    tiles = tl.cdiv(fields_out, OUTPUTS)
    first_pixel = tl.program_id(0) // tiles * PIXELS
    first_out = tl.program_id(0) % tiles * OUTPUTS

    total = tl.zeros((LANES, PIXELS, OUTPUTS * PRODUCTS), WIDE)
    if bias is not None:
        column = tl.arange(0, OUTPUTS * PRODUCTS)[None, None, :]
        owner = first_out + column // PRODUCTS
        share = tl.load(
            invariant + tl.arange(0, LANES)[:, None, None] * PRODUCTS + column % PRODUCTS
        )
        total += share * tl.load(bias + owner, owner < fields_out, 0).to(WIDE)

    for turn in range(tl.cdiv(fields_in, FIELDS) * steps):
        first_in = turn * FIELDS if DIRECT else turn // steps * FIELDS
        step = 0 if DIRECT else turn % steps
        rows = _rows(
            x, corners, taps, filters, first_pixel, first_in, step,
            pixels, fields_in, quads, steps, slab, reach,
            DIRECT, SIZE_IN, BUNDLE_IN, LANES, ROWS, PIXELS, FIELDS, WIDE, PRECISION,
        )  # fmt: skip
        left = tl.reshape(tl.permute(rows, (2, 0, 1, 3)), (LANES, PIXELS, FIELDS * ROWS))
        entries, present = _matrix_places(
            first_in, first_out, step, fields_out, quads, steps,
            LANES, PRODUCTS, ROWS, FIELDS, OUTPUTS,
        )  # fmt: skip
        right = tl.load(matrices + entries, present, 0)
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=WIDE)

    pixel, field = _bundles(first_pixel, first_out, PIXELS, OUTPUTS, BUNDLE_OUT)
    places, mask = _channels(pixel, pixel < pixels, field, fields_out, SIZE_OUT, BUNDLE_OUT)
    products = operand(total, y.dtype.element_ty, PRECISION)
    products = tl.permute(tl.reshape(products, (LANES, PIXELS, OUTPUTS, PRODUCTS)), (1, 2, 0, 3))
    products = tl.reshape(products, (places.shape[0], BUNDLE_OUT * LANES * PRODUCTS))
    matrix = tl.load(synthesis + _tile(BUNDLE_OUT * LANES * PRODUCTS, places.shape[1]))
    tl.store(y + places, tl.dot(products, matrix, input_precision=PRECISION, out_dtype=WIDE), mask)


@kernel()
def weight_gradient(
    x: tl.tensor, corners: tl.tensor, taps: tl.tensor, filters: tl.tensor, grad: tl.tensor,
    transposed_synthesis: tl.tensor, shares: tl.tensor,
    pixels: tl.int32, fields_in: tl.int32, fields_out: tl.int32, quads: tl.int32, steps: tl.int32,
    slab: tl.int64, reach: tl.int32, span: tl.int32,
    DIRECT: tl.constexpr,
    SIZE_IN: tl.constexpr,
    SIZE_OUT: tl.constexpr,
    BUNDLE_IN: tl.constexpr,
    BUNDLE_OUT: tl.constexpr,
    LANES: tl.constexpr,
    PRODUCTS: tl.constexpr,
    ROWS: tl.constexpr,
    PIXELS: tl.constexpr,
    FIELDS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """One program sums one step's tile of the gradient of `matrices` over `span` pixels.

    `shares` holds one such gradient for each span.
    """
    part, tile_out, tile_in, step = _coordinates(
        tl.program_id(0), tl.cdiv(fields_out, OUTPUTS), tl.cdiv(fields_in, FIELDS), steps
    )
    first_in, first_out = tile_in * FIELDS, tile_out * OUTPUTS

    total = tl.zeros((LANES, FIELDS * ROWS, OUTPUTS * PRODUCTS), WIDE)
    for offset in range(0, tl.minimum(span, pixels - part * span), PIXELS):
        first_pixel = part * span + offset
        rows = _rows(
            x, corners, taps, filters, first_pixel, first_in, step,
            pixels, fields_in, quads, steps, slab, reach,
            DIRECT, SIZE_IN, BUNDLE_IN, LANES, ROWS, PIXELS, FIELDS, WIDE, PRECISION,
        )  # fmt: skip
        left = tl.reshape(tl.permute(rows, (2, 1, 3, 0)), (LANES, FIELDS * ROWS, PIXELS))
        pixel, field = _bundles(first_pixel, first_out, PIXELS, OUTPUTS, BUNDLE_OUT)
        places, mask = _channels(pixel, pixel < pixels, field, fields_out, SIZE_OUT, BUNDLE_OUT)
        products = _transform(
            grad, places, mask, transposed_synthesis, BUNDLE_OUT * LANES * PRODUCTS, WIDE, PRECISION
        )
        right = tl.permute(tl.reshape(products, (PIXELS, OUTPUTS, LANES, PRODUCTS)), (2, 0, 1, 3))
        right = tl.reshape(right, (LANES, PIXELS, OUTPUTS * PRODUCTS))
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=WIDE)

    entries, present = _matrix_places(
        first_in, first_out, step, fields_out, quads, steps, LANES, PRODUCTS, ROWS, FIELDS, OUTPUTS
    )
    start = part.to(tl.int64) * fields_out * steps * quads * (LANES * PRODUCTS * QUAD * ROWS)
    tl.store(shares + start + entries, total, present)
