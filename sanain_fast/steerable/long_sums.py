"""Long sums, such as the type of two wide maps that are joined, taken one kind of term at a time.

The basis between two sums grows with the product of their lengths. But it only repeats the small
bases between their kinds of term, so a layer keeps its weights in that order and never builds it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast._cache import cached
from sanain_fast.steerable.basis import Basis, Ring, filter_basis, filter_counts, no_filters
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.representation import Representation

Numbers = NDArray[np.int64]

_MOST_TERMS, _MOST_CHANNELS = 32, 128  # of a sum that is taken as one field


class Kind(NamedTuple):
    field: Representation
    terms: Numbers  # which terms of the sum are such fields


def is_long(field: Representation) -> bool:
    return len(field.terms) > _MOST_TERMS or (bool(field.terms) and field.size > _MOST_CHANNELS)


def kinds(field: Representation) -> list[Kind]:
    """Sort the terms of a long sum. Any other field is its own one kind."""
    found: dict[Representation, list[int]] = {}
    for number, term in enumerate(field.terms if is_long(field) else [field]):
        found.setdefault(term, []).append(number)
    return [Kind(term, np.array(numbers)) for term, numbers in found.items()]


class Block(NamedTuple):
    """The filters from one kind of term to another."""

    source: int  # its place among the `kinds`
    target: int
    basis: Basis
    filters: Numbers  # [target term, source term, filter]: their places in the whole basis


class BlockBasis(NamedTuple):
    blocks: tuple[Block, ...]

    @property
    def filters(self) -> int:
        return sum(block.filters.size for block in self.blocks)

    @property
    def nbytes(self) -> int:
        return sum(block.filters.nbytes + block.basis.nbytes for block in self.blocks)

    def fan_in(self, transposed: bool) -> Array:
        """Return the whole basis's `fan_in`, or its `transposed_fan_in`."""
        fed: dict[int, Array] = {}  # by kind, how many filters feed the irrep that starts there
        ends = []
        for source, target, basis, filters in self.blocks:
            kind, terms = (source, len(filters)) if transposed else (target, filters.shape[1])
            used = basis.adjoint if transposed else basis
            starts = [coupling.target.start for coupling in used.couplings]
            fed[kind] = fed.get(kind, 0) + terms * np.bincount(starts, None, used.target.size)
            ends.append((kind, starts))
        found = np.empty(self.filters)
        for block, (kind, starts) in zip(self.blocks, ends, strict=True):
            found[block.filters] = fed[kind][starts] * (block.basis.gains if transposed else 1)
        return found


def _before(counts: Numbers, axis: int) -> Numbers:
    return counts.cumsum(axis) - counts


def _before_each_term(ends: list[Kind], counts: list[Numbers]) -> list[Numbers]:
    """From what one term of each kind holds, return by kind what all earlier terms hold."""
    by_term = np.empty((sum(len(kind.terms) for kind in ends), *counts[0].shape), np.int64)
    for kind, count in zip(ends, counts, strict=True):
        by_term[kind.terms] = count
    earlier = _before(by_term, 0)
    return [earlier[kind.terms] for kind in ends]


@cached
def block_basis(
    source: Representation,
    target: Representation,
    shape: tuple[int, ...],
    dilation: int,
    rings: tuple[Ring, ...],
) -> BlockBasis:
    """The whole basis is sorted by stencil, then by target irrep, and then by source irrep."""
    ins, outs, geometry = kinds(source), kinds(target), (shape, dilation, rings)
    # Each is [stencil, target irrep, source irrep].
    counts = [[filter_counts(i.field, o.field, *geometry) for i in ins] for o in outs]
    # For each kind of target, [stencil, target irrep]: its filters from the whole source.
    rows = [
        np.sum([len(i.terms) * count.sum(2) for i, count in zip(ins, line, strict=True)], 0)
        for line in counts
    ]
    by_term = [row.sum(1) for row in rows]
    by_stencil = np.sum([len(o.terms) * n for o, n in zip(outs, by_term, strict=True)], 0)
    if not by_stencil.any():
        raise no_filters(source, target, shape, dilation)

    blocks = []
    for o, earlier_targets in enumerate(_before_each_term(outs, by_term)):
        row_starts = _before(by_stencil, 0)[:, None] + _before(rows[o], 1)
        earlier_sources = _before_each_term(ins, [count.sum(2) for count in counts[o]])
        for i, count in enumerate(counts[o]):
            if not count.any():
                continue
            stencil, irrep, _ = (np.repeat(at, count.ravel()) for at in np.indices(count.shape))
            in_its_row = np.concatenate([np.arange(n) for n in count.sum(2).ravel()])
            filters = row_starts[stencil, irrep] + in_its_row + earlier_targets[:, None, stencil]
            filters = filters + earlier_sources[i][:, stencil, irrep]
            basis = filter_basis(ins[i].field.name, outs[o].field.name, *geometry)
            blocks.append(Block(i, o, basis, filters))
    return BlockBasis(tuple(blocks))
