"""A field type as a list of the terms of its sums, each of which a layer treats as one vector."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.representation import Pointwise, Representation, representation


class Summand(NamedTuple):
    field: Representation
    start: int  # its first channel

    @property
    def size(self) -> int:
        return self.field.size

    @property
    def permutes(self) -> bool:
        """Whether the group only reorders its channels."""
        return self.field.pointwise is Pointwise.CHANNELS


def summands(fields: FieldType) -> list[Summand]:
    field = representation(fields.field)
    return [
        Summand(term, first + channels.start)
        for first in range(0, fields.channels, field.size)
        for term, channels in field.summands
    ]


def same_channels(given: FieldType, taken: FieldType) -> bool:
    """Tell whether two types describe one map. Scalars are the same under any group."""
    scalars = given.count == given.channels == taken.count == taken.channels
    return scalars or given == taken or summands(given) == summands(taken)


def table(values: ArrayLike) -> Tensor:
    """Return a buffer that follows its module between devices, and stays out of checkpoints."""
    array = np.ascontiguousarray(values)
    return nn.Buffer(torch.tensor(array, dtype=torch.get_default_dtype()), persistent=False)


class Indices(nn.Module):
    """The same for whole numbers.

    They are not a buffer, since torch's weight averaging may average those too, and rounds down.
    """

    def __init__(self, values: ArrayLike) -> None:
        super().__init__()
        self.values = torch.tensor(np.ascontiguousarray(values), dtype=torch.int64)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.values = fn(self.values)
        return self

    def on(self, like: Tensor) -> Tensor:
        """Return them on a tensor's device. `DataParallel` moves only parameters and buffers."""
        return self.values.to(like.device)


def owners(fields: FieldType) -> Indices:
    """Return the summand to which each channel belongs."""
    sizes = [summand.size for summand in summands(fields)]
    return Indices(np.repeat(range(len(sizes)), sizes))


def directions(fields: FieldType) -> Tensor:
    """Return a table of how much of its summand's mean or bias each channel takes."""
    return table(np.tile(representation(fields.field).invariant, fields.count))
