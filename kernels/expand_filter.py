"""A layer's weights times a constant table, in the layout that a convolution reads, and back.

weight:   [output field, input field, filter]
table:    [filter, slot], where a slot is a pair (outer, inner)
expanded: [input field / chunk, output field, outer, input field % chunk, inner]

With one chunk and the basis filters as the table, outer is (output channel, tap) and inner is the
input channel, which makes a dense channels-last filter. The harmonic convolution fills its
matrices in the same way. One program computes a tile of field pairs × slots, or × filters.
"""

import triton
import triton.language as tl

from ._common import inline, kernel

# The interpreter multiplies float32 in full, whatever the precision asked for.
_COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)


@inline
def operand(x: tl.tensor, DTYPE: tl.constexpr, PRECISION: tl.constexpr) -> tl.tensor:
    """Round `x` for the tensor cores. They would cut TF32 short, which shrinks every product."""
    if _COMPILED and PRECISION == "tf32":
        x = tl.inline_asm_elementwise(
            "cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], dtype=tl.float32, is_pure=True, pack=1
        )
    return x.to(DTYPE)


@inline
def _add_product(total: tl.tensor, a: tl.tensor, b: tl.tensor, EXACT: tl.constexpr) -> tl.tensor:
    a, b = operand(a.to(b.dtype), b.dtype, EXACT), operand(b, b.dtype, EXACT)
    return tl.dot(a, b, total, input_precision=EXACT, out_dtype=total.dtype)


@inline
def _places(field: tl.tuple, slot: tl.tensor, sizes: tl.tuple, INNER: tl.constexpr) -> tl.tensor:
    """Return the offsets in `expanded` of these (output, input) fields, as [pair, slot]."""
    fields_out, outer, chunk = sizes
    line = chunk.to(tl.int64) * INNER
    start = (field[1] // chunk * fields_out + field[0]) * line * outer + field[1] % chunk * INNER
    return start[:, None] + (slot // INNER * line + slot % INNER)[None, :]


@kernel()
def expand_filter(
    weight: tl.tensor,
    table: tl.tensor,
    expanded: tl.tensor,
    fields_out: tl.int32,
    fields_in: tl.int32,
    chunk: tl.int32,  # the last one is filled up with zeros
    stride_out: tl.int64,
    stride_in: tl.int64,
    ALL_FILTERS: tl.constexpr,
    OUTER: tl.constexpr,
    INNER: tl.constexpr,
    PAIRS: tl.constexpr,
    SLOTS: tl.constexpr,
    FILTERS: tl.constexpr,
    EXACT: tl.constexpr,  # the precision of this product
    PRECISION: tl.constexpr,  # that of the product which reads the result
) -> None:
    ALL_SLOTS: tl.constexpr = OUTER * INNER
    tiles = tl.cdiv(ALL_SLOTS, SLOTS)
    pair = tl.program_id(0) // tiles * PAIRS + tl.arange(0, PAIRS)
    slot = tl.program_id(0) % tiles * SLOTS + tl.arange(0, SLOTS)
    padded_in = tl.cdiv(fields_in, chunk) * chunk
    field_out, field_in = pair // padded_in, pair % padded_in
    start = field_out.to(tl.int64) * stride_out + field_in.to(tl.int64) * stride_in
    real = (field_out < fields_out) & (field_in < fields_in)

    total = tl.zeros((PAIRS, SLOTS), table.dtype.element_ty)
    for first in range(0, ALL_FILTERS, FILTERS):
        k = first + tl.arange(0, FILTERS)
        w = tl.load(
            weight + start[:, None] + k[None, :], real[:, None] & (k < ALL_FILTERS)[None, :], 0
        )
        mask = (k < ALL_FILTERS)[:, None] & (slot < ALL_SLOTS)[None, :]
        t = tl.load(table + k[:, None] * ALL_SLOTS + slot[None, :], mask, 0)
        total = _add_product(total, w, t, EXACT)
    tl.store(
        expanded + _places((field_out, field_in), slot, (fields_out, OUTER, chunk), INNER),
        operand(total, expanded.dtype.element_ty, PRECISION),
        (field_out < fields_out)[:, None] & (slot < ALL_SLOTS)[None, :],
    )


@kernel()
def contract_filter(
    expanded: tl.tensor,
    table: tl.tensor,
    weight: tl.tensor,
    fields_out: tl.int32,
    fields_in: tl.int32,
    chunk: tl.int32,
    ALL_FILTERS: tl.constexpr,
    OUTER: tl.constexpr,
    INNER: tl.constexpr,
    PAIRS: tl.constexpr,
    SLOTS: tl.constexpr,
    FILTERS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """The transpose of `expand_filter`, from one gradient to the other."""
    ALL_SLOTS: tl.constexpr = OUTER * INNER
    tiles = tl.cdiv(ALL_FILTERS, FILTERS)
    index = tl.program_id(0) // tiles * PAIRS + tl.arange(0, PAIRS)
    k = tl.program_id(0) % tiles * FILTERS + tl.arange(0, FILTERS)
    field = (index // fields_in, index % fields_in)
    real = index < fields_out * fields_in

    total = tl.zeros((PAIRS, FILTERS), table.dtype.element_ty)
    for first in range(0, ALL_SLOTS, SLOTS):
        slot = first + tl.arange(0, SLOTS)
        places = _places(field, slot, (fields_out, OUTER, chunk), INNER)
        g = tl.load(expanded + places, real[:, None] & (slot < ALL_SLOTS)[None, :], 0)
        mask = (slot < ALL_SLOTS)[:, None] & (k < ALL_FILTERS)[None, :]
        t = tl.load(table + slot[:, None] + k[None, :] * ALL_SLOTS, mask, 0)
        total = _add_product(total, g, t, EXACT)
    places = index.to(tl.int64)[:, None] * ALL_FILTERS + k[None, :]
    tl.store(weight + places, total, real[:, None] & (k < ALL_FILTERS)[None, :])
