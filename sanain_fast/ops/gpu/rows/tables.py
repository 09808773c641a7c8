"""The harmonic form of a basis, as the tables that "rows+matmul" reads.

The layer's matrices are one list of slots: block by block, each product's rows in turn.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast._cache import cached
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.harmonic import HarmonicForm, harmonic_form

Indices = NDArray[np.int64]


class Filter(NamedTuple):
    """The rows that one irrep of the input feeds. A term is one component at one tap."""

    rows: Indices
    components: Indices  # [term]
    taps: Indices  # [term]
    matrix: Array  # [row, term]


class Block(NamedTuple):
    products: slice
    rows: slice
    slots: slice


class Gather(NamedTuple):
    """A sparse linear map: out[j] = Σ over k of factors[k, j] · in[sources[k, j]]."""

    sources: Indices
    factors: Array


@dataclass(frozen=True, eq=False)
class Tables:
    filters: tuple[Filter, ...]
    blocks: tuple[Block, ...]
    expand: Gather  # from a pair of fields' weights to their slots
    contract: Gather  # its transpose

    @property
    def rows(self) -> int:
        return int(self.blocks[-1].rows.stop)

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for part in (*self.filters, self.expand, self.contract) for a in part)


def _filter(form: HarmonicForm, irrep: slice) -> Filter:
    stencils = form.stencils.reshape(len(form.stencils), -1)
    rows = [i for i, row in enumerate(form.rows) if irrep.start <= row[0].component < irrep.stop]
    matrix = np.zeros((len(rows), irrep.stop - irrep.start, stencils.shape[1]))
    for line, row in zip(matrix, rows, strict=True):
        for component, stencil, factor in form.rows[row]:
            line[component - irrep.start] += factor * stencils[stencil]
    components, taps = np.nonzero(matrix.any(0))
    return Filter(np.array(rows), irrep.start + components, taps, matrix[:, components, taps])


def _runs(lengths: list[int]) -> list[slice]:
    return [slice(end - n, end) for n, end in zip(lengths, accumulate(lengths), strict=True)]


def _gather(entries: list[tuple[int, int, float]], size: int) -> Gather:
    """Each entry is (target, source, factor)."""
    depth = np.bincount([entry[0] for entry in entries]).max()
    made, used = Gather(np.zeros((depth, size), np.int64), np.zeros((depth, size))), [0] * size
    for target, source, factor in entries:
        made.sources[used[target], target], made.factors[used[target], target] = source, factor
        used[target] += 1
    return made


@cached
def tables(basis: Basis) -> Tables:
    form = harmonic_form(basis)
    filters = (_filter(form, members) for _, members in basis.source.irreps)
    lengths = ((block.products, block.rows, block.products * block.rows) for block in form.blocks)
    blocks = tuple(map(Block, *(_runs(list(each)) for each in zip(*lengths, strict=True))))
    first_slot = [  # of each product, were there a row 0
        block.slots.start + index * sizes.rows - block.rows.start
        for block, sizes in zip(blocks, form.blocks, strict=True)
        for index in range(sizes.products)
    ]
    entries = [(first_slot[e.product] + e.row, e.filter, e.factor) for e in form.entries]
    return Tables(
        tuple(one for one in filters if len(one.rows)),
        blocks,
        _gather(entries, form.multiplies),
        _gather([(source, target, factor) for target, source, factor in entries], len(basis)),
    )
