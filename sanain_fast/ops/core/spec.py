"""One call of an op, with its arguments by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Self

from torch import Tensor

Outputs = Tensor | tuple[Tensor, ...]


def listed(outputs: Outputs) -> list[Tensor]:
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


@dataclass(frozen=True, eq=False)
class Spec(ABC):
    """A subclass lists its tensors first, in the order of `parameters`."""

    op: ClassVar[str]  # its name at `torch.ops.sanain_fast`
    parameters: ClassVar[str]  # as torch's schemas spell them
    returns: ClassVar[str] = "Tensor"
    # Whether autocast lowers the precision of x, as it does for torch's convolutions. Parameters
    # keep their type, and results follow that of x.
    autocast: ClassVar[bool] = False
    constant_outputs: ClassVar[int] = 0  # how many of the last results have no gradient
    # Tensors that are just added to the result. They share its gradient, with no copy.
    residuals: ClassVar[tuple[str, ...]] = ()
    # What a trial needs to make up a call: the tensors with a batch axis, and those above zero.
    batch_axes: ClassVar[Mapping[str, int]] = {"x": 0}
    positive: ClassVar[tuple[str, ...]] = ()

    x: Tensor

    @classmethod
    def parse(cls, *args: Any) -> Self:
        """Read the flat arguments of the schema. Only `torch.ops` deals in those."""
        return cls(*args)

    def flat(self) -> tuple[Any, ...]:
        """The inverse of `parse`."""
        return tuple(vars(self).values())

    @classmethod
    def tensor_names(cls) -> tuple[str, ...]:
        own = (name for name in cls.__dataclass_fields__ if name not in Spec.__annotations__)
        return ("x", *islice(own, cls.parameters.count("Tensor") - 1))

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that were given."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def batch(self) -> int:
        return self.x.shape[self.batch_axes["x"]]

    @property
    def has_kinks(self) -> bool:
        """Whether rounding can send an element's gradient elsewhere, as at a ReLU or a maximum."""
        return False

    @abstractmethod
    def check(self) -> None:
        """Raise on bad arguments."""

    @abstractmethod
    def reference(self) -> Outputs:
        """Compute the op by its definition."""
