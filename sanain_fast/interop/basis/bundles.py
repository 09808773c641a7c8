"""A convolution between any mixes of fields, as one call on equal bundles of them.

Sixteen scalars and eight vectors are eight bundles of two scalars and a vector. A kernel then
filters each input channel once and writes each output channel once, whatever the kinds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast import ops
from sanain_fast._cache import STORE
from sanain_fast.interop.basis.factoring import Filters, Side, factored
from sanain_fast.interop.types import Field
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.steerable.basis import Basis, Coupling, register
from sanain_fast.steerable.group import Group
from sanain_fast.steerable.representation import Pointwise, Representation

_DOUBLING_SIZE = 200  # about the size of a bundle at which its tables double a channel's cost


class Bundles:
    """A field type as `count` bundles in each of `groups`, whose fields are of the kinds `slots`.

    A slot that is left over holds a copy of another field, and has weights of zero.
    """

    def __init__(self, fields: Sequence[Field] | Sequence[Representation], groups: int) -> None:
        kinds = [field.name for field in fields[: len(fields) // groups]]
        self.sizes = {field.name: field.size for field in fields}
        self.fields = Counter(kinds)  # of one group
        self.groups = groups
        self.count = min(range(1, len(kinds) + 1), key=self._cost)
        self.slots = kinds[: len(kinds) // self.count]
        self._into = self._out_of = ""
        if self.slots * self.count != kinds:
            self.slots = [kind for kind in self.fields for _ in range(self.each(kind))]
            self._plan_copies([field.name for field in fields])

    def each(self, kind: str) -> int:
        """How many fields of a kind a bundle holds."""
        return -(-self.fields[kind] // self.count)

    def _cost(self, count: int) -> float:
        """Few bundles are large, and many may have slots left over."""
        size = sum(-(-n // count) * self.sizes[kind] for kind, n in self.fields.items())
        return count * size * (1 + size / _DOUBLING_SIZE)

    def starts(self, kinds: Sequence[str]) -> dict[str, list[int]]:
        """Return the first channel of each field in a list of them, by kind."""
        found: dict[str, list[int]] = {kind: [] for kind in self.fields}
        firsts = accumulate((self.sizes[kind] for kind in kinds), initial=0)
        for kind, first in zip(kinds, firsts, strict=False):
            found[kind].append(first)
        return found

    def _plan_copies(self, kinds: list[str]) -> None:
        given, bundled = self.starts(kinds), self.starts(self.slots * self.count * self.groups)
        into: dict[int, Block] = {}
        out_of: dict[int, Block] = {}
        for kind, n in self.fields.items():
            for index, place in enumerate(bundled[kind]):
                group, number = divmod(index, self.each(kind) * self.count)
                home = given[kind][group * n + min(number, n - 1)]
                into[place] = Block("each", home, self.sizes[kind])
                out_of.setdefault(home, Block("each", place, self.sizes[kind]))
        self._into, self._out_of = (plan(b[at] for at in sorted(b)) for b in (into, out_of))

    def pack(self, x: Tensor) -> Tensor:
        return ops.block_act(x, self._into) if self._into else x

    def unpack(self, y: Tensor) -> Tensor:
        return ops.block_act(y, self._out_of) if self._out_of else y


class Family(NamedTuple):
    """The filters from all fields of one kind to all of another, by the peer's names for them."""

    source: str
    target: str
    filters: Filters


@dataclass(frozen=True, eq=False)
class Bundled:
    source: str
    target: str
    sources: Bundles
    targets: Bundles
    kinds: tuple[tuple[str, str], ...]
    rings: tuple[float, ...] = ()

    def weights(self, families: Sequence[Tensor]) -> Tensor:
        """Lay out the weights [target field, source field of its group, filter] of each family."""
        sources, targets, laid = self.sources, self.targets, []
        for (source, target), weights in zip(self.kinds, families, strict=True):
            rows, columns = targets.each(target), sources.each(source)
            spare_rows = rows * targets.count - targets.fields[target]
            spare_columns = columns * sources.count - sources.fields[source]
            if spare_rows or spare_columns:
                weights = weights.unflatten(0, (targets.groups, -1))
                weights = F.pad(weights, (0, 0, 0, spare_columns, 0, spare_rows))
            weights = weights.reshape(targets.groups * targets.count, rows, sources.count, -1)
            laid.append(weights.transpose(1, 2).flatten(2))
        return laid[0] if len(laid) == 1 else torch.cat(laid, 2)


def bundled(
    group: Group[Any],
    ends: tuple[Bundles, Bundles],
    sides: tuple[dict[str, Side], dict[str, Side]],
    families: Sequence[Family],
    dilation: int,
) -> Bundled:
    """Make the basis between two bundles known to the ops. `sides` describes their fields."""
    digest = sha256(repr([dilation, *(end.slots for end in ends)]).encode())
    for source, target, filters in families:
        digest.update(repr((source, target, filters.sampled.shape)).encode())
        digest.update(np.ascontiguousarray(filters.sampled).data)
    for side in (*sides[0].values(), *sides[1].values()):
        digest.update(side.to_irreps.tobytes())
    names = [f"{group.name}.{digest.hexdigest()[:16]}{end}" for end in ("a", "b")]

    def build() -> Basis:
        stencils, couplings = factored([family.filters for family in families])
        sources, targets = (end.starts(end.slots) for end in ends)
        placed = (
            _moved(coupling, target, source)
            for family, found in zip(families, couplings, strict=True)
            for target, source, coupling in product(
                targets[family.target], sources[family.source], found
            )
        )
        source, target = (_sum(group, *each) for each in zip(names, ends, sides, strict=True))
        return Basis(source, target, dilation, stencils, tuple(placed), ())

    register(STORE.get((bundled, *names), build, lambda basis: basis.nbytes))
    return Bundled(names[0], names[1], *ends, tuple(family[:2] for family in families))


def _shifted(members: slice, by: int) -> slice:
    return slice(members.start + by, members.stop + by)


def _moved(coupling: Coupling, target: int, source: int) -> Coupling:
    target_, source_ = _shifted(coupling.target, target), _shifted(coupling.source, source)
    return replace(coupling, target=target_, source=source_)


def _sum(group: Group[Any], name: str, end: Bundles, sides: dict[str, Side]) -> Representation:
    """Return a bundle as one field. Its irreps have no labels, since the group is a stand-in."""
    size = sum(end.sizes[kind] for kind in end.slots)
    to_irreps, irreps, start = np.zeros((size, size)), [], 0
    for kind in end.slots:
        stop = start + end.sizes[kind]
        to_irreps[start:stop, start:stop] = sides[kind].to_irreps
        irreps += [(None, _shifted(irrep, start)) for irrep in sides[kind].irreps]
        start = stop
    return Representation(name, group, tuple(irreps), to_irreps, Pointwise.NONE)
