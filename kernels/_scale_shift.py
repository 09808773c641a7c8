"""How a tile of z = x · scale + shift + residual is read, and its gradient handed back.

A tile is some rows by some lanes, and each lane has a channel of its own choice.
"""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._common import inline
from ._fields import per_field
from ._runs import place


class Operands(NamedTuple):
    """The maps are dense, with the channels last."""

    x: Tensor
    scale: Tensor | None
    shift: Tensor | None
    residual: Tensor | None


@inline
def _line(tile: tl.tensor) -> tl.tensor:
    """Flatten a tile, so that neighbouring threads access neighbouring lanes.

    Where Triton cannot see which axis is contiguous, its choice depends on its version.
    """
    return tl.reshape(tile, [tile.shape[0] * tile.shape[1]])


@inline
def gather(pointers: tl.tensor, mask: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    return tl.reshape(tl.load(_line(pointers), _line(mask), 0), pointers.shape).to(WIDE)


@inline
def scatter(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(_line(pointers), _line(values), _line(mask))


@inline
def columns_of(
    scale: tl.tensor,
    shift: tl.tensor,
    channel: tl.tensor,
    used: tl.tensor,
    channels: tl.tensor,
    WIDE: tl.constexpr,
) -> tl.tuple:
    """Gather what the other functions must know of the lanes. Lanes that are not used read 0."""
    gain = per_field(scale, 1, channel, used, WIDE)[None, :]
    return channel, used, channels, gain, per_field(shift, 0, channel, used, WIDE)[None, :]


@inline
def read(
    x: tl.tensor, residual: tl.tensor, row: tl.tensor, has_row: tl.tensor, columns: tl.tuple
) -> tl.tuple:
    """Return tiles of x and z."""
    channel, used, channels, gain, shift = columns
    at, mask = place(row, channel, channels), has_row[:, None] & used[None, :]
    given = gather(x + at, mask, gain.dtype)
    z = given * gain + shift
    if residual is not None:
        z += gather(residual + at, mask, gain.dtype)
    return given, z


@inline
def hand_back(
    to_z: tl.tensor,
    to_x: tl.tensor,
    to_residual: tl.tensor,
    row: tl.tensor,
    mask: tl.tensor,
    columns: tl.tuple,
) -> None:
    """Write the gradients to x and the residual, where they are wanted."""
    channel, _, channels, gain, _ = columns
    at = place(row, channel, channels)
    if to_x is not None:
        scatter(to_x + at, to_z * gain, mask)
    if to_residual is not None:
        scatter(to_residual + at, to_z, mask)
