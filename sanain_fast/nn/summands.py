"""A field type as a list of the terms of its sums, each of which a layer treats as one vector."""

from typing import NamedTuple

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
    dtype = torch.get_default_dtype() if array.dtype.kind == "f" else torch.int64
    return nn.Buffer(torch.tensor(array, dtype=dtype), persistent=False)


def owners(fields: FieldType) -> Tensor:
    """Return a table of the summand to which each channel belongs."""
    sizes = [summand.size for summand in summands(fields)]
    return table(np.repeat(range(len(sizes)), sizes))


def directions(fields: FieldType) -> Tensor:
    """Return a table of how much of its summand's mean or bias each channel takes."""
    return table(np.tile(representation(fields.field).invariant, fields.count))
