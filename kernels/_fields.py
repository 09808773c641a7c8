"""One tile of a feature map on its way through norm, residual and activation.

A map is [rows, channels] in memory, a row being one pixel of one sample. A tile is ROWS rows by
LANES lanes, which hold consecutive channels. Under the Fourier nonlinearity they hold whole fields
of FOURIER channels, each padded to a power of two, and `table` is [sample, 2, FOURIER]: the map
from a field to its samples, and the transpose of the map back. Otherwise FOURIER is 1.
"""

import triton
import triton.language as tl

from ._common import inline
from ._functions import RELU, value_and_slope
from ._slices import stack, unstack


@inline
def my_channels(channels: tl.tensor, LANES: tl.constexpr, FOURIER: tl.constexpr) -> tl.tuple:
    """Return this program's place along the rows, its channels, and which of them exist."""
    PADDED: tl.constexpr = triton.next_power_of_2(FOURIER)
    WIDTH: tl.constexpr = LANES // PADDED * FOURIER
    blocks, lane = tl.cdiv(channels, WIDTH), tl.arange(0, LANES)
    first = tl.program_id(0) % blocks * WIDTH
    if FOURIER == 1:
        channel = first + lane
        exists = channel < channels
    else:
        channel = first + lane // PADDED * FOURIER + lane % PADDED
        exists = (lane % PADDED < FOURIER) & (channel < channels)
    return tl.program_id(0) // blocks, channel, exists


@inline
def locate(row: tl.tensor, has_row: tl.tensor, columns: tl.tuple) -> tl.tuple:
    """Return the offsets and the mask of a tile."""
    channel, has_channel, channels = columns
    offset = (row.to(tl.int64) * channels)[:, None] + channel[None, :]
    return offset, has_row[:, None] & has_channel[None, :]


@inline
def per_field(
    values: tl.tensor, default: tl.constexpr, field: tl.tensor, mask: tl.tensor, WIDE: tl.constexpr
) -> tl.tensor:
    if values is None:
        found = tl.full(field.shape, default, WIDE)
    else:
        found = tl.load(values + field, mask, default).to(WIDE)
    return found


@inline
def coefficients(
    parameters: tl.tuple, columns: tl.tuple, size: tl.tensor, step: tl.tensor, WIDE: tl.constexpr
) -> tl.tuple:
    """Return each channel's centre, 1/deviation, gain and shift, as rows. Only every `step`-th
    channel is invariant, and takes its field's mean and bias."""
    weight, bias, mean, variance, eps = parameters
    channel, mask, _ = columns
    field, invariant = channel // size, mask & (channel % step == 0)
    unit = tl.full(field.shape, 1, WIDE)
    if variance is not None:
        unit /= tl.sqrt(per_field(variance, 1, field, mask, WIDE) + tl.full((), eps, WIDE))
    return (
        per_field(mean, 0, field, invariant, WIDE)[None, :],
        unit[None, :],
        (unit * per_field(weight, 1, field, mask, WIDE))[None, :],
        per_field(bias, 0, field, invariant, WIDE)[None, :],
    )


@inline
def load_tile(
    x: tl.tensor, residual: tl.tensor, offset: tl.tensor, mask: tl.tensor, norm: tl.tuple
) -> tl.tuple:
    """Return the normalised input, and the input of the activation."""
    centre, unit, gain, shift = norm
    centred = tl.load(x + offset, mask, 0).to(centre.dtype) - centre
    z = centred * gain + shift
    if residual is not None:
        z += tl.load(residual + offset, mask, 0).to(z.dtype)
    return centred * unit, z


@inline
def pointwise(z: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """ACTIVATION is a `numbered` function."""
    return value_and_slope(z, ACTIVATION[0], ACTIVATION[1])[0]


@inline
def _pointwise_gradient(grad: tl.tensor, z: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION[0] == RELU:
        grad = tl.where(z <= 0, 0, grad)
    else:
        grad *= value_and_slope(z, ACTIVATION[0], ACTIVATION[1])[1]
    return grad


@inline
def _members(tile: tl.tensor, FOURIER: tl.constexpr) -> tl.tuple:
    """Return each channel of the tile's fields, as [row, field]. One thread has a whole field."""
    PADDED: tl.constexpr = triton.next_power_of_2(FOURIER)
    return unstack(tile.reshape(tile.shape[0], tile.shape[1] // PADDED, PADDED))


@inline
def _sample(members: tl.tuple, factors: tl.tensor, FOURIER: tl.constexpr) -> tl.tensor:
    total = members[0] * tl.load(factors)
    for k in tl.static_range(1, FOURIER):
        total += members[k] * tl.load(factors + k)
    return total


@inline
def _spread(
    totals: tl.tuple, sample: tl.tensor, factors: tl.tensor, FOURIER: tl.constexpr
) -> tl.tuple:
    """Add a sample's part to each channel. It is the transpose of `_sample`."""
    added: tl.tuple = ()
    for k in tl.static_range(FOURIER):
        added += (totals[k] + sample * tl.load(factors + k),)
    return added


@inline
def _tile(members: tl.tuple) -> tl.tensor:
    """The inverse of `_members`."""
    padded = members
    for _ in tl.static_range(len(members), triton.next_power_of_2(len(members))):
        padded += (tl.zeros_like(members[0]),)
    return stack(padded).reshape(members[0].shape[0], members[0].shape[1] * len(padded))


# fmt: off
@inline
def activate(
    z: tl.tensor, table: tl.tensor, samples: tl.tensor,
    FOURIER: tl.constexpr, ACTIVATION: tl.constexpr,
) -> tl.tensor:
    if table is None:
        y = pointwise(z, ACTIVATION)
    else:
        members = _members(z, FOURIER)
        totals = (tl.zeros_like(members[0]),) * FOURIER
        for sample in range(samples):
            there = table + sample * (2 * FOURIER)
            value = pointwise(_sample(members, there, FOURIER), ACTIVATION)
            totals = _spread(totals, value, there + FOURIER, FOURIER)
        y = _tile(totals)
    return y


@inline
def activation_gradient(
    grad: tl.tensor, z: tl.tensor, table: tl.tensor, samples: tl.tensor,
    FOURIER: tl.constexpr, ACTIVATION: tl.constexpr,
) -> tl.tensor:
    if table is None:
        to_z = _pointwise_gradient(grad, z, ACTIVATION)
    else:
        members, seeds = _members(z, FOURIER), _members(grad, FOURIER)
        totals = (tl.zeros_like(members[0]),) * FOURIER
        for sample in range(samples):
            there = table + sample * (2 * FOURIER)
            seed = _sample(seeds, there + FOURIER, FOURIER)
            to_value = _pointwise_gradient(seed, _sample(members, there, FOURIER), ACTIVATION)
            totals = _spread(totals, to_value, there, FOURIER)
        to_z = _tile(totals)
    return to_z
# fmt: on
