"""One tile of a feature map on its way through norm, residual and activation.

A map is [rows, channels] in memory, a row being one pixel of one sample. A tile is ROWS rows by
LANES lanes, of which the first WIDTH hold consecutive channels. Under the Fourier nonlinearity
those are whole fields, and `table` is [2, samples, LANES]: the block-diagonal map from a tile to
its samples, and the transpose of the map back.
"""

import triton.language as tl

from ._common import inline
from ._functions import RELU, value_and_slope

SAMPLE_BLOCK = tl.constexpr(16)


@inline
def my_channels(channels: tl.tensor, LANES: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    """Return this program's place along the rows, its channels, and which of them exist."""
    blocks = tl.cdiv(channels, WIDTH)
    lane = tl.arange(0, LANES)
    channel = tl.program_id(0) % blocks * WIDTH + lane
    return tl.program_id(0) // blocks, channel, (lane < WIDTH) & (channel < channels)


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
def _pointwise(z: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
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
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Multiply at full precision: a nonlinearity should not depend on the TF32 flags."""
    precision: tl.constexpr = "tf32x3" if a.dtype == tl.float32 else "ieee"
    return tl.dot(a, b, input_precision=precision, out_dtype=a.dtype)


@inline
def _load_maps(
    table: tl.tensor, start: tl.tensor, samples: tl.tensor, LANES: tl.constexpr
) -> tl.tuple:
    block = (
        table + (start + tl.arange(0, SAMPLE_BLOCK))[:, None] * LANES + tl.arange(0, LANES)[None, :]
    )
    return tl.load(block), tl.load(block + samples * LANES)


@inline
def activate(
    z: tl.tensor, table: tl.tensor, samples: tl.tensor, ACTIVATION: tl.constexpr
) -> tl.tensor:
    if table is None:
        y = _pointwise(z, ACTIVATION)
    else:
        y = tl.zeros_like(z)
        for start in range(0, samples, SAMPLE_BLOCK):
            there, back = _load_maps(table, start, samples, z.shape[1])
            y += _product(_pointwise(_product(z, tl.trans(there)), ACTIVATION), back)
    return y


@inline
def activation_gradient(
    grad: tl.tensor, z: tl.tensor, table: tl.tensor, samples: tl.tensor, ACTIVATION: tl.constexpr
) -> tl.tensor:
    if table is None:
        to_z = _pointwise_gradient(grad, z, ACTIVATION)
    else:
        to_z = tl.zeros_like(z)
        for start in range(0, samples, SAMPLE_BLOCK):
            there, back = _load_maps(table, start, samples, z.shape[1])
            values, to_values = _product(z, tl.trans(there)), _product(grad, tl.trans(back))
            to_z += _product(_pointwise_gradient(to_values, values, ACTIVATION), there)
    return to_z
