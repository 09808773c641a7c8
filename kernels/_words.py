"""Pairs of half-precision values, each held in one 32-bit word.

Left to itself, Triton adds such values one at a time, and sends every load that feeds a product
through shared memory. These loads and sums are single instructions that it takes as they are. Its
interpreter has no assembly, and gets the same in Triton's own terms.
"""

import triton
import triton.language as tl

from ._common import inline

_COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)


# fmt: off
@inline
def load_words(pointer: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    """Return the word at each pointer or, along a new last axis, the two words there."""
    if not _COMPILED:
        words = tl.load(pointer.to(tl.pointer_type(tl.int32)))
        if WORDS == 2:
            words = tl.join(words, tl.load(pointer.to(tl.pointer_type(tl.int32)) + 1))
    elif WORDS == 2:
        first, second = tl.inline_asm_elementwise(
            "ld.global.nc.v2.b32 {$0, $1}, [$2];", "=r,=r,l",
            [pointer], (tl.int32, tl.int32), True, 1,
        )
        words = tl.join(first, second)
    else:
        words = tl.inline_asm_elementwise(
            "ld.global.nc.b32 $0, [$1];", "=r,l", [pointer], tl.int32, True, 1
        )
    return words


@inline
def halves(words: tl.tensor, HALF: tl.constexpr) -> tl.tensor:
    """Return the two values of each word, along a new last axis."""
    return tl.join(words.to(tl.int16), (words >> 16).to(tl.int16)).to(HALF, bitcast=True)


@inline
def opaque(values: tl.tensor) -> tl.tensor:
    """Return `values`, and hide that they were joined.

    Triton gives each thread four neighbours of a joined operand, where it otherwise gives two.
    Transposing the other operand to match would cause bank conflicts.
    """
    if _COMPILED:
        values = tl.inline_asm_elementwise(
            "mov.b32 $0, $1;", "=r,r", [values], values.dtype, is_pure=False, pack=2
        )
    return values


@inline
def _word(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    low, high = low.to(tl.uint16, bitcast=True), high.to(tl.uint16, bitcast=True)
    return low.to(tl.int32) | high.to(tl.int32) << 16


@inline
def add_words(
    total: tl.tensor, FACTOR: tl.constexpr, words: tl.tensor, HALF: tl.constexpr
) -> tl.tensor:
    """Return total + FACTOR · words."""
    factor = tl.full((), FACTOR, HALF)
    if _COMPILED:
        KIND: tl.constexpr = "bf16x2" if HALF.is_bf16() else "f16x2"
        total = tl.inline_asm_elementwise(
            "fma.rn." + KIND + " $0, $1, $2, $3;", "=r,r,r,r",
            [words, _word(factor, factor), total], tl.int32, True, 1,
        )
    else:
        exact = halves(total, HALF).to(tl.float32) + halves(words, HALF).to(tl.float32) * factor
        low, high = exact.to(HALF).split()
        total = _word(low, high)
    return total


@inline
def sum_words(values: tl.tuple, SUM: tl.constexpr, HALF: tl.constexpr) -> tl.tensor:
    """Return the sum of those `values` that SUM has the indices of, each times its factor."""
    total = values[SUM.indices[0]]
    if SUM.factors[0] != 1:
        total = add_words(tl.zeros(total.shape, tl.int32), SUM.factors[0], total, HALF)
    for k in tl.static_range(1, len(SUM.indices)):
        total = add_words(total, SUM.factors[k], values[SUM.indices[k]], HALF)
    return total
# fmt: on
