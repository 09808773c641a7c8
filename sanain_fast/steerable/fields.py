"""Field types: how the channels of a feature map change when the input turns."""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sanain_fast._checks import one_of, whole_number
from sanain_fast.steerable.group import Array, Group
from sanain_fast.steerable.octahedral import OctahedralGroup
from sanain_fast.steerable.planar import PlanarGroup

# A dense filter basis grows with the cube of a field's size.
MAX_FIELD_SIZE = 32


@cache
def group_named(name: str) -> PlanarGroup | OctahedralGroup:
    if name == "SO2":
        return PlanarGroup(None)
    if name == "O":
        return OctahedralGroup()
    match = re.fullmatch(r"([CD])([1-9][0-9]*)", name)
    if not match:
        raise ValueError(f"group must be 'C<N>', 'D<N>', 'SO2' or 'O', such as 'C8', got {name!r}")
    turns, reflects = int(match[2]), match[1] == "D"
    if turns * (1 + reflects) > MAX_FIELD_SIZE:
        raise ValueError(f"group must have at most {MAX_FIELD_SIZE} elements, got {name!r}")
    return PlanarGroup(turns, reflects)


@dataclass(frozen=True, eq=False)
class Representation:
    """How one field transforms."""

    name: str
    group: Group[Any]
    irreps: tuple[tuple[Any, slice], ...]  # each with its components, the trivial one first
    to_irreps: Array  # orthogonal, [size, size]
    permutes: bool  # the group only reorders the channels, so pointwise functions commute with it

    @property
    def size(self) -> int:
        return len(self.to_irreps)

    @property
    def invariant(self) -> Array:
        """The field of zeros and ones that the group leaves alone: where a bias or mean goes."""
        return np.ones(self.size) if self.permutes else np.eye(self.size)[0]


def describe(group: str, irreps: Sequence[str], to_irreps: Array, permutes: bool) -> str:
    """Return a private name that spells out any field, such as 'SO2.linear(1,2)'.

    `irreps` are keys of the group's `irreps()`. Unless `to_irreps` is the identity, it follows in
    base 64. So the name needs no registry, and a traced graph means the same in any process.
    """
    name = f"{group}.{'permuting' if permutes else 'linear'}({','.join(irreps)})"
    if np.array_equal(to_irreps, np.eye(len(to_irreps))):
        return name
    return name + b64encode(to_irreps.astype("<f8").tobytes()).decode()


def _described(name: str, group_name: str, kind: str, labels: str, matrix: str) -> Representation:
    group: Any = group_named(group_name)
    irreps, size = [], 0
    for label in labels.split(","):
        irrep = group.irreps()[label]
        start, size = size, size + group.matrices(irrep, np.eye(group.ndim)[None]).shape[1]
        irreps.append((irrep, slice(start, size)))
    if size > MAX_FIELD_SIZE:
        raise ValueError(f"a field must have at most {MAX_FIELD_SIZE} channels, got {size}")
    to_irreps = (
        np.frombuffer(b64decode(matrix), "<f8").reshape(-1, size) if matrix else np.eye(size)
    )
    return Representation(name, group, tuple(irreps), to_irreps.copy(), kind == "permuting")


@cache
def representation(name: str) -> Representation:
    """Return the representation with a name such as 'C8.trivial', 'D4.regular', 'SO2.regular3'.

    It also takes the private names from `describe` and `basis.with_rings`.
    """
    if "|" in name:
        return representation(name.partition("|")[0])
    if described := re.fullmatch(r"(\w+)\.(permuting|linear)\(([\w,]+)\)(.*)", name):
        return _described(name, *described.groups())
    match = re.fullmatch(r"(\w+)\.(trivial|regular)([0-9]+)?", name)
    if not match:
        raise ValueError(f"a field is named like 'C8.regular' or 'SO2.regular3', got {name!r}")
    group, regular = group_named(match[1]), match[2] == "regular"
    max_frequency = None if match[3] is None else int(match[3])
    if (regular and not group.finite) != (max_frequency is not None):
        raise ValueError("max_frequency is needed for regular SO2 fields, and for no others")
    if 2 * (max_frequency or 0) + 1 > MAX_FIELD_SIZE:
        raise ValueError(f"max_frequency must be under {MAX_FIELD_SIZE // 2}, got {max_frequency}")

    parts = group.regular(max_frequency) if regular else [(group.trivial, np.ones((1, 1)))]
    irreps, start = [], 0
    for irrep, rows in parts:
        irreps.append((irrep, slice(start, start + len(rows))))
        start += len(rows)
    to_irreps = np.concatenate([rows for _, rows in parts])
    return Representation(name, group, tuple(irreps), to_irreps, group.finite or start == 1)


@cache
def fourier_samples(field: str, samples: int) -> tuple[Array, Array]:
    """Return the matrices that take an SO(2) field to its values at equal angles, and back.

    They are [samples, size] and [size, samples], scaled as in escnn's `FourierPointwise`.
    """
    size = representation(field).size
    phases = np.outer(2 * np.pi * np.arange(samples) / samples, np.arange(1, size // 2 + 1))
    waves = np.sqrt(2) * np.stack([np.cos(phases), np.sin(phases)], -1).reshape(samples, -1)
    values = np.hstack([np.ones((samples, 1)), waves]) / np.sqrt(size)
    return values, np.ascontiguousarray(values.T) * size / samples


@dataclass(frozen=True)
class FieldType:
    """`count` equal fields, stored one after another along the channel axis.

    Args:
        group: "C8" and the like for N rotations, "D4" and the like for those with reflections,
            "SO2" for all rotations of the plane, or "O" for the 24 rotations of a cube.
        count: the number of fields.
        kind: "trivial" for one channel that does not change, as in an image, or "regular" for
            one channel a group element.
        max_frequency: where regular SO2 fields are cut off. They hold 2·max_frequency + 1
            Fourier coefficients.
    """

    group: str
    count: int
    kind: str = "regular"
    max_frequency: int | None = None

    def __post_init__(self) -> None:
        group_named(str(self.group))
        whole_number("count", self.count, 1)
        one_of("kind", self.kind, ("trivial", "regular"))
        if self.max_frequency is not None:
            whole_number("max_frequency", self.max_frequency, 0)
        representation(self.field)

    @property
    def field(self) -> str:
        """The name by which the ops know one such field."""
        cutoff = "" if self.max_frequency is None else str(self.max_frequency)
        return f"{self.group}.{self.kind}{cutoff}"

    @property
    def channels(self) -> int:
        return self.count * representation(self.field).size
