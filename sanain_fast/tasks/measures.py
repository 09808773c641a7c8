"""What `predict` tells of each object: a row of a table, and its outline."""

import json
import math
from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from sanain_fast.data.io.outlines import around
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.scales import Scale
from sanain_fast.data.masks.objects import Numbers
from sanain_fast.tasks.watershed import blocks

_SIZE = {2: "area", 3: "volume"}
_AXES = {2: ("major_axis", "minor_axis"), 3: ("major_axis", "middle_axis", "minor_axis")}

Columns = Mapping[str, NDArray[Any]]


def _moments(numbers: Numbers, count: int) -> tuple[NDArray[np.float64], ...]:
    """Return each object's pixels, and the mean and the covariance of their indices."""
    terms = numbers.ndim + 1
    sums, wanted = np.zeros((count, terms, terms)), np.arange(1, count + 1)
    for block in blocks(numbers.shape):
        if (own := numbers[block][places := np.nonzero(numbers[block])]).size:
            indices = (each + float(part.start) for each, part in zip(places, block, strict=True))
            factors = [np.ones(len(own)), *indices]
            for a, b in combinations_with_replacement(range(terms), 2):
                sums[:, a, b] += ndimage.sum_labels(factors[a] * factors[b], own, wanted)
                sums[:, b, a] = sums[:, a, b]
    means = sums / sums[:, :1, :1]
    centres = means[:, 0, 1:]
    return sums[:, 0, 0], centres, means[:, 1:, 1:] - centres[:, :, None] * centres[:, None]


def _intensities(
    numbers: Numbers, count: int, raster: Raster, no_data: float | None
) -> NDArray[np.float64]:
    """Return each band's mean in each object, over the values that are not missing."""
    sums, wanted = np.zeros((2, raster.values.shape[-1], count)), np.arange(1, count + 1)
    for block in blocks(numbers.shape):
        if (inside := numbers[block] > 0).any():
            part, own = raster.part(block), numbers[block][inside]
            values, gaps = part.values[inside], part.gaps(no_data)
            known = np.ones(values.shape, bool) if gaps is None else ~gaps[inside]
            for band, pair in enumerate(zip(np.where(known, values, 0).T, known.T, strict=True)):
                sums[:, band] += [ndimage.sum_labels(x.astype(float), own, wanted) for x in pair]
    with np.errstate(invalid="ignore"):
        return sums[0] / sums[1]


def table(
    numbers: Numbers, count: int, raster: Raster, scale: Scale, no_data: float | None = None
) -> Columns:
    """Measure each object. Its axes are those of the ellipse or ellipsoid with the same moments."""
    axes, (pixels, centres, covariances) = numbers.ndim, _moments(numbers, count)
    variances = np.linalg.eigvalsh(scale.steps @ covariances @ scale.steps.T)[:, ::-1][:, :axes]
    lengths = 2 * np.sqrt((axes + 2) * variances.clip(0))
    means = _intensities(numbers, count, raster, no_data)
    bands = [f"mean_intensity_{band + 1}" for band in range(len(means))]
    return {
        "object": np.arange(1, count + 1),
        **dict(zip("xyz", (centres @ scale.steps.T + scale.first).T, strict=False)),
        _SIZE[axes]: pixels * math.sqrt(np.linalg.det(scale.steps.T @ scale.steps)),
        **dict(zip(_AXES[axes], lengths.T, strict=True)),
        **dict(zip(bands if len(bands) > 1 else ["mean_intensity"], means, strict=True)),
        "unit": np.full(count, scale.unit),
    }


def as_csv(columns: Columns) -> bytes:
    """It holds no text of the user's. Ten digits place an object on a map to a millimetre."""

    def cell(value: object) -> str:
        return f"{value:.10g}".replace("nan", "") if isinstance(value, float) else str(value)

    rows = [columns, *zip(*(column.tolist() for column in columns.values()), strict=True)]
    return "".join(",".join(map(cell, row)) + "\n" for row in rows).encode()


def as_geojson(numbers: Numbers) -> bytes:
    """Return an image's objects as QuPath's detections: in pixels, along the pixels' edges."""
    features = []
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        outline = around(numbers[box] == number, box[1].start, box[0].start)
        properties = json.dumps({"objectType": "detection", "name": str(number)})
        geometry = shapely.to_geojson(shapely.orient_polygons(outline))
        features.append(
            f'{{"type": "Feature", "geometry": {geometry}, "properties": {properties}}}'
        )
    return (
        '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
    ).encode()
