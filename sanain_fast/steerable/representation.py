"""How one field transforms: a list of irreps with a change of basis, and what may act on it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from hashlib import sha256
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from sanain_fast.steerable.decomposition import Parts, joined, pulled_back, split
from sanain_fast.steerable.group import Array, Group, in_array_axes
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.quotients import Fourier, coset_action

MAX_SIZE = 1024  # channels of a field whose change of basis is needed as a dense matrix
_MAX_SUM = 2**20  # channels. A typing error should not fill the memory.
_FUNCTIONS = re.compile(r"(?:regular|quotient\((\w+)\))([0-9]{1,9})?")


class Pointwise(Enum):
    """Where a function of single numbers, such as a ReLU, commutes with the group."""

    CHANNELS = auto()  # on each channel, since the group only reorders them
    SAMPLES = auto()  # on values at sampled elements: the channels are their Fourier coefficients
    NONE = auto()  # nowhere, as on a vector


@dataclass(frozen=True, eq=False)
class Representation:
    name: str  # stands for it in the arguments of an op, which cannot hold an object
    group: Group[Any]
    irreps: tuple[tuple[Any, slice], ...]  # with their components; in a summand, trivial ones first
    to_irreps: Array  # orthogonal, [size, size]
    pointwise: Pointwise
    terms: tuple["Representation", ...] = ()  # of a sum
    fourier: Fourier | None = None  # what the channels are the coefficients of

    @property
    def size(self) -> int:
        return len(self.to_irreps)

    @property
    def kind(self) -> str:
        return self.name.partition(".")[2]

    @property
    def parts(self) -> Parts:
        return [(irrep, self.to_irreps[rows]) for irrep, rows in self.irreps]

    @cached_property
    def summands(self) -> tuple[tuple["Representation", slice], ...]:
        """The terms of a sum, each with its channels. Any other field is its own one term."""
        terms = self.terms or (self,)
        return tuple(zip(terms, _slices([term.size for term in terms]), strict=True))

    @cached_property
    def invariant(self) -> Array:
        """A field that the group leaves alone, where a bias or mean goes. Zero if there is none."""
        if self.terms:
            return np.concatenate([term.invariant for term in self.terms])
        if self.pointwise is Pointwise.CHANNELS:
            return np.ones(self.size)
        return self.invariants[0] if len(self.invariants) else np.zeros(self.size)

    @cached_property
    def invariants(self) -> Array:
        """An orthonormal basis [trivial irrep, size] of the fields that the group leaves alone."""
        trivial = [rows.start for irrep, rows in self.irreps if irrep == self.group.trivial]
        return self.to_irreps[trivial]

    def matrices(self, motions: Array) -> Array:
        """Return how each motion mixes the channels, as [motion, size, size]."""
        return joined(self.group, self.parts, motions)

    @property
    def default_samples(self) -> int:
        """Where to evaluate a Fourier field so that the grid's own turns stay exact."""
        fourier = self._fourier()
        return fourier.group.default_samples(fourier.max_frequency, self.size)

    def sampling(self, samples: int) -> tuple[Array, Array]:
        """Return the maps from a Fourier field to its values at so many elements, and back.

        They are [samples, size] and [size, samples].
        """
        return self._fourier().sampling(samples)

    def _fourier(self) -> Fourier:
        if self.fourier is None:
            raise ValueError(f"{self.name} fields do not hold Fourier coefficients")
        return self.fourier


class _Sum(Representation):
    """It may be very long, so nothing that grows with the square of its size is made unasked."""

    def __init__(self, name: str, terms: tuple[Representation, ...]) -> None:
        places = _slices([term.size for term in terms])
        irreps = tuple(
            (irrep, slice(place.start + rows.start, place.start + rows.stop))
            for term, place in zip(terms, places, strict=True)
            for irrep, rows in term.irreps
        )
        reorders = all(term.pointwise is Pointwise.CHANNELS for term in terms)
        pointwise = Pointwise.CHANNELS if reorders else Pointwise.NONE
        vars(self).update(
            name=name, group=terms[0].group, irreps=irreps, pointwise=pointwise, terms=terms
        )

    @property
    def size(self) -> int:
        return self.irreps[-1][1].stop

    @cached_property
    def to_irreps(self) -> Array:
        return self._diagonal({term: term.to_irreps for term in set(self.terms)})

    def matrices(self, motions: Array) -> Array:
        return self._diagonal({term: term.matrices(motions) for term in set(self.terms)})

    def _diagonal(self, blocks: dict[Representation, Array]) -> Array:
        found = np.zeros((*blocks[self.terms[0]].shape[:-2], self.size, self.size))
        for term, channels in self.summands:
            found[..., channels, channels] = blocks[term]
        return found

    def __repr__(self) -> str:
        return f"representation({self.name!r})"


_KNOWN: dict[str, Representation] = {}


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _known(
    group: Group[Any], kind: str, parts: Parts, pointwise: Pointwise, **more: Any
) -> Representation:
    places = _slices([len(rows) for _, rows in parts])
    irreps = tuple((irrep, place) for (irrep, _), place in zip(parts, places, strict=True))
    name, to_irreps = f"{group.name}.{kind}", np.concatenate([rows for _, rows in parts])
    return _KNOWN.setdefault(
        name, Representation(name, group, irreps, to_irreps, pointwise, **more)
    )


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise ValueError(
            f"one field may have {MAX_SIZE} channels, got {size}. "
            "Use a larger count of a shorter sum"
        )


def check_sum(size: int) -> None:
    if size > _MAX_SUM:
        raise ValueError(f"a sum may have {_MAX_SUM} channels, got {size}")


def representation(name: str) -> Representation:
    """Return the field with a name such as 'C8.regular' or 'SO3.2*trivial+irrep(2)'.

    After the group comes a `FieldType`'s kind, with any `max_frequency` written after its term.
    """
    if name in _KNOWN:
        return _KNOWN[name]
    group_name, dot, kind = name.partition(".")
    if not dot:
        raise ValueError(f"a field is named like 'C8.regular' or 'SO2.regular3', got {name!r}")
    group, runs = group_named(group_name), []
    for text in kind.replace(" ", "").split("+"):
        repeated = re.fullmatch(r"([1-9][0-9]{0,8})\*(.*)", text)
        count, text = (int(repeated[1]), repeated[2]) if repeated else (1, text)
        runs.append((count, _KNOWN.get(f"{group.name}.{text}") or _term(group, text)))
    check_sum(sum(count * term.size for count, term in runs))
    return _KNOWN.setdefault(name, direct_sum([term for count, term in runs for _ in range(count)]))


def _term(group: Group[Any], kind: str) -> Representation:
    if kind == "trivial":
        return _known(group, kind, [(group.trivial, np.ones((1, 1)))], Pointwise.CHANNELS)
    if kind == "vector":
        parts = split(group, in_array_axes(group.quadrature()[0]))
        return _known(group, kind, parts, Pointwise.NONE)
    if match := re.fullmatch(r"irrep\((.*)\)", kind):
        return _irrep(group, match[1])
    if match := _FUNCTIONS.fullmatch(kind):
        return _functions(group, match[1], None if match[2] is None else int(match[2]))
    if match := re.fullmatch(r"restricted\((.+)\)", kind):
        return restricted(representation(match[1]), group)
    raise ValueError(
        "kind must be 'trivial', 'regular', 'vector', 'irrep(LABEL)', 'quotient(SUBGROUP)' or "
        f"a sum such as '2*trivial+vector', got {kind!r}"
    )


def _irrep(group: Group[Any], label: str) -> Representation:
    irreps = {group.label(irrep): irrep for irrep in group.irreps()}
    if label not in irreps:
        raise ValueError(f"an irrep of {group.name} is one of {', '.join(irreps)}, got {label!r}")
    if irreps[label] == group.trivial:
        return _term(group, "trivial")
    identity = np.eye(group.matrices(irreps[label], np.eye(group.ndim)[None]).shape[1])
    return _known(group, f"irrep({label})", [(irreps[label], identity)], Pointwise.NONE)


def _functions(group: Group[Any], within: str | None, max_frequency: int | None) -> Representation:
    """Return the regular field, or the quotient by the subgroup named `within`."""
    if group.finite == (max_frequency is not None):
        raise ValueError(
            "max_frequency is needed for the regular and quotient fields of an infinite group, and "
            "for no others. In a sum it follows its term, as in 'trivial+regular3'"
        )
    subgroup = None if within is None else check_subgroup(group_named(within), group)
    kind = "regular" if within is None else f"quotient({within})"
    if max_frequency is None:
        parts = split(group, coset_action(group, subgroup)) if subgroup else group.regular()
        return _known(group, kind, parts, Pointwise.CHANNELS)
    fourier = Fourier.on(group, subgroup, max_frequency)
    places, identity = _slices([len(share) for _, share in fourier.spike]), np.eye(fourier.size)
    parts = [
        (irrep, identity[rows]) for (irrep, _), rows in zip(fourier.spike, places, strict=True)
    ]
    pointwise = Pointwise.SAMPLES if fourier.size > 1 else Pointwise.CHANNELS
    return _known(group, f"{kind}{max_frequency}", parts, pointwise, fourier=fourier)


def check_subgroup(subgroup: Group[Any], group: Group[Any]) -> Group[Any]:
    fits = subgroup.ndim == group.ndim and (subgroup.finite or not group.finite)
    if not (fits and group.contains(subgroup.quadrature()[0])):
        raise ValueError(f"{subgroup.name} is not a subgroup of {group.name}")
    return subgroup


def direct_sum(fields: Sequence[Representation]) -> Representation:
    """Return the field whose channels are those of these, one after another."""
    group, terms = fields[0].group, tuple(term for field in fields for term, _ in field.summands)
    if len(terms) == 1:
        return terms[0]
    if others := [term.group.name for term in terms if term.group is not group]:
        raise ValueError(f"the fields of a sum must share a group, got {group.name}, {others[0]}")
    check_sum(sum(term.size for term in terms))
    runs = [(len(list(run)), term.kind) for term, run in groupby(terms)]
    kind = "+".join(kind if count == 1 else f"{count}*{kind}" for count, kind in runs)
    name = f"{group.name}.{kind}"
    return _KNOWN.get(name) or _KNOWN.setdefault(name, _Sum(name, terms))


def restricted(field: Representation, group: Group[Any]) -> Representation:
    """Return the same channels as a field of a subgroup. What acted on them still may."""
    if check_subgroup(group, field.group) is field.group:
        return field
    if field.terms:
        terms = {term: restricted(term, group) for term in set(field.terms)}
        return direct_sum([terms[term] for term in field.terms])
    if field.kind in ("trivial", "vector"):
        return _term(group, field.kind)
    if match := re.fullmatch(r"restricted\((.+)\)", field.kind):
        return restricted(representation(match[1]), group)
    parts = pulled_back(field.parts, field.group, group.quadrature()[0], group)
    kind = f"restricted({field.name})"
    return _known(group, kind, _trivial_first(group, parts), field.pointwise, fourier=field.fourier)


def _trivial_first(group: Group[Any], parts: Parts) -> Parts:
    return sorted(parts, key=lambda part: part[0] != group.trivial)


def _digested(group: Group[Any], parts: Parts, kind: str = "") -> Representation:
    """Name a field by `kind` or else by a digest, which only this process knows."""
    rounded = [(irrep, (rows.round(12) + 0.0).tobytes()) for irrep, rows in parts]
    action = joined(group, parts, group.probes())
    reorders = np.allclose(action, action**2, atol=1e-6)
    kind = kind or sha256(repr(rounded).encode()).hexdigest()[:16]
    return _known(group, kind, parts, Pointwise.CHANNELS if reorders else Pointwise.NONE)


def from_action(group: Group[Any], action: Array) -> Representation:
    """Return the representation with these orthogonal matrices at the group's quadrature.

    Unless it is a trivial or regular one, its name is a digest that this process now knows.
    """
    check_size(action.shape[1])
    return from_parts(group, split(group, action))


def from_parts(group: Group[Any], parts: Parts, kind: str = "") -> Representation:
    """The same for a field that is split already. `kind` takes the place of the digest."""
    check_size(size := sum(len(rows) for _, rows in parts))
    probes = group.probes()
    if group.finite:
        regular = ["regular"] if size == len(probes) else []
    else:
        highest = max(group.frequency(irrep) for irrep, _ in parts)
        regular = [f"regular{highest}"] if len(parts) > highest else []
    for usual in ("trivial", *regular):
        named = representation(f"{group.name}.{usual}")
        if named.size == size and np.allclose(named.matrices(probes), joined(group, parts, probes)):
            return named
    return _digested(group, _trivial_first(group, parts), kind)
