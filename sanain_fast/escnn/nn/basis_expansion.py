"""What each of a layer's weights stands for.

The weights are one vector, as in escnn. For each kind of field that the convolution gives, and
within that for each kind that it takes, the vector holds [output field, input field of its group,
basis filter]. Kinds go by their first appearance. Checkpoints depend on this order.

The ops take equal fields on each side. So mixed fields run as equal bundles of them, and the
weights are laid out for those at each call.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.escnn._value import Value, digest
from sanain_fast.escnn.nn._tables import Table
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.fusion.steps import Fields
from sanain_fast.interop.basis.bundles import Bundles
from sanain_fast.reference.steerable_conv import expand_filter
from sanain_fast.steerable.basis import Basis, NoFilters, Ring, filter_basis
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.orbits import orbit_basis
from sanain_fast.steerable.projection import projected
from sanain_fast.steerable.representation import (
    Pointwise,
    Representation,
    direct_sum,
    representation,
)

Indices = NDArray[np.int64]


class Filters(NamedTuple):
    """The options that decide a basis."""

    kernel_size: int = 1
    dilation: int = 1
    rings: tuple[Ring, ...] = ()  # empty for the default ones
    orbit: int = 0  # how many points of an icosahedron replace each ring, if any do

    def between(self, source: Representation, target: Representation) -> Basis:
        if self.orbit:
            return orbit_basis(source, target, *self)
        return filter_basis(source.name, target.name, *self[:3])


class _Side:
    """The fields at one end of a convolution, and their bundles."""

    def __init__(self, fields: FieldType, groups: int) -> None:
        self.fields = fields._fields()
        if self.fields != self.fields[: len(fields) // groups] * groups:
            raise ValueError(f"groups={groups} must cut the fields into equal runs, got {fields}")
        self.bundles = Bundles(self.fields, groups)
        self.kinds = list(self.bundles.fields)
        self.bundle = direct_sum([representation(kind) for kind in self.bundles.slots])
        self.count = self.bundles.count * groups
        self.repacks = self.bundles.slots * self.count != [field.name for field in self.fields]

    def described(self, bundle: Representation) -> Fields:
        permutes = bundle is self.bundle and bundle.pointwise is Pointwise.CHANNELS
        channels = self.count * bundle.size
        return Fields(bundle.name, bundle.size, channels, bundle.group.ndim, permutes)

    def slots(self, components: list[int]) -> Indices:
        """Return the slot of a bundle in which each of these components of its irreps lies."""
        sizes = [self.bundles.sizes[kind] for kind in self.bundles.slots]
        return np.repeat(range(len(sizes)), sizes)[components]

    def numbers(self) -> Indices:
        """Return [bundle of a group, slot]: which field of its kind is there, or else -1."""
        bundles, ranks = self.bundles, _ranks(self.bundles.slots)
        each = np.array([bundles.each(kind) for kind in bundles.slots])
        numbers = np.arange(bundles.count)[:, None] * each + ranks
        return np.where(numbers < [bundles.fields[kind] for kind in bundles.slots], numbers, -1)

    def channels(self, kind: str, of_one_group: bool) -> Tensor:
        fields = self.fields[: len(self.fields) // (self.bundles.groups if of_one_group else 1)]
        mask = np.repeat([field.name == kind for field in fields], [f.size for f in fields])
        return torch.from_numpy(np.flatnonzero(mask))


def _ranks(values: list[Any]) -> list[int]:
    """Return how many equal values come before each."""
    seen: Counter[Any] = Counter()
    ranks = []
    for value in values:
        ranks.append(seen[value])
        seen[value] += 1
    return ranks


class BasisExpansion(Value):
    """The weights of a convolution from `source` to `target`, or of its transpose."""

    def __init__(
        self, source: FieldType, target: FieldType, filters: Filters, groups: int, transposed: bool
    ) -> None:
        self._arguments = source, target, filters, groups, transposed
        self._key = digest(source._key, target._key, filters, groups, transposed)
        self._filters, self._groups, self._transposed = filters, groups, transposed
        self._source, self._target = _Side(source, groups), _Side(target, groups)
        self.sources, self.targets = self._source.bundles, self._target.bundles
        self._basis = basis = filters.between(self._source.bundle, self._target.bundle)
        self.names = basis.source.name, basis.target.name
        self.rings = tuple(float(number) for ring in basis.rings for number in ring)
        self.shape = groups * self.targets.count, self.sources.count, len(basis)
        self.fields = self._source.described(basis.source), self._target.described(basis.target)
        self.repacks = self._source.repacks or self._target.repacks

        # For each filter of the bundles' basis: its slots, and their kinds.
        self._rows = self._target.slots([each.target.start for each in basis.couplings])
        self._columns = self._source.slots([each.source.start for each in basis.couplings])
        slots = list(zip(self._rows.tolist(), self._columns.tolist(), strict=True))
        self._ranks = _ranks(slots)
        self._pairs = [(self.targets.slots[row], self.sources.slots[col]) for row, col in slots]
        lengths = dict(zip(self._pairs, np.add(self._ranks, 1).tolist(), strict=True))
        self._shapes = {
            (out, given): (groups * self.targets.fields[out], self.sources.fields[given], length)
            for out, given in product(self._target.kinds, self._source.kinds)
            if (length := lengths.get((out, given)))
        }
        self._sizes = [rows * columns * length for rows, columns, length in self._shapes.values()]
        self.is_uniform = len(self.sources.slots) == len(self.targets.slots) == 1
        self._index = None if self.is_uniform else Table(self._places().ravel() + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return expansion, self._arguments

    def dimension(self) -> int:
        """Return the number of weights."""
        return sum(self._sizes)

    def _places(self) -> Indices:
        """Return the weight of each entry of `shape`, or -1 for a slot that is left over."""
        starts = dict(zip(self._shapes, np.cumsum([0, *self._sizes]), strict=False))
        rows, columns, lengths = np.array([self._shapes[pair] for pair in self._pairs]).T
        outs = self._target.numbers()[None, :, None, self._rows]
        given = self._source.numbers()[None, None, :, self._columns]
        fields = np.arange(self._groups)[:, None, None, None] * (rows // self._groups) + outs
        places = (fields * columns + given) * lengths + self._ranks
        places += [starts[pair] for pair in self._pairs]
        return np.where((outs < 0) | (given < 0), -1, places).reshape(self.shape)

    def bundled(self, weights: Tensor) -> Tensor:
        """Return the weights as the ops take them."""
        if self._index is not None:
            weights = self._index.pick(F.pad(weights, (1, 0)))
        return weights.view(self.shape)

    def _blocks(self) -> Iterator[tuple[Basis, Tensor, Tensor, tuple[int, int, int]]]:
        """Yield each pair of kinds: its basis, its place in the filter and its weights' shape."""
        for (out, given), shape in self._shapes.items():
            basis = self._filters.between(representation(given), representation(out))
            rows, columns = self._target.channels(out, False), self._source.channels(given, True)
            yield basis, rows[:, None], columns, shape

    def dense(self, weights: Tensor) -> Tensor:
        """Return the filter as torch's convolution, or its transpose, takes it."""
        source, target, *_ = self._arguments
        dense = weights.new_zeros(target.size, source.size // self._groups, *self._basis.shape)
        for block, part in zip(self._blocks(), weights.split(self._sizes), strict=True):
            basis, rows, columns, shape = block
            dense[rows, columns] = expand_filter(part.view(shape), basis)
        return dense

    def nearest(self, dense: Tensor) -> Tensor:
        """Return the weights whose filter is nearest to this one, in float64."""
        dense, parts = dense.detach().cpu().double(), []
        for basis, rows, columns, shape in self._blocks():
            block = dense[rows, columns].reshape(shape[0], basis.target.size, shape[1], -1)
            parts.append(projected(block.transpose(1, 2).numpy(), basis).ravel())
        return torch.from_numpy(np.concatenate(parts))

    def __call__(self, weights: Tensor) -> Tensor:
        return self.dense(weights).flatten(2)

    def _scattered(self, values: Array) -> Array:
        """Return the weights that `bundled` turns into these values."""
        values = np.broadcast_to(values, self.shape).ravel()
        if self._index is None:
            return values
        weights = np.empty(self.dimension() + 1)
        weights[self._index.values] = values
        return weights[1:]

    def deviations(self) -> Array:
        """Return the spread of each weight that keeps the variance of noise, in every irrep."""
        couplings = self._basis.couplings
        if self._transposed:
            fed, numbers = (
                [c.source.start for c in couplings],
                self._target.numbers()[:, self._rows],
            )
            gains = [len(c.tensor) / c.tensor.shape[1] for c in couplings]
        else:
            fed = [c.target.start for c in couplings]
            numbers, gains = self._source.numbers()[:, self._columns], [1.0] * len(couplings)
        fan_in = np.bincount(fed, (numbers >= 0).sum(0))[fed] * gains
        return self._scattered(fan_in**-0.5)

    @cached_property
    def centres(self) -> list[Indices]:
        """For each irrep on both sides, the weights [its copy in the output, in the input, kind of
        map] of the filters that only hold the centre pixel."""
        basis, found = self._basis, []
        outs, given = (
            {s.start: name for name, s in f.irreps} for f in (basis.target, basis.source)
        )
        is_centred = not basis.rings or basis.rings[0].radius == 0
        places = self._places()
        for irrep in dict.fromkeys(outs.values()) if is_centred else ():
            rows, columns = (list(side.values()).count(irrep) for side in (outs, given))
            filters = [
                number
                for number, each in enumerate(basis.couplings)
                if each.stencils.start == 0
                and outs[each.target.start] == given[each.source.start] == irrep
            ]
            if filters:
                block = places[..., filters].reshape(*self.shape[:2], rows, columns, -1)
                block = block.swapaxes(1, 2).reshape(self.shape[0] * rows, -1, block.shape[-1])
                used = block[..., 0] >= 0
                found.append(block[used.any(1)][:, used.any(0)])
        return found


@lru_cache(maxsize=256)
def expansion(
    source: FieldType, target: FieldType, filters: Filters, groups: int, transposed: bool
) -> BasisExpansion:
    try:
        return BasisExpansion(source, target, filters, groups, transposed)
    except NoFilters:
        raise NoFilters(
            f"no filter of kernel_size={filters.kernel_size} joins {source} and {target}, and "
            "commutes with the group"
        ) from None
