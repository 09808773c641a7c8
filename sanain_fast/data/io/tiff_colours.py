"""What a TIFF's stored values stand for, in a sample and in a mask."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import pixels, transparency
from sanain_fast.data.io.raster import Raster

# Values of the tags PhotometricInterpretation and ExtraSamples.
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
MULTIPLIED_ALPHA, ALPHA = 1, 2
_RAMP_STEP = 16  # of 255: the most by which neighbouring colours of a display table differ


class Colours(NamedTuple):
    """What the tags say of a pixel's samples.

    Attributes:
        samples: how many each channel has.
        extras: the kind of each sample beyond those of its colour.
        table: the colour of each value, as [values, 3].
        measured: whether microscopy software wrote the file. It uses these tags for display only.
    """

    photometric: int
    bits: int
    samples: int
    extras: tuple[int, ...]
    table: NDArray[np.uint8] | None
    measured: bool

    @property
    def ends_in_alpha(self) -> bool:
        return self.extras in ((MULTIPLIED_ALPHA,), (ALPHA,))


def table(colour_map: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the tag ColorMap as [values, 3]."""
    colours = colour_map.reshape(3, -1).T
    # Tables are made from 8-bit colours, times 256 or 257, or left as they are.
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def shown(raster: Raster, colours: Colours) -> Raster:
    """Apply the palette or the polarity, and stretch fewer than 8 bits to 8."""
    pixel = (*raster.values.shape[:-1], -1, colours.samples)
    values, missing, bits = raster.values.reshape(pixel), raster.missing, colours.bits
    if colours.table is not None:
        if colours.samples > 1 and values.dtype != np.uint8:
            raise ValueError("a palette with further bands is read at 8 bits only")
        colour = colours.table[values[..., 0].astype(np.intp)]
        values = np.concatenate([colour, values[..., 1:].astype(np.uint8)], -1)
        if missing is not None:
            missing = missing.reshape(pixel)[..., [0, 0, *range(colours.samples)]]
    elif bits < 8:
        values, bits = (values * (255 / (2**bits - 1))).round().astype(np.uint8), 8
    if colours.photometric == WHITE_IS_ZERO:
        own = colours.samples - len(colours.extras)
        values = np.concatenate([pixels.inverted(values[..., :own], bits), values[..., own:]], -1)
    shape = raster.values.shape if raster.axes is None else (*pixel[:-2], -1)
    if colours.table is not None and raster.axes is None:
        raise ValueError("its palette leaves no axis for the colours")
    missing = None if missing is None else missing.reshape(shape)
    return replace(raster, values=values.reshape(shape), missing=missing)


def _only_for_display(colours: Colours, dtype: np.dtype[Any]) -> bool:
    """Tell a measurement that is shown in false colours from a picture that is coded in them."""
    if colours.table is None:  # signed and floating values have no white to count from
        return colours.bits >= 8 and (colours.measured or dtype.kind != "u")
    steps = np.abs(np.diff(colours.table.astype(int), axis=0))
    ramp = colours.bits == 8 and steps.max() <= _RAMP_STEP and np.ptp(colours.table, 1).any()
    return bool(colours.measured or colours.bits > 8 or ramp)


def sample(stored: Raster, colours: Colours) -> Raster:
    one_channel = stored.values.shape[-1] == colours.samples
    raster = stored if _only_for_display(colours, stored.values.dtype) else shown(stored, colours)
    if colours.ends_in_alpha and one_channel:
        return transparency.of_measurements(raster, colours.extras == (MULTIPLIED_ALPHA,))
    return raster


def labels(stored: Raster, colours: Colours) -> Raster:
    values = stored.values.astype(np.uint8) if stored.values.dtype == bool else stored.values
    raster = replace(stored, values=values, palette=colours.table)
    if colours.ends_in_alpha and values.shape[-1] == colours.samples:
        return transparency.of_labels(raster)
    return raster
