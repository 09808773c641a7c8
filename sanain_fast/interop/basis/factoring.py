"""Stencils and couplings, read off a peer's sampled filters with no knowledge of their group.

Each of those filters joins one irrep of the source to one of the target, through a few patterns of
taps. So it is one `Coupling`, and keeps its weight. The work is to make the kernels fast on them:
the filters must share their stencils, each even or odd along every axis, and numbers that are
equal but for the peer's rounding must be made equal, since only then are rows computed once.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from sanain_fast.interop import peers
from sanain_fast.interop.types import Field
from sanain_fast.interop.unsupported import TOLERANCE, Unsupported
from sanain_fast.steerable.basis import Coupling
from sanain_fast.steerable.group import Array

_NOISE = 2e-6  # what rounding to float32 may have done, as a share of a filter


class Side(NamedTuple):
    """One end of some filters. Each is target.to_irreps.T @ block @ source.to_irreps."""

    to_irreps: Array
    irreps: tuple[slice, ...]

    @classmethod
    def of(cls, field: Field, is_input: bool) -> "Side":
        sizes = peers.irrep_sizes(field)
        irreps = (slice(end - n, end) for n, end in zip(sizes, accumulate(sizes), strict=True))
        matrix = field.change_of_basis_inv if is_input else field.change_of_basis.T
        return cls(np.where(np.abs(matrix) > 1e-12, matrix, 0), tuple(irreps))


class Filters(NamedTuple):
    source: Side
    target: Side
    sampled: Array  # [filter, target channel, source channel, *kernel]


class _Block(NamedTuple):
    target: slice
    source: slice
    values: Array  # [target component, source component, tap]
    ignored: float  # the norm of the rest of the filter


def factored(families: Sequence[Filters]) -> tuple[Array, list[list[Coupling]]]:
    """Return the stencils, and a coupling for each filter of each family."""
    kernel = families[0].sampled.shape[3:]
    blocks = [block for family in families for block in _blocks(family)]
    stencils = _Stencils(kernel)
    # The simplest filters come first, since theirs are the plain harmonics.
    order = sorted(range(len(blocks)), key=lambda index: min(blocks[index].values.shape[:2]))
    found = {index: stencils.express(blocks[index].values) for index in order}
    tensors = _snapped([found[index][1] for index in range(len(blocks))])
    table, couplings = np.array(stencils.table), []
    for index, (block, tensor) in enumerate(zip(blocks, tensors, strict=True)):
        used = found[index][0]
        missed = np.hypot(np.linalg.norm(tensor @ table[used] - block.values), block.ignored)
        _check(missed, block.values)
        members = slice(min(used), max(used) + 1)
        spread = np.zeros((*tensor.shape[:2], members.stop - members.start))
        spread[..., np.subtract(used, members.start)] = tensor
        couplings.append(Coupling(block.target, block.source, members, spread))
    ends = list(accumulate((len(family.sampled) for family in families), initial=0))
    by_family = [couplings[start:stop] for start, stop in pairwise(ends)]
    return table.reshape(-1, *kernel), by_family


def _check(missed: float, values: Array) -> None:
    if not missed < TOLERANCE * (norm := np.linalg.norm(values)):
        error = missed / max(norm, np.finfo(float).tiny)
        raise Unsupported(f"a harmonic form misses its filters by {error:.0e}")


def _blocks(family: Filters) -> list[_Block]:
    source, target, sampled = family
    left, right = np.linalg.inv(target.to_irreps.T), np.linalg.inv(source.to_irreps)
    starts = [[irrep.start for irrep in side.irreps] for side in (target, source)]
    blocks = []
    for dense in sampled.reshape(*sampled.shape[:3], -1):
        whole = (left @ dense.transpose(2, 0, 1) @ right).transpose(1, 2, 0)
        energy = np.square(whole).sum(2)
        energy = np.add.reduceat(np.add.reduceat(energy, starts[0], 0), starts[1], 1)
        row, column = divmod(int(energy.argmax()), len(source.irreps))
        energy[row, column] = 0
        values = whole[target.irreps[row], source.irreps[column]].copy()
        _check(ignored := float(np.sqrt(energy.sum())), values)
        blocks.append(_Block(target.irreps[row], source.irreps[column], values, ignored))
    return blocks


@cache
def _parities(kernel: tuple[int, ...]) -> Array:
    """Return the projections onto the taps' even and odd parts, as [parity, tap, tap]."""
    projections = []
    for signs in product((1, -1), repeat=len(kernel)):
        matrix = np.ones((1, 1))
        for size, sign in zip(kernel, signs, strict=True):
            matrix = np.kron(matrix, (np.eye(size) + sign * np.eye(size)[::-1]) / 2)
        projections.append(matrix)
    return np.array(projections)


class _Stencils:
    """Unit patterns of taps, which grow in number as filters need new ones."""

    def __init__(self, kernel: tuple[int, ...]) -> None:
        self.projections = _parities(kernel)
        self.table: list[Array] = []
        self.by_parity: list[list[int]] = [[] for _ in self.projections]

    def express(self, values: Array) -> tuple[list[int], Array]:
        """Return the stencils that a block needs, and its factors for those."""
        lines, noise = values.reshape(-1, values.shape[2]), _NOISE * np.linalg.norm(values)
        used = []
        for parity, part in enumerate(lines @ self.projections):
            if np.linalg.norm(part) > noise:
                used += self._spanning(part, parity, float(noise))
        factors = lines @ np.linalg.pinv(np.array([self.table[index] for index in used]))
        return used, factors.reshape(*values.shape[:2], -1)

    def _spanning(self, lines: Array, parity: int, noise: float) -> list[int]:
        _, strengths, directions = np.linalg.svd(lines, full_matrices=False)
        span = directions[: max(np.count_nonzero(strengths > noise), 1)]
        chosen: list[int] = []

        def beyond_chosen(vectors: Array) -> Array:
            if not chosen:
                return vectors
            held = np.array([self.table[index] for index in chosen])
            return vectors - vectors @ np.linalg.pinv(held) @ held

        for index in self.by_parity[parity]:
            known = self.table[index]
            within = np.linalg.norm(known - span.T @ (span @ known)) < _NOISE
            if within and np.linalg.norm(beyond_chosen(known)) > 0.3:
                chosen.append(index)
        while len(chosen) < len(span):
            new = max(beyond_chosen(lines), key=lambda line: float(line @ line))
            new = new @ self.projections[parity]
            new = np.where(np.abs(new) > 1e-7 * np.abs(new).max(), new, 0)
            chosen.append(len(self.table))
            self.by_parity[parity].append(len(self.table))
            self.table.append(new / np.linalg.norm(new) * np.sign(new[np.abs(new).argmax()]))
        return chosen


def _snapped(tensors: list[Array]) -> list[Array]:
    """Give one value to the entries that are nearly the same share of their tensors' largest."""
    scales = [np.abs(tensor).max() for tensor in tensors]
    shares = [np.abs(tensor) / scale for tensor, scale in zip(tensors, scales, strict=True)]
    ordered = np.sort(np.concatenate([[0.0], *(share.ravel() for share in shares)]))
    starts = np.flatnonzero(np.diff(ordered, prepend=-1) > _NOISE / 2)
    levels = np.add.reduceat(ordered, starts) / np.diff(starts, append=len(ordered))
    levels[0] = 0
    return [
        np.sign(tensor) * scale * levels[np.searchsorted(ordered[starts], share, "right") - 1]
        for tensor, scale, share in zip(tensors, scales, shares, strict=True)
    ]
