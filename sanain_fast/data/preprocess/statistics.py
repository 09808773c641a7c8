"""What a run remembers of its training values, and the standardisation by them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.raster import FULL_SCALE, Raster, fit
from sanain_fast.data.preprocess.survey import Survey, extremes, type_name

LUMA = (0.299, 0.587, 0.114)
LIMIT = 1e4  # on a standardised value, so that one wild pixel cannot overflow the model
VALUES = 2**18  # of a channel, at most, give its centre and spread
_FAR_CONTRAST = 4  # times
_WILD = 30  # spreads between a sample's mean and the centre


def check_channels(bands: int, channels: int) -> None:
    if not fit(bands, channels):
        raise ValueError(f"it has {bands} channels, but the model takes {channels}")


def matched(values: NDArray[Any], channels: int) -> NDArray[Any]:
    """Return floats [..., channels]: colour as its luma, or grey three times."""
    check_channels(values.shape[-1], channels)
    if values.shape[-1] > channels:
        grey = (values == values[..., :1]).all()
        return values[..., :1] if grey else values @ np.array(LUMA, values.dtype)[:, None]
    return values.repeat(3, -1) if values.shape[-1] < channels else values


def in_unit_range(low: float, high: float) -> bool:
    return low >= -0.5 and high <= 1.5  # resampling overshoots


def centre_and_spread(
    samples: Sequence[NDArray[Any]], centre: float | None = None
) -> tuple[float, float]:
    """Return the median value, and the median sample's root mean square distance from it.

    The median is the background where there is one, so zeros around an input continue it. The
    farthest 1% of the distances are capped. Those of 0 are not ranked, for sparse masks. A given
    `centre` takes the median's place.
    """
    samples = [values[~np.isnan(values)].astype(np.float64) for values in samples]
    if len(every := np.concatenate(samples)) == 0:
        return 0.0, 0.0
    if centre is None:
        centre = float(np.median(every))
    if len(distances := np.abs(every[every != centre] - centre)) == 0:
        return centre, 0.0
    cap = np.quantile(distances, 0.99, method="lower")
    capped = [np.minimum(np.abs(values - centre), cap) for values in samples]
    return centre, float(np.median([np.sqrt(np.mean(each**2)) for each in capped if each.any()]))


def _some(values: NDArray[Any]) -> NDArray[Any]:
    """Return an even choice of at most about `VALUES`."""
    return values.ravel()[:: values.size // VALUES | 1]


def noise(values: NDArray[Any]) -> float:
    """Return how much neighbouring values of one channel differ, away from any edge."""
    steps = np.concatenate([_some(np.abs(np.diff(values, axis=a))) for a in range(values.ndim)])
    steps = steps[~np.isnan(steps)]
    if not steps.any():
        return 0.0
    rounding = steps[steps > 0].min() / 4  # all the noise that a very dark picture shows
    return float(max(np.minimum(steps, np.quantile(steps, 0.75)).mean(), rounding))


def clarity(values: NDArray[Any]) -> float:
    """Return one channel's spread over its noise. It is about 1 if empty, and NaN if flat."""
    return centre_and_spread([_some(values)])[1] / (noise(values) or math.nan)


@dataclass(frozen=True)
class Units:
    """The units of the training files.

    Attributes:
        dtype: their commonest type.
        full_scale: 1, 255 or 65535 if they are pictures in which that is white.
        no_data: the value that the user named as marking gaps.
    """

    dtype: str
    full_scale: int | None
    no_data: float | None

    def factor(self, dtype: str, low: float, high: float) -> float:
        """Return what brings a sample into these units: 1, but for a picture of another depth."""
        own = 1 if dtype == "float" and in_unit_range(low, high) else FULL_SCALE.get(dtype)
        if dtype == self.dtype or not (own and self.full_scale):
            return 1
        same_numbers = own > self.full_scale >= high
        return 1 if same_numbers else self.full_scale / own

    def factor_of(self, raster: Raster) -> float:
        gaps = raster.gaps(self.no_data)
        return self.factor(type_name(raster.values), *extremes(raster.values, gaps))

    def values(self, raster: Raster, channels: int, factor: float | None = None) -> NDArray[Any]:
        """Return an arranged sample as floats in these units, with NaN for no data.

        A part of a sample is given the `factor` of the whole.
        """
        gaps, factor = raster.gaps(self.no_data), factor or self.factor_of(raster)
        values = raster.values.astype(np.result_type(raster.values.dtype, np.float32))
        if gaps is not None:
            values[gaps] = math.nan
        if factor != 1:
            values *= factor
        return matched(values, channels)

    def levels(self, sample: Survey, channels: int) -> NDArray[Any]:
        return matched(sample.levels, channels) * self.factor(sample.dtype, sample.low, sample.high)


@dataclass(frozen=True)
class Statistics:
    """An input is (value - centre) / spread, with one entry of each a channel.

    Attributes:
        low, high: the usual least and greatest value of a training sample, for messages.
        means, deviations: for each channel, the usual least and greatest over the samples.
        each: whether a sample's own centre and spread take the place of these.
        clarity: with `each`, a sample's spread is at least this many times its noise, for each
            channel. So the noise of an empty field is not enlarged until it looks like objects.
    """

    units: Units
    centre: tuple[float, ...]
    spread: tuple[float, ...]
    low: float
    high: float
    means: tuple[tuple[float, ...], ...]
    deviations: tuple[tuple[float, ...], ...]
    each: bool
    clarity: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        pairs = np.array([self.means, self.deviations], float)
        finite = np.isfinite([*self.centre, *self.spread]).all()
        if pairs.shape != (2, len(self.centre), 2) or len(self.spread) != len(self.centre):
            raise ValueError("the statistics must have one entry a channel")
        if not finite or min(self.spread) <= 0:
            raise ValueError("the statistics must be finite, with a spread above 0")

    @classmethod
    def stored(cls, facts: Mapping[str, Any]) -> "Statistics":
        """Undo `asdict` and JSON."""
        centre, spread = (tuple(map(float, facts[key])) for key in ("centre", "spread"))
        means, deviations = (tuple(map(tuple, facts[key])) for key in ("means", "deviations"))
        low, high = float(facts["low"]), float(facts["high"])
        units = Units(**facts["units"])
        each, clarity = bool(facts["each"]), tuple(map(float, facts.get("clarity", ())))
        return cls(units, centre, spread, low, high, means, deviations, each, clarity)

    def of_one(self, values: NDArray[Any]) -> "Statistics":
        """Return these with the centre and spread of one sample's floats."""
        channels = np.moveaxis(values, -1, 0)
        centre, spread = zip(*(centre_and_spread([_some(own)]) for own in channels), strict=True)
        if self.clarity:
            floors = (least * noise(own) for least, own in zip(self.clarity, channels, strict=True))
            spread = tuple(map(max, spread, floors))
        spread = tuple(width or 1.0 for width in spread)
        return replace(self, centre=centre, spread=spread, each=False)

    def standardised(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Overwrite a sample's floats, [..., channels] in the training units. No data becomes 0."""
        used = self.of_one(values) if self.each else self
        values -= np.array(used.centre)
        with np.errstate(over="ignore"):
            values /= np.array(used.spread)
        values.clip(-LIMIT, LIMIT, values)
        values[np.isnan(values)] = 0
        return values.astype(np.float32, copy=False)

    def wild(self, sample: Survey) -> bool:
        """Say whether a sample would outweigh the others in its batch."""
        mean, _ = self.units.levels(sample, len(self.centre))
        return bool((np.abs(mean - self.centre) > _WILD * np.array(self.spread)).any())

    def far(self, sample: Survey) -> bool:
        """Say whether a channel's brightness or contrast is unlike any that is usual."""
        mean, deviation = self.units.levels(sample, len(self.centre))
        darkest, brightest = np.transpose(self.means)
        flattest, sharpest = np.transpose(self.deviations)
        margin = np.maximum((brightest - darkest) / 2, sharpest)
        margin = np.where(margin > 0, margin, self.spread)
        moved = (mean < darkest - margin) | (mean > brightest + margin)
        sharp = deviation > _FAR_CONTRAST * np.maximum(sharpest, self.spread)
        flat = (deviation > 0) & (deviation < flattest / _FAR_CONTRAST)
        return bool((moved | sharp | flat).any())
