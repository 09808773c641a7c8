"""The few facts about a sample that choose the input and show what is wrong with a set."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.raster import Raster, fit

_PIXELS = 2**16  # of a sample, at most, give its levels
_UNEVEN = 5  # times, between the contrast of faint and of strong samples


@dataclass(frozen=True, slots=True)
class Survey:
    """All but `missing` and `digest` leave out the values that are no data."""

    shape: tuple[int, ...]  # [*spatial, bands]
    spacing: tuple[float, ...] | None
    dtype: str  # all floats are "float"
    low: float
    high: float
    levels: NDArray[np.float64]  # [2, bands]: the means and the standard deviations
    coloured: bool  # whether its bands differ
    flattened: bool
    missing: int
    digest: bytes
    unread: tuple[str, ...] = ()  # these two as in `Raster`
    alternative: "Survey | None" = None

    @property
    def blank(self) -> bool:
        """Whether it has one value throughout. Such samples are alike without being copies."""
        return self.low == self.high


def type_name(values: NDArray[Any]) -> str:
    return "float" if values.dtype.kind == "f" else values.dtype.name


def extremes(values: NDArray[Any], gaps: NDArray[np.bool_] | None) -> tuple[float, float]:
    valid = values if gaps is None else values[~gaps]
    if valid.size == 0:
        raise ValueError("all its values are NaN or no data")
    return float(valid.min()), float(valid.max())


def survey(raster: Raster, no_data: float | None) -> Survey:
    """Describe an arranged sample."""
    gaps, bands = raster.gaps(no_data), raster.values.shape[-1]
    values = np.ascontiguousarray(raster.values, raster.values.dtype.newbyteorder("="))
    low, high = extremes(values, gaps)
    digest = hashlib.sha256(ascii(values.shape).encode())
    digest.update(values.data)

    pixels = values.reshape(-1, bands)
    step = len(pixels) // _PIXELS | 1
    some = np.array(pixels[::step].T, np.float64, order="C")
    valid = np.ones(some.shape, bool) if gaps is None else ~gaps.reshape(-1, bands)[::step].T
    with np.errstate(invalid="ignore"):  # a band without data has NaN
        means = some.sum(1, where=valid) / valid.sum(1)
        variances = ((some - means[:, None]) ** 2).sum(1, where=valid) / valid.sum(1)
    return Survey(
        values.shape,
        raster.spacing,
        type_name(values),
        low,
        high,
        np.array([means, variances**0.5]),
        not all(np.array_equal(pixels[:, 0], band, gaps is not None) for band in pixels.T[1:]),
        raster.flattened,
        0 if gaps is None else int(gaps.sum()),
        digest.digest()[:16],
        raster.unread,
        survey(raster.alternative, no_data) if raster.alternative else None,
    )


def agreed(samples: Sequence[Survey]) -> list[Survey]:
    """Decide for a whole set whether a last band is alpha, so that its samples have equal bands.

    One file in which the band holds data keeps it in all, such as in a tile that it saturates.
    """
    for bands in sorted({sample.shape[-1] for sample in samples}, reverse=True):
        found = [s if fit(s.shape[-1], bands) else s.alternative or s for s in samples]
        if all(fit(sample.shape[-1], bands) for sample in found):
            return found
    return list(samples)


def uneven_contrast(samples: Sequence[Survey]) -> bool:
    """Say whether faint and strong samples differ so much that their scales may be arbitrary."""
    contrasts = [np.nanmax(sample.levels[1]) for sample in samples]
    faint, strong = np.quantile([each for each in contrasts if each > 0] or 1, (0.1, 0.9))
    return bool(strong > _UNEVEN * faint)
