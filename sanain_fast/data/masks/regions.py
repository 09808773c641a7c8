"""How each value of a mask lies, and what the image looks like there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.raster import Raster
from sanain_fast.data.masks.codes import Codes
from sanain_fast.data.masks.pieces import neighbours, pieces

_BANDS = 3  # an image's bands are averaged or repeated to make this many

Column = NDArray[Any]


class Regions(NamedTuple):
    """A table with a row for each value of each mask. All shares are of the row's pixels.

    Attributes:
        mask: the number of the row's mask.
        inner: the share whose neighbours all have the same value.
        sloped: the share that has both a lower and a higher neighbour.
        largest: the share in the largest piece.
        touching: the share in pieces that touch another value, which is not 0.
        piece: the size of the piece that a pixel lies in, on average.
        centre: [rows, axes], as a share of the mask's sides.
        grain: [rows, axes], the mean size of the image's steps within the value, along each axis.
        brightness, contrast: [rows, bands], the mean and the deviation of the standardised image.
        rise: [rows, bands], the sum of the image's steps from a pixel of 0 to one of this value.
        roughness: the same sum, of those steps' sizes.
    """

    mask: Column
    code: Column
    pixels: Column
    inner: Column
    sloped: Column
    largest: Column
    touching: Column
    piece: Column
    centre: Column
    grain: Column
    brightness: Column
    contrast: Column
    rise: Column
    roughness: Column

    @classmethod
    def joined(cls, tables: Sequence["Regions"]) -> "Regions":
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def where(self, chosen: NDArray[np.bool_]) -> "Regions":
        return Regions(*(column[chosen] for column in self))

    def of(self, codes: Sequence[float]) -> "Regions":
        return self.where(np.isin(self.code, codes))

    def mean(self, column: Column) -> float:
        """Return a column's mean over all pixels, or 0 if there are none."""
        return float(self.pixels @ column / max(self.pixels.sum(), 1))

    def by_code(self, column: Column) -> dict[float, float]:
        """Return that mean for each code."""
        codes, rows = np.unique(self.code, return_inverse=True)
        means = np.bincount(rows, self.pixels * column) / np.bincount(rows, self.pixels)
        return dict(zip(codes.tolist(), means.tolist(), strict=True))


def _bands(image: Raster) -> list[NDArray[np.float32]]:
    """Return up to `_BANDS` bands, each with a mean of 0 and a deviation of 1."""
    gaps = image.gaps(None)
    values = image.values if gaps is None else np.where(gaps, 0, image.values)
    groups = np.array_split(values, min(values.shape[-1], _BANDS), -1)
    bands = [group.mean(-1, dtype=np.float64) for group in groups]
    return [((band - band.mean()) / (band.std() or 1)).astype(np.float32) for band in bands]


def _surroundings(codes: Codes) -> tuple[NDArray[np.bool_], ...]:
    """Mark the pixels that have a lower neighbour, a higher one, and another that is not 0."""
    lower, higher, foreign = np.zeros((3, *codes.shape), bool)
    for pair in neighbours(codes.ndim):
        for own, other in (pair, pair[::-1]):
            lower[own] |= codes[other] < codes[own]
            higher[own] |= codes[other] > codes[own]
            foreign[own] |= (codes[other] != codes[own]) & (codes[other] != 0)
    return lower, higher, foreign


def _steps(codes: Codes, rows: Column, bands: list[Column]) -> tuple[Column, Column]:
    """Return `Regions.rise` and `Regions.roughness`."""
    count = int(rows.max()) + 1
    rise, roughness = np.zeros((2, count, len(bands)))
    for pair in neighbours(codes.ndim):
        for own, other in (pair, pair[::-1]):
            edge = (codes[own] != 0) & (codes[other] == 0)
            for at, band in enumerate(bands):
                step = band[own][edge] - band[other][edge]
                rise[:, at] += np.bincount(rows[own][edge], step, count)
                roughness[:, at] += np.bincount(rows[own][edge], np.abs(step), count)
    return rise, roughness


def _grain(rows: Column, image: Column) -> Column:
    count, along = int(rows.max()) + 1, []
    for own, other in neighbours(rows.ndim):
        inside = rows[own] == rows[other]
        homes, steps = rows[own][inside], np.abs(image[own] - image[other])[inside]
        along.append(np.bincount(homes, steps, count) / np.bincount(homes, None, count).clip(1))
    return np.stack(along, 1)


def measured(number: int, codes: Codes, image: Raster) -> Regions:
    """Describe the mask of this number, given its codes and its arranged image."""
    piece_of = pieces(codes)
    sizes = np.bincount(piece_of.ravel())
    piece_codes = np.empty(len(sizes))
    piece_codes[piece_of] = codes
    found, piece_rows = np.unique(piece_codes, return_inverse=True)
    rows, pixels = piece_rows[piece_of], np.bincount(piece_rows, sizes)

    def mean(values: Column) -> Column:
        return np.bincount(rows.ravel(), np.broadcast_to(values, rows.shape).ravel()) / pixels

    lower, higher, foreign = _surroundings(codes)
    touches, largest = np.zeros(len(sizes), bool), np.zeros(len(found))
    touches[piece_of[foreign]] = True
    np.maximum.at(largest, piece_rows, sizes)
    places = np.indices(codes.shape, sparse=True)
    bands = _bands(image)
    brightness = np.stack([mean(band) for band in bands], 1)
    variance = np.stack([mean(band**2) for band in bands], 1) - brightness**2
    by_band = brightness, np.sqrt(variance.clip(0)), *_steps(codes, rows, bands)
    return Regions(
        np.full(len(found), number),
        found,
        pixels,
        mean(~(lower | higher)),
        mean(lower & higher),
        largest / pixels,
        np.bincount(piece_rows, sizes * touches) / pixels,
        np.bincount(piece_rows, sizes**2) / pixels,
        np.stack([mean(place) / place.size for place in places], 1),
        _grain(rows, np.mean(bands, 0)),
        *(each[:, np.arange(_BANDS) % len(bands)] for each in by_band),
    )
