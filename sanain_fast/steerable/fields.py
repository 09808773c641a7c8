"""Field types: how the channels of a feature map change when the input turns."""

import re
from dataclasses import dataclass

from sanain_fast._checks import whole_number
from sanain_fast.steerable.groups import group_named
from sanain_fast.steerable.representation import check_sum, direct_sum, representation, restricted

_FUNCTIONS = r"regular|quotient\(\w+\)"  # the kinds that take a max_frequency


@dataclass(frozen=True)
class FieldType:
    """`count` equal fields, stored one after another along the channel axis.

    `a + b` is the type of two feature maps that are joined along that axis.

    Args:
        group: in the plane, "C8" and the like for N rotations, "D4" and the like for those with
            reflections, and "SO2" or "O2" for all of them. In space, "O" and "I" for the rotations
            of a cube and an icosahedron, "SO3" for all, "Oh", "Ih" and "O3" for the same with
            reflections, and "C8z", "D4z", "SO2z" and the like about the first axis.
        count: the number of fields.
        kind: "trivial" for one channel that does not change, as in an image; "regular" for one
            channel a group element; "vector" for one an axis, in the array's order; "irrep(2)" and
            the like; "quotient(C2)" and the like for one channel a coset of that subgroup; or a
            sum such as "2*trivial+vector".
        max_frequency: where the regular and quotient fields of an infinite group are cut off. They
            hold Fourier coefficients, 2·max_frequency + 1 of them for SO2. In a sum it follows its
            term, as in "trivial+regular3".
    """

    group: str
    count: int
    kind: str = "regular"
    max_frequency: int | None = None

    def __post_init__(self) -> None:
        group_named(str(self.group))
        whole_number("count", self.count, 1)
        if self.max_frequency is not None:
            whole_number("max_frequency", self.max_frequency, 0)
            if not re.fullmatch(_FUNCTIONS, str(self.kind)):
                raise ValueError(
                    "max_frequency is needed for the regular and quotient fields of an infinite "
                    f"group, and for no others, got kind={self.kind!r}"
                )
        # One spelling for each field, so that equal types compare equal.
        kind = representation(self.field).kind
        cut = re.fullmatch(f"({_FUNCTIONS})([0-9]+)", kind)
        object.__setattr__(self, "kind", cut[1] if cut else kind)
        object.__setattr__(self, "max_frequency", int(cut[2]) if cut else None)

    @property
    def field(self) -> str:
        """The name by which the ops know one such field."""
        cutoff = "" if self.max_frequency is None else str(self.max_frequency)
        return f"{self.group}.{self.kind}{cutoff}"

    @property
    def channels(self) -> int:
        return self.count * representation(self.field).size

    def restrict(self, group: str) -> "FieldType":
        """Return the type of the same channels, for layers that commute with a subgroup only."""
        field = restricted(representation(self.field), group_named(str(group)))
        return FieldType(group, self.count, field.kind)

    def __add__(self, other: "FieldType") -> "FieldType":
        if not isinstance(other, FieldType):
            return NotImplemented
        if self.field == other.field:
            return FieldType(self.group, self.count + other.count, self.kind, self.max_frequency)
        check_sum(self.channels + other.channels)
        fields = [representation(each.field) for each in (self, other) for _ in range(each.count)]
        return FieldType(self.group, 1, direct_sum(fields).kind)
