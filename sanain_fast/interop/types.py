"""What we use of the peers' objects. Neither library can be imported for its own types."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from torch import Tensor

from sanain_fast.steerable.group import Array

Element = Hashable  # of a group
Function = Callable[[Tensor], Tensor]
FilterInfo = Mapping[str, float]  # such as a basis filter's radius and frequency


class PeerGroup(Protocol):
    name: str
    elements: Sequence[Element]
    irreps: Mapping[Hashable, "Field"]  # e2cnn's

    def order(self) -> int: ...
    def irrep(self, *label: int) -> "Field": ...  # escnn's
    def grid(self, type: str, N: int) -> Sequence[Element]: ...


class Space(Hashable, Protocol):
    dimensionality: int
    fibergroup: PeerGroup
    flips_order: int

    def basespace_action(self, element: Element) -> Array: ...


class Field(Hashable, Protocol):
    """A peer's `Representation`."""

    name: str
    size: int
    group: PeerGroup
    irreps: Sequence[tuple[int, ...]]
    supported_nonlinearities: Iterable[str]
    change_of_basis: Array
    change_of_basis_inv: Array

    def representation(self, element: Element) -> Array: ...


class FieldType(Protocol):
    gspace: Space
    representations: Sequence[Field]
    size: int

    def __iter__(self) -> Iterator[Field]: ...
    def __len__(self) -> int: ...


class SampledBasis(Protocol):
    """The filters from one kind of field to another."""

    sampled_basis: Tensor

    def get_basis_info(self) -> Iterable[FilterInfo]: ...


class BasisExpansion(Protocol):
    """The filters of a layer. Its tables go by the names of the kinds of field."""

    _weights_ranges: Mapping[tuple[str, str], object]
    _in_count: Mapping[str, int]
    _out_count: Mapping[str, int]
