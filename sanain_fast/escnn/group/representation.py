"""How a group mixes the channels of one field, in escnn's order of channels."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn._value import Value, digest
from sanain_fast.steerable.decomposition import Parts, joined, split, tidy
from sanain_fast.steerable.group import Array

if TYPE_CHECKING:
    from sanain_fast.escnn.group.base import Group, GroupElement

Id = Any  # escnn's name for an irrep or a subgroup: a number, a word, or a tuple of those


class Representation(Value):
    """One kind of field. Take it from a group or a space, or join several with `+`."""

    def __init__(
        self, group: "Group", name: str, *, parts: Parts, supports: Iterable[str], made_of: object
    ) -> None:
        """`parts` are irreps of the group's `_motions`. `made_of` tells equal names apart."""
        self.group = group
        self.name = name
        self.supported_nonlinearities = set(supports)
        self.size = sum(len(rows) for _, rows in parts)
        self.irreducible = len(parts) == 1
        self._parts = parts
        self._key = digest(group._key, name, made_of)

    @property
    def irreps(self) -> list[Id]:
        return [self.group._id_of(irrep) for irrep, _ in self._parts]

    @cached_property
    def change_of_basis_inv(self) -> Array:
        return np.concatenate([self.group._channels(irrep) @ rows for irrep, rows in self._parts])

    @property
    def change_of_basis(self) -> Array:
        return self.change_of_basis_inv.T

    @cached_property
    def _invariants(self) -> Array:
        """An orthonormal basis [trivial irrep, channel] of the fields that never change."""
        trivial = self.group._motions.trivial
        rows = [rows[0] for irrep, rows in self._parts if irrep == trivial]
        return np.reshape(rows, (len(rows), self.size))

    def _matrices(self, motions: Array) -> Array:
        return joined(self.group._motions, self._parts, motions)

    def _irrep_sizes(self) -> list[int]:
        """Return them, for a layer that takes each irrep as a run of channels."""
        if not np.allclose(self.change_of_basis, np.eye(self.size)):
            raise lacks(f"this layer on {self.name} fields, which are not a plain sum of irreps")
        return [len(rows) for _, rows in self._parts]

    def __call__(self, element: "GroupElement") -> Array:
        return self._matrices(self.group._motions_of([element]))[0]

    def character(self, e: "GroupElement") -> float:
        return float(np.trace(self(e)))

    def is_trivial(self) -> bool:
        return self.size == len(self._invariants) == 1

    def contains_trivial(self) -> bool:
        return len(self._invariants) > 0

    def multiplicity(self, irrep: Id) -> int:
        return self.irreps.count(self.group.get_irrep_id(irrep))

    def restrict(self, id: Id) -> "Representation":
        return self.group.restrict_representation(id, self)

    def tensor(self, other: "Representation") -> "Representation":
        """Return the field whose matrices are the Kronecker products of the two."""
        motions, _ = _common_group([self, other])._motions.quadrature()
        action = np.einsum("gab,gcd->gacbd", self._matrices(motions), other._matrices(motions))
        size = self.size * other.size
        shared = self.supported_nonlinearities & other.supported_nonlinearities
        return Representation(
            self.group,
            f"{self.name} X {other.name}",
            parts=split(self.group._motions, action.reshape(-1, size, size)),
            supports={"norm", "gated"} | shared & {"pointwise"},
            made_of=(self._key, other._key),
        )

    def __add__(self, other: "Representation") -> "Representation":
        return directsum([self, other])

    def __repr__(self) -> str:
        return f"{self.group.name}|[{self.name}]:{self.size}"


class IrreducibleRepresentation(Representation):
    """A field that cannot be split. Take it from `irrep` of a group or a space."""

    def __init__(self, group: "Group", id: Id, irrep: object) -> None:
        scalar = {"pointwise", "gate"} if irrep == group._motions.trivial else set()
        super().__init__(
            group,
            "irrep_" + ",".join(map(str, id)),
            parts=[(irrep, group._channels(irrep).T)],
            supports={"norm", "gated"} | scalar,
            made_of=None,
        )
        self.id = id

    @cached_property
    def sum_of_squares_constituents(self) -> int:
        """2 if it splits over the complex numbers, and otherwise 1."""
        motions, weights = self.group._motions.quadrature()
        return round(weights @ np.trace(self._matrices(motions), 0, 1, 2) ** 2)

    @property
    def type(self) -> str:
        return "R" if self.sum_of_squares_constituents == 1 else "C"

    @property
    def attributes(self) -> dict[str, int]:
        return self.group._attributes(self.id)


def _common_group(fields: Sequence[Representation]) -> "Group":
    if others := [field.group for field in fields if field.group != fields[0].group]:
        raise ValueError(f"the fields must share a group, got {fields[0].group} and {others[0]}")
    return fields[0].group


def directsum(
    reprs: Sequence[Representation], change_of_basis: Array | None = None, name: str | None = None
) -> Representation:
    """Return one field that holds the channels of these, one after another."""
    ends = list(accumulate(field.size for field in reprs))
    total = Representation(
        _common_group(reprs),
        name or "_".join(f"[{field.name}]" for field in reprs),
        parts=[
            (irrep, np.pad(rows, ((0, 0), (end - field.size, ends[-1] - end))))
            for field, end in zip(reprs, ends, strict=True)
            for irrep, rows in field._parts
        ],
        supports=set.intersection(*(field.supported_nonlinearities for field in reprs)),
        made_of=[field._key for field in reprs],
    )
    return total if change_of_basis is None else change_basis(total, change_of_basis, total.name)


def change_basis(
    repr: Representation,
    change_of_basis: Array,
    name: str,
    supported_nonlinearities: Iterable[str] | None = None,
) -> Representation:
    """Return the field whose channels are an orthogonal matrix times those of `repr`."""
    change = np.asarray(change_of_basis, float)
    if change.shape != (repr.size, repr.size):
        raise ValueError(f"change_of_basis must be {repr.size} × {repr.size}, got {change.shape}")
    if not np.allclose(change @ change.T, np.eye(repr.size), atol=1e-6):
        raise lacks("a change_of_basis that is not orthogonal")
    supports = {"norm", "gated"} if supported_nonlinearities is None else supported_nonlinearities
    return Representation(
        repr.group,
        name,
        parts=[(irrep, tidy(rows @ change.T)) for irrep, rows in repr._parts],
        supports=supports,
        made_of=(repr._key, change.tolist()),
    )


def disentangle(repr: Representation) -> tuple[Array, list[Representation]]:
    """Cut a field into sets of channels, so that each of its irreps lies within one.

    Return the permutation that brings each set together, and the sets as fields. As in escnn, a
    restricted regular field stays whole, since its first irrep is the mean of all its channels.
    """
    channels = np.array([np.abs(rows).max(0) > 1e-8 for _, rows in repr._parts])
    linked = channels @ channels.T
    for _ in range(len(linked).bit_length()):  # irreps that overlap a third belong together
        linked = linked @ linked
    order, fields = [], []
    for number, first in enumerate(np.unique(linked.argmax(1))):
        order.append(own := np.flatnonzero(linked[first] @ channels))
        parts = [repr._parts[each] for each in np.flatnonzero(linked[first])]
        fields.append(
            Representation(
                repr.group,
                f"{repr.name}_{number}",
                parts=[(irrep, rows[:, own]) for irrep, rows in parts],
                supports=repr.supported_nonlinearities,
                made_of=repr._key,
            )
        )
    return np.eye(repr.size)[np.concatenate(order)], fields
