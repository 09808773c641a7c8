"""Measuring the values of a new run's training samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.dataset import Hints, Split
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.preprocess.statistics import (
    VALUES,
    Statistics,
    Units,
    centre_and_spread,
    clarity,
    in_unit_range,
)
from sanain_fast.data.preprocess.survey import Survey
from sanain_fast.data.threads import each

_SAMPLES = 256  # give the centre and the spread
_USUAL = (0.01, 0.99)


def _units(samples: Sequence[Survey], no_data: float | None) -> Units:
    dtype = Counter(sample.dtype for sample in samples).most_common(1)[0][0]
    low = min(sample.low for sample in samples if sample.dtype == dtype)
    high = max(sample.high for sample in samples if sample.dtype == dtype)
    if dtype in ("bool", "uint8", "float") and in_unit_range(low, high):
        return Units(dtype, 1, no_data)
    filled = dtype == "uint16" and high >= 2**15
    return Units(dtype, 255 if dtype == "uint8" else 65535 if filled else None, no_data)


def _usual(values: NDArray[Any]) -> tuple[float, ...]:
    values = values[~np.isnan(values)]
    return tuple(np.quantile(values, _USUAL).tolist()) if len(values) else (0.0, 0.0)


def _medians(rows: NDArray[Any]) -> tuple[float, ...]:
    """Return each column's median without its NaNs, or 0 if it has nothing else."""
    known = (column[~np.isnan(column)] for column in rows.T)
    return tuple(float(np.median(column)) if len(column) else 0.0 for column in known)


def _drawn(pixels: NDArray[Any], count: int, rng: np.random.Generator) -> NDArray[Any]:
    return pixels[rng.integers(len(pixels), size=count)] if len(pixels) > count else pixels


class _Seen(NamedTuple):
    """Some of a sample's pixels, some of its border's, and each channel's `clarity`."""

    pixels: NDArray[Any]
    border: NDArray[Any]
    clarity: list[float]


def with_statistics(shaping: Preprocessing, train: Split, hints: Hints) -> Preprocessing:
    """Measure the training split, in memory that does not depend on its size."""
    samples, channels = train.surveys, shaping.channels
    assert samples is not None
    units = _units(samples, hints.no_data)
    chosen = np.random.default_rng(0).permutation(len(train))[:_SAMPLES]
    count = VALUES // len(chosen)

    def look(index: int) -> _Seen:
        values = units.values(shaping.raster(train.items[index]), channels)
        rng, planes = np.random.default_rng(index), np.moveaxis(values, -1, 0)
        faces = [values.take([0, -1], axis) for axis in range(values.ndim - 1)]
        border = np.concatenate([face.reshape(-1, channels) for face in faces])
        return _Seen(
            _drawn(values.reshape(-1, channels), count, rng),
            _drawn(border, count, rng),
            [clarity(plane) for plane in planes] if hints.standardise_each else [],
        )

    drawn, borders, clarities = zip(*each(look, chosen.tolist(), "measuring"), strict=True)
    # Objects that were cut out tightly cover most pixels, so only the borders show the background.
    backgrounds = _medians(np.concatenate(borders)) if shaping.scale else (None,) * channels
    found = [
        centre_and_spread([some[:, at] for some in drawn], backgrounds[at])
        for at in range(channels)
    ]
    centre, spread = zip(*found, strict=True)
    means, deviations = np.stack([units.levels(sample, channels) for sample in samples], -1)
    # What is too sparse to have been drawn still shows in some sample's deviation.
    spread = tuple(
        own or float(np.nanmax(seen, initial=0)) or 1.0
        for own, seen in zip(spread, deviations, strict=True)
    )
    ends = np.array([(s.low, s.high, units.factor(s.dtype, s.low, s.high)) for s in samples]).T
    statistics = Statistics(
        units,
        centre,
        spread,
        float(np.quantile(ends[0] * ends[2], _USUAL[0], method="lower")),
        float(np.quantile(ends[1] * ends[2], _USUAL[1], method="higher")),
        tuple(map(_usual, means)),
        tuple(_usual(seen[seen > 0]) for seen in deviations),
        hints.standardise_each,
        _medians(np.array(clarities)),
    )
    return replace(shaping, statistics=statistics)
