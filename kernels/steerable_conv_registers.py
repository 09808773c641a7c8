"""The harmonic convolution of a 3×3 or 1×1 layer in half precision, filtered in registers.

x, y:     [pixel, field, channel], which is channels-last
spectrum: [field / 16, component, place, 16], the input's irreps. Its places are the pixels of all
          images, line after line, with the zeros of the padding between them.
corners:  [pair], the place at which the window of a pair's upper pixel starts
matrices: [input field / 16, output field / 8, matrix, 8, 16], the weights
shares:   [part, input field / 16, output field, matrix, 16], parts of the weights' gradient

A pair is two pixels of y, one above the other, whose windows overlap. A thread loads those windows,
and adds and subtracts their taps to get the rows. The pixels and fields are dealt out so that these
rows are just the thread's own part of a tensor core's operand, and never pass through memory.
Another deal would give the same results, only slower.

The constant RECIPE lists the sums and products, and every loop over it is unrolled. Places are
counted in 32 bits and addresses in 64. No two programs write the same element.
"""

import triton
import triton.language as tl

from ._common import inline, kernel
from ._fields import pointwise
from ._slices import stack, unstack
from ._words import add_words, halves, load_words, opaque, sum_words

CHUNK = tl.constexpr(16)  # the input fields that a tensor core sums at once
BAND = tl.constexpr(8)  # the output fields that it gives


# fmt: off
@inline
def _sum(values: tl.tuple, SUM: tl.constexpr) -> tl.tensor:
    total = values[SUM.indices[0]] * SUM.factors[0]
    for k in tl.static_range(1, len(SUM.indices)):
        total += values[SUM.indices[k]] * SUM.factors[k]
    return total


@inline
def _channels(
    first: tl.tensor, fields: tl.tensor, FIELDS: tl.constexpr, SIZE: tl.constexpr
) -> tl.tuple:
    """Return the channels of FIELDS fields as [1, field, channel], and which of them exist."""
    field = first + tl.arange(0, FIELDS)[None, :, None]
    member = tl.arange(0, triton.next_power_of_2(SIZE))[None, None, :]
    return field * SIZE + member, (field < fields) & (member < SIZE)


@inline
def _pair_position(pair: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """Return the image, the line and the column of a pair's upper pixel."""
    strips = tl.cdiv(height, 2)
    strip = (pair.to(tl.uint32) // width.to(tl.uint32)).to(tl.int32)  # quicker than with signs
    image = (strip.to(tl.uint32) // strips.to(tl.uint32)).to(tl.int32)
    return image, 2 * (strip - image * strips), pair - strip * width


@kernel()
def write_spectrum(
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, spectrum: tl.tensor, corners: tl.tensor,
    places: tl.int32, lines: tl.int32, pitch: tl.int32,  # in all; an image's lines; a line's places
    batch: tl.int32, height: tl.int32, width: tl.int32,  # of y
    x_height: tl.int32, x_width: tl.int32, fields: tl.int32,
    top: tl.int32, left: tl.int32,  # the zeros before an image's first pixel
    RECIPE: tl.constexpr, STRIDE: tl.constexpr, SPREAD: tl.constexpr,
    ACTIVATION: tl.constexpr, PLACES: tl.constexpr,
) -> None:
    """One program writes PLACES places of one chunk of fields, and some also as many corners.

    With a `scale` and a `shift` for each channel, it takes ACTIVATION(scale · x + shift) for x.
    """
    SIZE: tl.constexpr = len(RECIPE.analysis)
    chunk = tl.program_id(0) % tl.cdiv(fields, CHUNK)
    place = tl.program_id(0) // tl.cdiv(fields, CHUNK) * PLACES + tl.arange(0, PLACES)
    image = place // pitch // lines
    down, across = place // pitch - image * lines - top, place % pitch - left
    inside = (image < batch) & (down >= 0) & (across >= 0)
    inside &= (down % SPREAD == 0) & (across % SPREAD == 0)
    inside &= (down // SPREAD < x_height) & (across // SPREAD < x_width)
    pixel = (image.to(tl.int64) * x_height + down // SPREAD) * x_width + across // SPREAD

    channel, real = _channels(chunk * CHUNK, fields, CHUNK, SIZE)
    mask = inside[:, None, None] & real
    values = tl.load(x + (pixel * fields * SIZE)[:, None, None] + channel, mask, 0).to(tl.float32)
    if scale is not None:
        values = values * tl.load(scale + channel, real, 0) + tl.load(shift + channel, real, 0)
        values = tl.where(mask, pointwise(values, ACTIVATION), 0)

    channels = unstack(values)
    plane = places.to(tl.int64) * CHUNK
    spectrum += chunk * SIZE * plane + place.to(tl.int64)[:, None] * CHUNK + tl.arange(0, CHUNK)
    for k in tl.static_range(SIZE):
        tl.store(spectrum + k * plane, _sum(channels, RECIPE.component(k)))

    if chunk == 0:
        sample, line, column = _pair_position(place, height, width)
        corner = (sample * lines + line * STRIDE) * pitch + column * STRIDE
        tl.store(corners + place, corner, sample < batch)


@kernel()
def write_matrices(
    weight: tl.tensor, expansion: tl.tensor, matrices: tl.tensor,
    fields_out: tl.int32, fields_in: tl.int32, bands: tl.int32,
    stride_out: tl.int64, stride_in: tl.int64, FILTERS: tl.constexpr, MATRICES: tl.constexpr,
) -> None:
    """One program writes 16 matrices of one band of one chunk. `expansion` is [filter, matrix]."""
    entry = tl.arange(0, BAND * CHUNK)[:, None]
    field_out = tl.program_id(0) % bands * BAND + entry // CHUNK
    field_in = tl.program_id(0) // bands * CHUNK + entry % CHUNK
    weight += field_out * stride_out + field_in * stride_in
    real = (field_out < fields_out) & (field_in < fields_in)
    matrices += tl.program_id(0).to(tl.int64) * (MATRICES * BAND * CHUNK) + entry
    matrix = tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((BAND * CHUNK, 16), tl.float32)
    for first_filter in tl.static_range(0, FILTERS, 16):
        k = first_filter + tl.arange(0, 16)
        given = tl.load(weight + k, real & (k < FILTERS), 0).to(tl.float32)
        mask = (k < FILTERS)[:, None] & (matrix < MATRICES)
        table = tl.load(expansion + k[:, None] * MATRICES + matrix, mask, 0)
        total = tl.dot(given, table, total, input_precision="tf32x3")
    tl.store(matrices + matrix * (BAND * CHUNK), total, matrix < MATRICES)


@inline
def _window_starts(corners: tl.tensor, pair: tl.tensor, pairs: tl.tensor) -> tl.tensor:
    """A tile that overhangs repeats the last pair, so the windows need no mask.

    This load also fixes the deal, since Triton keeps its layout for all that comes from it: the
    elements go to the threads in turn.
    """
    return tl.load(corners + tl.minimum(pair, pairs - 1)).to(tl.int64) * CHUNK


@inline
def _fold(first: tl.tensor, middle: tl.tensor, last: tl.tensor, HALF: tl.constexpr) -> tl.tuple:
    return add_words(first, 1, last, HALF), middle, add_words(first, -1, last, HALF)


@inline
def _filter(
    window: tl.tensor, pitch: tl.tensor, LINE: tl.constexpr,
    RECIPE: tl.constexpr, WORDS: tl.constexpr,
) -> tl.tuple:
    """Filter the windows that start LINE lines further down with each stencil.

    The compiler shares the loads and the sums of the lines that two such calls have in common.
    """
    HALF: tl.constexpr = window.dtype.element_ty
    if RECIPE.kernel_size == 1:
        folds: tl.tuple = (load_words(window + LINE * pitch, WORDS),)
    else:
        across: tl.tuple = ()
        for line in tl.static_range(3):
            start = window + (LINE + line * RECIPE.dilation) * pitch
            taps: tl.tuple = ()
            for column in tl.static_range(3):
                taps += (load_words(start + column * RECIPE.dilation * CHUNK, WORDS),)
            across += _fold(taps[0], taps[1], taps[2], HALF)
        folds = ()
        for k in tl.static_range(3):
            folds += _fold(across[k], across[3 + k], across[6 + k], HALF)
    filtered: tl.tuple = ()
    for k in tl.static_range(len(RECIPE.stencils)):
        filtered += (sum_words(folds, RECIPE.stencil(k), HALF),)
    return filtered


@inline
def _rows(
    windows: tl.tensor, places: tl.tensor, pitch: tl.tensor,
    RECIPE: tl.constexpr, STEP: tl.constexpr, STRIDE: tl.constexpr, WORDS: tl.constexpr,
) -> tl.tuple:
    """Return a step's rows, each with two last axes: the pair's pixels, and a word's two fields."""
    HALF: tl.constexpr = windows.dtype.element_ty
    filtered: tl.tuple = ()
    for k in tl.static_range(len(STEP.components)):
        window = windows + places.to(tl.int64) * (STEP.components[k] * CHUNK)
        upper = _filter(window, pitch.to(tl.int64) * CHUNK, 0, RECIPE, WORDS)
        lower = _filter(window, pitch.to(tl.int64) * CHUNK, STRIDE, RECIPE, WORDS)
        for stencil in tl.static_range(len(upper)):
            filtered += (tl.join(upper[stencil], lower[stencil]),)
    rows: tl.tuple = ()
    for k in tl.static_range(len(STEP.rows)):
        rows += (halves(sum_words(filtered, STEP.row(k), HALF), HALF),)
    return rows


@inline
def _add_product(
    totals: tl.tuple, INDEX: tl.constexpr, left: tl.tensor, right: tl.tensor
) -> tl.tuple:
    """Triton cannot unpack a tuple into another."""
    return totals[:INDEX] + (tl.dot(left, right, totals[INDEX]),) + totals[INDEX + 1 :]  # noqa: RUF005


@inline
def _matrix(weights: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    """Matrices are loaded in bundles, since every load adds much to the time of a compilation."""
    FIRST: tl.constexpr = INDEX // weights.shape[0] * weights.shape[0]
    bundle = tl.load(weights + FIRST * (BAND * CHUNK))  # [matrix, output field, input field]
    return unstack(bundle.permute(2, 1, 0))[INDEX - FIRST]


@inline
def _multiply(totals: tl.tuple, rows: tl.tuple, weights: tl.tensor, STEP: tl.constexpr) -> tl.tuple:
    """Add a step's products, as [pixel, field]. A warp has 8 upper pixels, then the lower ones."""
    PAIRS: tl.constexpr = rows[0].shape[0] // 4
    for u in tl.static_range(len(STEP.uses)):
        # [warp, pair, thread, word, pixel, field]
        row = rows[STEP.uses[u].row].reshape(PAIRS // 8, 8, 4, 2, 2, 2)
        row = row.permute(0, 4, 1, 2, 3, 5).reshape(2 * PAIRS, CHUNK)
        matrix = _matrix(weights, STEP.first_matrix + STEP.uses[u].matrix)
        totals = _add_product(totals, STEP.uses[u].product, row, matrix)
    return totals


@kernel()
def filter_and_multiply(
    spectrum: tl.tensor, corners: tl.tensor, matrices: tl.tensor, bias: tl.tensor, y: tl.tensor,
    places: tl.int32, pitch: tl.int32,
    batch: tl.int32, height: tl.int32, width: tl.int32,  # of y
    chunks: tl.int32, bands: tl.int32, fields_out: tl.int32, first_band: tl.int32, tiles: tl.int32,
    RECIPE: tl.constexpr, STRIDE: tl.constexpr, MATRICES: tl.constexpr, BUNDLE: tl.constexpr,
    PAIRS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:
    """One program computes OUTPUTS fields of PAIRS pairs. Four threads share a pair's chunk."""
    SIZE_IN: tl.constexpr = len(RECIPE.analysis)
    SIZE_OUT: tl.constexpr = len(RECIPE.synthesis)
    first_pair = tl.program_id(0) // tiles * PAIRS
    first_out = first_band * BAND + tl.program_id(0) % tiles * OUTPUTS

    thread = tl.arange(0, 4 * PAIRS)
    pairs = batch * tl.cdiv(height, 2) * width
    spectrum += _window_starts(corners, first_pair + thread // 4, pairs) + thread % 4 * 4
    out = tl.arange(0, OUTPUTS)[None, :, None]
    entries = (out // BAND * MATRICES + tl.arange(0, BUNDLE)[:, None, None]) * BAND + out % BAND
    entries = entries * CHUNK + tl.arange(0, CHUNK)
    matrices += first_out.to(tl.int64) * (MATRICES * CHUNK)

    totals = (tl.zeros((2 * PAIRS, OUTPUTS), tl.float32),) * SIZE_OUT
    tl.assume(chunks > 0)
    for _ in range(chunks):
        for s in tl.static_range(len(RECIPE.steps)):
            rows = _rows(spectrum, places, pitch, RECIPE, RECIPE.step(s), STRIDE, 2)
            totals = _multiply(totals, rows, matrices + entries, RECIPE.step(s))
        spectrum += places.to(tl.int64) * (SIZE_IN * CHUNK)
        matrices += bands * (MATRICES * BAND * CHUNK)

    channels: tl.tuple = ()
    for k in tl.static_range(triton.next_power_of_2(SIZE_OUT)):
        channels += (_sum(totals, RECIPE.channel(k % SIZE_OUT)),)
    channel, real = _channels(first_out, fields_out, OUTPUTS, SIZE_OUT)
    values = stack(channels)
    if bias is not None:
        values += tl.load(bias + channel, real, 0)
    pixel = tl.arange(0, 2 * PAIRS)[:, None, None]
    image, line, column = _pair_position(first_pair + pixel // 16 * 8 + pixel % 8, height, width)
    line += pixel // 8 % 2
    start = ((image * height + line) * width + column).to(tl.int64) * fields_out * SIZE_OUT
    tl.store(y + start + channel, values, (image < batch) & (line < height) & real)


@inline
def _step_gradient(
    source: tl.tuple, partner: tl.tuple, extent: tl.tuple, start: tl.tensor, stop: tl.tensor,
    RECIPE: tl.constexpr, STEP: tl.constexpr, STRIDE: tl.constexpr, CHUNKS: tl.constexpr,
) -> tl.tuple:
    """Return the gradient of a step's matrices, each as [input field, output field].

    A warp takes a chunk, and eight pairs at a time. A thread filters two fields of two pairs. In
    the result, a chunk's even fields come first.
    """
    spectrum, corners, first_chunk, chunks, places, pitch = source
    grad, grad_places, grad_lines, grad_pitch = partner  # `grad` points to each output field
    batch, height, width = extent
    index = tl.arange(0, 2 * CHUNKS * 32)  # [turn, chunk, word, pair]
    pair = index // (CHUNKS * 32) * 4 + index % 4
    chunk = tl.minimum(first_chunk + index // 32 % CHUNKS, chunks - 1)
    spectrum += places.to(tl.int64) * chunk * (len(RECIPE.analysis) * CHUNK) + index // 4 % 8 * 2
    pixel = tl.arange(0, 16)[:, None]

    MATRICES: tl.constexpr = STEP.matrices
    totals = (tl.zeros((CHUNKS * CHUNK, grad.shape[0]), tl.float32),) * MATRICES
    tl.assume(stop > start)
    for first in range(start, stop, 8):
        windows = spectrum + _window_starts(corners, first + pair, stop)
        rows = _rows(windows, places, pitch, RECIPE, STEP, STRIDE, 1)
        image, line, column = _pair_position(first + pixel // 2, height, width)
        line += pixel % 2
        place = (image * grad_lines + line * STRIDE) * grad_pitch + column * STRIDE
        seeds = grad[None, :] + place.to(tl.int64) * CHUNK
        inside = (image < batch) & (line < height)
        for u in tl.static_range(len(STEP.uses)):
            # [turn, chunk, word, pair, pixel, field]
            row = rows[STEP.uses[u].row].reshape(2, CHUNKS, 8, 4, 2, 2)
            row = opaque(row.permute(1, 5, 2, 0, 3, 4).reshape(CHUNKS * CHUNK, 16))
            offset = grad_places.to(tl.int64) * (STEP.uses[u].product * CHUNK)
            seed = tl.load(seeds + offset, inside, 0)
            totals = _add_product(totals, STEP.uses[u].matrix, row, seed)
    return totals


@kernel()
def matrix_gradient(
    spectrum: tl.tensor, corners: tl.tensor, grad: tl.tensor, shares: tl.tensor,
    places: tl.int32, pitch: tl.int32,
    grad_places: tl.int32, grad_lines: tl.int32, grad_pitch: tl.int32, grad_origin: tl.int32,
    batch: tl.int32, height: tl.int32, width: tl.int32,  # of y
    chunks: tl.int32, fields_out: tl.int32, span: tl.int32,
    RECIPE: tl.constexpr, STRIDE: tl.constexpr, MATRICES: tl.constexpr,
    CHUNKS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:
    """One program sums a step's matrices, from CHUNKS chunks to OUTPUTS fields, over `span` pairs.

    `grad` is the spectrum of the gradient to y, whose first pixel is at the place `grad_origin`.
    """
    STEPS: tl.constexpr = len(RECIPE.steps)
    tiles_in, tiles_out = tl.cdiv(chunks, CHUNKS), tl.cdiv(fields_out, OUTPUTS)
    step, tile = tl.program_id(0) % STEPS, tl.program_id(0) // STEPS
    first_chunk, first_out = tile % tiles_in * CHUNKS, tile // tiles_in % tiles_out * OUTPUTS
    part = tile // tiles_in // tiles_out
    start, stop = part * span, tl.minimum((part + 1) * span, batch * tl.cdiv(height, 2) * width)
    out = tl.arange(0, OUTPUTS)
    chunk_out = tl.minimum(first_out // CHUNK + out // CHUNK, (fields_out - 1) // CHUNK)
    first_place = grad_places.to(tl.int64) * chunk_out * len(RECIPE.synthesis) + grad_origin
    grad += first_place * CHUNK + out % CHUNK

    chunk = first_chunk + tl.arange(0, CHUNKS)[:, None, None]
    field_out = first_out + out[None, :, None]
    line = (part.to(tl.int64) * chunks + chunk) * fields_out + field_out
    shares += line * (MATRICES * CHUNK) + tl.arange(0, CHUNK)
    real = (chunk < chunks) & (field_out < fields_out)
    for s in tl.static_range(STEPS):
        if step == s:
            totals = _step_gradient(
                (spectrum, corners, first_chunk, chunks, places, pitch),
                (grad, grad_places, grad_lines, grad_pitch), (batch, height, width), start, stop,
                RECIPE, RECIPE.step(s), STRIDE, CHUNKS,
            )
            for k in tl.static_range(len(totals)):
                total = totals[k].reshape(CHUNKS, 2, 8, OUTPUTS).permute(0, 3, 2, 1)
                share = shares + (RECIPE.steps[s].first_matrix + k) * CHUNK
                tl.store(share, total.reshape(CHUNKS, OUTPUTS, CHUNK), real)
# fmt: on
