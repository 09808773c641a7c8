"""What all groups share.

A group here is one of `steerable`'s groups of space, with escnn's names for its elements, irreps
and subgroups. The groups of the plane turn about z, and their reflection is the half turn about y.
A space then says how each element really moves the pixels.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from sanain_fast.escnn._lacking import lacks, refuse
from sanain_fast.escnn._value import Value
from sanain_fast.escnn.group.representation import (
    Id,
    IrreducibleRepresentation,
    Representation,
    directsum,
)
from sanain_fast.steerable.decomposition import orthonormal, pulled_back, split, tidy
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.groups import group_named

Mapping = Callable[[Array], Array]  # from motions to motions


class Subgroup(NamedTuple):
    group: "Group"
    include: Mapping = lambda motions: motions  # into the larger group


class GroupElement:
    """`a @ b` is the product of two elements, and `~a` the inverse."""

    def __init__(self, group: "Group", motion: Array) -> None:
        self.group = group
        self._motion = motion

    @property
    def param(self) -> str:
        return self.group.PARAM

    @property
    def value(self) -> Any:
        return self.to(self.param)

    def to(self, param: str) -> Any:
        return self.group._value(self._motion, self.group._known(param))

    def __matmul__(self, other: object) -> "GroupElement":
        if not isinstance(other, GroupElement):
            return NotImplemented
        return GroupElement(self.group, self._motion @ self.group._motions_of([other])[0])

    def __invert__(self) -> "GroupElement":
        return GroupElement(self.group, self._motion.T)

    def __eq__(self, other: object) -> bool:
        same_group = isinstance(other, GroupElement) and self.group == other.group
        return same_group and np.allclose(self._motion, vars(other)["_motion"], atol=1e-7)

    def __hash__(self) -> int:
        return hash((self._motion.round(4) + 0.0).tobytes())

    def __repr__(self) -> str:
        return f"{self.group.name}.element({self.value!r})"


class Group(Value):
    """A symmetry group. Take it from a space's `fibergroup`, or from a function of this module."""

    PARAM: str
    PARAMETRIZATIONS: Sequence[str]
    subgroup_trivial_id: Id

    def __init__(self, name: str, motions: str, *arguments: object) -> None:
        """`motions` names the group in `steerable`, and `arguments` build this one again."""
        self.name = name
        self._motions = group_named(motions)
        self._arguments = arguments
        self._key = f"group {motions}"
        self.continuous = not self._motions.finite

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return self.name

    # What each family of groups gives.

    def _motion(self, value: Any, param: str) -> Array:
        raise NotImplementedError

    def _value(self, motion: Array, param: str) -> Any:
        raise NotImplementedError

    def _ids(self) -> dict[Id, Any]:
        """Return the irreps of `_motions` by escnn's names, in escnn's order."""
        raise NotImplementedError

    def _channels(self, irrep: Any) -> Array:
        """Return the matrix from an irrep's channels in `steerable` to escnn's."""
        return np.eye(self._motions.matrices(irrep, np.eye(3)[None]).shape[1])

    def _attributes(self, id: Id) -> dict[str, int]:
        if len(id) == 1:
            return {"frequency": id[0]}
        return {"flip_frequency": id[0], "frequency": id[1]}

    def _subgroup(self, id: Id) -> Subgroup:
        raise lacks(f"the subgroup {id!r} of {self.name}")

    def _order(self) -> list[int]:
        """Return where each of `elements` stands among those of `_motions`."""
        return list(range(self.order()))

    def _highest(self) -> float:
        """Return the frequency at which `irreps` ends."""
        return np.inf

    # Elements.

    def _known(self, param: str) -> str:
        if param not in self.PARAMETRIZATIONS:
            raise lacks(f"the parametrization {param!r} of {self.name}")
        return param

    def _elements(self, motions: Array) -> list[GroupElement]:
        return [GroupElement(self, motion) for motion in motions]

    def _motions_of(self, elements: Sequence[GroupElement]) -> Array:
        for element in elements:
            if not isinstance(element, GroupElement) or element.group != self:
                raise ValueError(f"{element!r} is not an element of {self.name}")
        return np.array([element._motion for element in elements])

    def order(self) -> int:
        """Return the number of elements, or -1 if there is no end to them."""
        return -1 if self.continuous else len(self._motions.quadrature()[0])

    def element(self, element: Any, param: str | None = None) -> GroupElement:
        motion = tidy(self._motion(element, self._known(param or self.PARAM)))
        if not self._motions.contains(motion[None]):
            raise ValueError(f"{element!r} is not an element of {self.name}")
        return GroupElement(self, motion)

    @property
    def identity(self) -> GroupElement:
        return GroupElement(self, np.eye(3))

    @cached_property
    def elements(self) -> list[GroupElement] | None:
        if self.continuous:
            return None
        return self._elements(self._motions.quadrature()[0][self._order()])

    def testing_elements(self) -> Iterator[GroupElement]:
        return iter(self.elements or self._elements(self._motions.probes()))

    def sample(self) -> GroupElement:
        """Draw an element, by NumPy's global generator."""
        if self.elements:
            return self.elements[np.random.randint(self.order())]
        return self.grid(type="rand", N=1)[0]

    def grid(self, *args: Any, **kwargs: Any) -> list[GroupElement]:
        raise lacks(f"grids on {self.name}")

    def subgroup(
        self, id: Id
    ) -> tuple[
        "Group",
        Callable[[GroupElement], GroupElement],
        Callable[[GroupElement], GroupElement | None],
    ]:
        """Return the subgroup, the map from it, and the map to it, which gives None outside it."""
        sub, include = self._subgroup(id)

        def inclusion(element: GroupElement) -> GroupElement:
            return GroupElement(self, include(sub._motions_of([element]))[0])

        def restriction(element: GroupElement) -> GroupElement | None:
            if sub.elements:
                return next((each for each in sub.elements if inclusion(each) == element), None)
            if not np.allclose(include(probes := sub._motions.probes()), probes):
                raise lacks(f"the map from {self.name} to its subgroup {id!r}")
            motions = self._motions_of([element])
            return GroupElement(sub, motions[0]) if sub._motions.contains(motions) else None

        return sub, inclusion, restriction

    # Representations.

    @cached_property
    def _by_id(self) -> dict[Id, Any]:
        return self._ids()

    def _id_of(self, irrep: Any) -> Id:
        return next(id for id, other in self._by_id.items() if other == irrep)

    def irrep(self, *id: Id) -> IrreducibleRepresentation:
        if id not in self._by_id:
            known = ", ".join(map(str, self._by_id))
            raise ValueError(f"an irrep of {self.name} is one of {known}, got {id}")
        return _irrep(self, id)

    def irreps(self) -> list[IrreducibleRepresentation]:
        """Return them all, or for an infinite group those up to its `maximum_frequency`."""
        return [
            self.irrep(*id)
            for id, irrep in self._by_id.items()
            if not self.continuous or self._motions.frequency(irrep) <= self._highest()
        ]

    def get_irrep_id(self, psi: Id) -> Id:
        if isinstance(psi, IrreducibleRepresentation):
            return psi.id
        return self.irrep(*psi if isinstance(psi, tuple) else (psi,)).id

    def bl_irreps(self, L: int) -> list[Id]:
        """Return the ids of the irreps up to a frequency."""
        frequencies = {id: self._attributes(id)["frequency"] for id in self._by_id}
        if not 0 <= L <= max(frequencies.values()):
            raise ValueError(f"L must be from 0 to {max(frequencies.values())}, got {L}")
        return sorted(
            (id for id in frequencies if frequencies[id] <= L), key=frequencies.__getitem__
        )

    @property
    def representations(self) -> dict[str, Representation]:
        regular = [] if self.continuous else [self.regular_representation]
        return {field.name: field for field in (*self.irreps(), *regular)}

    @cached_property
    def trivial_representation(self) -> IrreducibleRepresentation:
        return self.irrep(*next(iter(self._by_id)))

    @cached_property
    def regular_representation(self) -> Representation:
        if self.continuous:
            raise ValueError(
                f"{self.name} is infinite, so it has no regular field. "
                "Use bl_regular_representation(L)"
            )
        order, ranks = self._order(), list(self._by_id.values())
        parts = [(irrep, rows[:, order]) for irrep, rows in self._motions.regular()]
        return Representation(
            self,
            "regular",
            parts=sorted(parts, key=lambda part: ranks.index(part[0])),
            supports={"pointwise", "norm", "gated"},
            made_of=None,
        )

    def restrict_representation(self, id: Id, repr: Representation) -> Representation:
        sub, include = self._subgroup(id)
        moved = include(sub._motions.quadrature()[0])
        parts = pulled_back(repr._parts, self._motions, moved, sub._motions)
        is_scalar = [irrep for irrep, _ in parts] == [sub._motions.trivial]
        return Representation(
            sub,
            f"{self.name}:{repr.name}",
            parts=parts,
            supports=repr.supported_nonlinearities | ({"pointwise"} if is_scalar else set()),
            made_of=(repr._key, (moved.round(6) + 0.0).tolist()),
        )

    def _coset_leaders(self, id: Id) -> list[GroupElement]:
        """Return the first element of each coset of a subgroup."""
        if self.elements is None:
            raise lacks(f"fields of {self.name} that are induced from {id!r}")
        sub, include = self._subgroup(id)
        within, leaders = include(sub._motions.quadrature()[0]), []
        taken = np.empty((0, 3, 3))
        for element in self.elements:
            if not np.isclose(taken, element._motion).all((1, 2)).any():
                leaders.append(element)
                taken = np.concatenate([taken, element._motion @ within])
        return leaders

    def induced_representation(
        self,
        subgroup_id: Id,
        repr: Representation,
        representatives: None = None,
        name: str | None = None,
    ) -> Representation:
        """Return the field that holds one field of the subgroup for each of its cosets."""
        refuse(representatives=representatives)
        sub, include = self._subgroup(subgroup_id)
        if repr.group != sub:
            raise ValueError(f"repr must be a field of {sub.name}, got {repr}")
        leaders = self._motions_of(self._coset_leaders(subgroup_id))
        motions, inner = self._motions.quadrature()[0], sub._motions.quadrature()[0]
        # g takes the coset of b to that of a where a⁻¹·g·b lies in the subgroup.
        steps = leaders.swapaxes(1, 2)[:, None] @ (motions[:, None] @ leaders)[:, None]
        overlaps = np.einsum("gabij,hij->gabh", steps, include(inner))
        blocks = repr._matrices(inner)[overlaps.argmax(3)]
        blocks[overlaps.max(3) < 3 - 1e-9] = 0
        size, has = len(leaders) * repr.size, repr.supported_nonlinearities
        induced = {f"induced_{kind}_{repr.size}" for kind in has & {"norm", "gated"}}
        induced |= {"induced_gate"} if "gate" in has else set()
        return Representation(
            self,
            name or f"induced[{subgroup_id}][{repr.name}]",
            parts=split(self._motions, blocks.swapaxes(2, 3).reshape(-1, size, size)),
            supports=induced | has & {"pointwise", "norm", "gated"},
            made_of=(str(subgroup_id), repr._key),
        )

    def quotient_representation(
        self, subgroup_id: Id, representatives: None = None, name: str | None = None
    ) -> Representation:
        """Return the field with one channel for each coset of the subgroup."""
        scalar = self._subgroup(subgroup_id).group.trivial_representation
        name = name or f"quotient[{subgroup_id}]"
        return self.induced_representation(subgroup_id, scalar, representatives, name)

    def _spike(self, subgroup_id: Id, irreps: Sequence[Id]) -> list[tuple[Representation, Array]]:
        """Return a spike at the subgroup, as its share in each copy of these irreps."""
        sub, include = self._subgroup(subgroup_id)
        motions, weights = sub._motions.quadrature()
        shares: list[tuple[Representation, Array]] = []
        for id in irreps:
            irrep = self.irrep(*self.get_irrep_id(id))
            fixed = orthonormal(np.tensordot(weights, irrep._matrices(include(motions)), 1))
            copies = len(fixed) // irrep.sum_of_squares_constituents
            shares += [(irrep, vector * np.sqrt(irrep.size)) for vector in fixed[:copies]]
        return shares

    def spectral_quotient_representation(
        self, subgroup_id: Id, *irreps: Id, name: str | None = None
    ) -> Representation:
        """Return the field of a function on the cosets, as its coefficients for these irreps."""
        name = name or f"quotient[{subgroup_id}]_[{'|'.join(map(str, irreps))}]"
        return directsum([irrep for irrep, _ in self._spike(subgroup_id, irreps)], name=name)

    def spectral_regular_representation(
        self, *irreps: Id, name: str | None = None
    ) -> Representation:
        name = name or f"regular_[{'|'.join(map(str, irreps))}]"
        return self.spectral_quotient_representation(self.subgroup_trivial_id, *irreps, name=name)

    def bl_regular_representation(self, L: int) -> Representation:
        return self.spectral_regular_representation(*self.bl_irreps(L), name=f"regular_{L}")

    def bl_quotient_representation(
        self, L: int, subgroup_id: Id, name: str | None = None
    ) -> Representation:
        name = name or f"quotient[{subgroup_id}]_{L}"
        return self.spectral_quotient_representation(subgroup_id, *self.bl_irreps(L), name=name)


@cache
def _irrep(group: Group, id: Id) -> IrreducibleRepresentation:
    return IrreducibleRepresentation(group, id, group._by_id[id])
