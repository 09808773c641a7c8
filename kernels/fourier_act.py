"""The Fourier nonlinearity with any matrices, and its gradients. No sample reaches device memory.

Maps are [rows, channels] in memory, and `_runs` says how programs share them. A bundle is one
field, or as many small neighbouring ones as fit in a piece, which is 16 channels. A program writes
PIECES pieces of one bundle. For each BLOCK of samples it multiplies the bundle by the matrix that
leads to them, piece by piece, applies the function, and multiplies by the matrix that leads back.
So neither a field nor its samples have to fit in registers. Nor would the addresses that Triton
lifts out of loops, hence `disable_licm`.

THERE and BACK describe the two matrices, each as (fields in a bundle, channels of a field, samples
of a field, stride by channel, stride by sample).
"""
# Triton knows neither starred items nor the types of growing tuples.
# ruff: noqa: RUF005
# mypy: disable-error-code="assignment, misc, var-annotated"

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from sanain_fast.reference._scale_shift import has_kink, numbered

from ._common import ceil_div, inline, kernel, launch, wide
from ._functions import value_and_slope
from ._runs import Runs, my_share, place, store_sums
from ._scale_shift import Operands, columns_of, gather, hand_back, read, scatter
from .sum_runs import Sums, add_up, room_by_channel

_ROWS = tl.constexpr(64)
_PIECE = tl.constexpr(16)
_MOST_PIECES = 3
_PARAMETERS = ("scale", "shift", "to_samples", "from_samples")


# fmt: off
@inline
def _lookup(
    matrix: tl.tensor, lane: tl.tensor, sample: tl.tensor, SHAPE: tl.constexpr, WIDE: tl.constexpr
) -> tl.tensor:
    field = lane // SHAPE[1]
    mask = (field == sample // SHAPE[2]) & (field < SHAPE[0])
    return gather(matrix + (lane % SHAPE[1] * SHAPE[3] + sample % SHAPE[2] * SHAPE[4]), mask, WIDE)


@inline
def _entries(
    matrix: tl.tensor, lane: tl.tensor, sample: tl.tensor, SHAPE: tl.constexpr, WIDE: tl.constexpr
) -> tl.tensor:
    """Return [samples, lanes] of a bundle's block-diagonal matrix, read in memory's order."""
    if SHAPE[3] < SHAPE[4]:
        found = _lookup(matrix, lane[None, :], sample[:, None], SHAPE, WIDE)
    else:
        found = tl.trans(_lookup(matrix, lane[:, None], sample[None, :], SHAPE, WIDE))
    return found


@inline
def _lanes(
    scale: tl.tensor, shift: tl.tensor, bundle: tl.tensor, lane: tl.tensor, fields: tl.tensor,
    SHAPE: tl.constexpr, WIDE: tl.constexpr,
) -> tl.tuple:
    width, channels = SHAPE[0] * SHAPE[1], fields * SHAPE[1]
    channel = bundle * width + lane
    return columns_of(scale, shift, channel, (lane < width) & (channel < channels), channels, WIDE)


@inline
def _at_samples(
    operands: tl.tuple, matrix: tl.tensor, sample: tl.tensor, where: tl.tuple,
    SHAPE: tl.constexpr, PRECISION: tl.constexpr, WIDE: tl.constexpr,
) -> tl.tensor:
    """Return a bundle's values at these samples."""
    x, scale, shift, residual = operands
    row, has_row, bundle, fields = where
    values = tl.zeros([_ROWS, sample.shape[0]], WIDE)
    for start in range(0, SHAPE[0] * SHAPE[1], _PIECE):
        lane = start + tl.arange(0, _PIECE)
        columns = _lanes(scale, shift, bundle, lane, fields, SHAPE, WIDE)
        z = read(x, residual, row, has_row, columns)[1]
        entries = tl.trans(_entries(matrix, lane, sample, SHAPE, WIDE))
        values = tl.dot(z, entries, values, input_precision=PRECISION, out_dtype=WIDE)
    return values


@inline
def _zeros(SHAPE: tl.constexpr, PIECES: tl.constexpr, WIDE: tl.constexpr) -> tl.tuple:
    pieces = ()
    for _ in tl.static_range(PIECES):
        pieces = pieces + (tl.zeros(SHAPE, WIDE),)
    return pieces


@inline
def _from_samples(
    pieces: tl.tuple, values: tl.tensor, matrix: tl.tensor, lane: tl.tensor, sample: tl.tensor,
    SHAPE: tl.constexpr, PRECISION: tl.constexpr, WIDE: tl.constexpr,
) -> tl.tuple:
    """Add what the values at these samples give to each piece. `lane` is that of the first."""
    sums = ()
    for piece in tl.static_range(len(pieces)):
        entries = _entries(matrix, lane + piece * _PIECE, sample, SHAPE, WIDE)
        total = tl.dot(values, entries, pieces[piece], input_precision=PRECISION, out_dtype=WIDE)
        sums = sums + (total,)
    return sums


@inline
def _my_bundle(
    rows: tl.tensor, run: tl.tensor, fields: tl.tensor, SHAPE: tl.constexpr, PIECES: tl.constexpr
) -> tl.tuple:
    """Return this program's bundle, the lanes of its first piece, and its first and end row."""
    parts = (SHAPE[0] * SHAPE[1] - 1) // (_PIECE * PIECES) + 1
    chunk, first, end = my_share(rows, run, tl.cdiv(fields, SHAPE[0]) * parts)
    return chunk // parts, chunk % parts * PIECES * _PIECE + tl.arange(0, _PIECE), first, end


@kernel(*_PARAMETERS)
def fourier_act_forward(
    y: tl.tensor,
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, residual: tl.tensor,
    to_samples: tl.tensor, from_samples: tl.tensor, rows: tl.int32, run: tl.int32, fields: tl.int32,
    THERE: tl.constexpr, BACK: tl.constexpr, PIECES: tl.constexpr, BLOCK: tl.constexpr,
    FUNCTION: tl.constexpr, SAMPLING: tl.constexpr, PRECISION: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    bundle, lane, first, end = _my_bundle(rows, run, fields, BACK, PIECES)
    for start in tl.range(first, end, _ROWS, disable_licm=True):
        row = start + tl.arange(0, _ROWS)
        where, operands = (row, row < end, bundle, fields), (x, scale, shift, residual)
        result = _zeros((_ROWS, _PIECE), PIECES, WIDE)
        for block in tl.range(0, THERE[0] * THERE[2], BLOCK, disable_licm=True):
            sample = block + tl.arange(0, BLOCK)
            values = _at_samples(operands, to_samples, sample, where, THERE, SAMPLING, WIDE)
            values = value_and_slope(values, FUNCTION[0], FUNCTION[1])[0]
            result = _from_samples(
                result, values, from_samples, lane, sample, BACK, PRECISION, WIDE
            )
        for piece in tl.static_range(PIECES):
            own = _lanes(None, None, bundle, lane + piece * _PIECE, fields, BACK, WIDE)
            mask = (row < end)[:, None] & own[1][None, :]
            scatter(y + place(row, own[0], own[2]), result[piece], mask)


@kernel(*_PARAMETERS)
def fourier_act_backward(
    grad: tl.tensor, to_x: tl.tensor, to_residual: tl.tensor, parts: tl.tensor,
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, residual: tl.tensor,
    to_samples: tl.tensor, from_samples: tl.tensor, rows: tl.int32, run: tl.int32, fields: tl.int32,
    THERE: tl.constexpr, BACK: tl.constexpr, PIECES: tl.constexpr, BLOCK: tl.constexpr,
    FUNCTION: tl.constexpr, SAMPLING: tl.constexpr, PRECISION: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    bundle, lane, first, end = _my_bundle(rows, run, fields, THERE, PIECES)
    to_scale, to_shift = _zeros((_PIECE,), PIECES, WIDE), _zeros((_PIECE,), PIECES, WIDE)
    for start in tl.range(first, end, _ROWS, disable_licm=True):
        row = start + tl.arange(0, _ROWS)
        where, operands = (row, row < end, bundle, fields), (x, scale, shift, residual)
        to_z = _zeros((_ROWS, _PIECE), PIECES, WIDE)
        for block in tl.range(0, THERE[0] * THERE[2], BLOCK, disable_licm=True):
            sample = block + tl.arange(0, BLOCK)
            values = _at_samples(operands, to_samples, sample, where, THERE, SAMPLING, WIDE)
            seeds = _at_samples(
                (grad, None, None, None), from_samples, sample, where, BACK, PRECISION, WIDE
            )
            seeds *= value_and_slope(values, FUNCTION[0], FUNCTION[1])[1]
            to_z = _from_samples(to_z, seeds, to_samples, lane, sample, THERE, PRECISION, WIDE)

        scale_sums, shift_sums = (), ()
        for piece in tl.static_range(PIECES):
            own = _lanes(scale, None, bundle, lane + piece * _PIECE, fields, THERE, WIDE)
            mask = (row < end)[:, None] & own[1][None, :]
            hand_back(to_z[piece], to_x, to_residual, row, mask, own)
            terms, given = tl.where(mask, to_z[piece], 0), read(x, None, row, row < end, own)[0]
            scale_sums = scale_sums + (to_scale[piece] + tl.sum(terms * given, 0),)
            shift_sums = shift_sums + (to_shift[piece] + tl.sum(terms, 0),)
        to_scale, to_shift = scale_sums, shift_sums

    if parts is not None:
        for piece in tl.static_range(PIECES):
            own = _lanes(None, None, bundle, lane + piece * _PIECE, fields, THERE, WIDE)
            store_sums(parts, own[0], to_scale[piece], own[1], (rows, run, first))
            store_sums(parts, own[2] + own[0], to_shift[piece], own[1], (rows, run, first))
# fmt: on


class Call(NamedTuple):
    """One call's operands, with the launches on them."""

    operands: Operands
    to_samples: Tensor
    from_samples: Tensor
    function: str

    @property
    def _bundled(self) -> int:
        return max(_PIECE.value // max(self.to_samples.shape[1], len(self.from_samples)), 1)

    def _cut(self, size: int) -> tuple[int, int, Runs]:
        """Return a program's pieces, and the chunks and runs, for writing fields of this size."""
        x, pieces = self.operands.x, ceil_div(self._bundled * size, _PIECE.value)
        parts = ceil_div(pieces, _MOST_PIECES)
        chunks = parts * ceil_div(x.shape[1] // self.to_samples.shape[1], self._bundled)
        return ceil_div(pieces, parts), chunks, Runs.of(x, chunks, _ROWS.value, 1)

    def _precisions(self) -> tuple[str, str]:
        """Return that of the product which gives the samples, and that of the others.

        One TF32 pass is finer than bfloat16, but it would flip a ReLU near zero.
        """
        dtype = self.operands.x.dtype
        if dtype == torch.float64:
            return "ieee", "ieee"
        others = "tf32" if dtype == torch.bfloat16 else "tf32x3"
        return "tf32x3" if has_kink(self.function) else others, others

    def _launch(self, function: object, cut: tuple[int, int, Runs], *own: Tensor | None) -> None:
        x, (samples, size), (pieces, chunks, runs) = self.operands.x, self.to_samples.shape, cut
        precisions = self._precisions()
        there = self._bundled, size, samples, *self.to_samples.stride()[::-1]
        back = self._bundled, len(self.from_samples), samples, *self.from_samples.stride()
        block = 16 if self._bundled * samples <= 16 else 32
        tensors = *own, *self.operands, self.to_samples, self.from_samples
        constants = there, back, pieces, block, numbered(self.function), *precisions, wide(x)
        args = *tensors, *runs, x.shape[1] // size, *constants
        launch(function, runs.total * chunks, *args, maxnreg=255)

    def forward(self, y: Tensor) -> None:
        self._launch(fourier_act_forward, self._cut(len(self.from_samples)), y)

    def backward(
        self, grad: Tensor, to_x: Tensor | None, to_residual: Tensor | None, by_channel: bool
    ) -> Sums:
        """Fill the gradients to the maps. Return those to scale and shift, if asked."""
        cut = self._cut(self.to_samples.shape[1])
        parts = room_by_channel(self.operands.x, cut[2]) if by_channel else None
        self._launch(fourier_act_backward, cut, grad, to_x, to_residual, parts)
        return add_up(parts)
