"""One stored image or volume, as its file gives it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_PIXELS = 64_000_000  # in one stored image
MAX_VALUES = 512**3  # in one stored sample
MAX_TILED_PIXELS = 2**27  # in one that is never held as floats
FULL_SCALE = {"bool": 1, "uint8": 255, "uint16": 65535}
MILLIMETRES = {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3, "inch": 25.4} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-3
)
_NO_DATA_FROM = 1e30  # GIS and netCDF software marks gaps with -3.4e38 and 9.97e36
_THINNED = 2**22  # pixels

Window = tuple[slice, ...]
most_pixels = ContextVar("most_pixels", default=MAX_PIXELS)


@contextmanager
def for_tiles() -> Iterator[None]:
    """Let this thread read larger images."""
    token = most_pixels.set(MAX_TILED_PIXELS)
    try:
        yield
    finally:
        most_pixels.reset(token)


class Ground(NamedTuple):
    """Where an image lies on a map.

    Attributes:
        transform: maps a pixel's (row, column, 1) to the (east, north, 1) of its centre.
        system: the EPSG code of those coordinates, if the file gives one.
    """

    transform: NDArray[np.float64]
    system: int | None


class Slices(NamedTuple):
    """How a volume was made of a scanner's slices, which may have been unevenly apart.

    Attributes:
        axis: that along which they follow each other.
        nearest: for each index along it, the number of the nearest of those slices, from 0.
    """

    axis: int
    nearest: NDArray[np.intp]


@dataclass(frozen=True)
class Raster:
    """A sample's values, and what its file says of them.

    Attributes:
        values: [*spatial, bands] in the file's own type, and upright.
        axes: 2 for an image and 3 for a volume. If the file does not say, it is None, and `values`
            has the stored shape.
        missing: true where the file marks a value as no data. It has the shape of `values`.
        spacing: a volume's voxel size in millimetres along each axis, if the file says.
        flattened: whether the file had transparent pixels.
        affine: maps a scan's indices to millimetres towards the right, front and top. The third
            index of a single slice is 0.
        turn: how its stored axes were swapped and flipped, if they were. A NIfTI file that is
            a slice, or that has no place, always has it.
        palette: a mask's colour for each stored value, as [values, 3].
        ground: its place on a map.
        alternative: where the last band may be alpha or data, the sample read in the other way.
        rigid: the affine without shear, by which ITK's programs place a scan.
        slices: for a volume of DICOM slices, where they went.
        unread: the names of the file's other images, which are no part of this sample.
    """

    values: NDArray[Any]
    axes: int | None = None
    missing: NDArray[np.bool_] | None = None
    spacing: tuple[float, ...] | None = None
    flattened: bool = False
    affine: NDArray[np.float64] | None = None
    turn: tuple[float, ...] | None = None
    palette: NDArray[np.uint8] | None = None
    ground: Ground | None = None
    alternative: "Raster | None" = None
    rigid: NDArray[np.float64] | None = None
    slices: Slices | None = None
    unread: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.values.dtype.kind not in "biuf":
            raise ValueError(f"it holds {self.values.dtype} values, but only real numbers are read")

    @property
    def sides(self) -> tuple[int, ...]:
        """An arranged sample's shape, without its bands."""
        return self.values.shape[:-1]

    def arranged(self, axes: int | None = None, channels: int | None = None) -> "Raster":
        """Return it as [*spatial, bands], as far as is known of the model's axes and channels."""
        if channels and self.alternative and fit(self.alternative.values.shape[-1], channels):
            return self.alternative.arranged(axes, channels)
        shape, guessed = self.values.shape, self.axes is None
        axes = axes or self.axes or axes_of(shape)
        if axes == self.axes:
            return self
        if self.axes == 2:
            raise ValueError("it is an image, but the model takes volumes")
        if self.axes == 3:  # bands are often saved as pages or slices
            shape = shape[:-1] if shape[-1] == 1 else shape
            if len(shape) == 4 or (channels and channels not in (shape[0], shape[-1])):
                raise ValueError(
                    f"it is a volume of {dimensions(shape[:3])}, but the model takes images"
                )
        if len(shape) not in (axes, axes + 1) or 0 in shape:
            raise ValueError(f"a sample must have {axes} axes, then any bands; got {list(shape)}")
        bands_last = shape[-1] <= shape[0]
        if channels and not channels == shape[0] < shape[-1]:
            fitting = (1, 3, channels) if guessed else (channels,)
            bands_last = shape[-1] in fitting or (shape[-1] < shape[0] != channels)

        def arrange(array: NDArray[Any]) -> NDArray[Any]:
            array = array.reshape(shape)
            if len(shape) == axes:
                return array[..., None]
            return array if bands_last else np.moveaxis(array, 0, -1)

        missing = None if self.missing is None else arrange(self.missing)
        # The place of a volume's voxels says nothing of an image whose bands are its slices.
        return replace(
            self,
            values=arrange(self.values),
            axes=axes,
            missing=missing,
            spacing=None,
            affine=None,
            turn=None,
            rigid=None,
            slices=None,
            alternative=None,
        )

    def part(self, window: tuple[slice | EllipsisType, ...]) -> "Raster":
        """Return a view of some of its values."""
        missing = None if self.missing is None else self.missing[window]
        return replace(self, values=self.values[window], missing=missing, alternative=None)

    def thinned(self) -> "Raster":
        """Return an arranged sample or, if it is large, an even choice of its pixels."""
        *sides, _ = self.values.shape
        step = math.ceil((math.prod(sides) / _THINNED) ** (1 / len(sides)))
        return self.part((slice(None, None, step),) * len(sides))

    def gaps(self, no_data: float | None) -> NDArray[np.bool_] | None:
        """Mark the values that are no data, by the file's word, the user's or their own size."""
        marks = [] if self.missing is None else [self.missing]
        if no_data is not None:
            marks.append(equal_to(self.values, no_data))
        if self.values.dtype.kind == "f":
            largest = min(_NO_DATA_FROM, float(np.finfo(self.values.dtype).max))
            marks.append(~(np.abs(self.values) <= largest))
        marks = [mark for mark in marks if mark.any()]
        return np.logical_or.reduce(marks) if marks else None


class Map(NamedTuple):
    """`values`, [*spatial], belong to `raster`, which came from `source` unless that is None."""

    values: NDArray[Any]
    raster: Raster
    source: Path | None
    palette: NDArray[np.uint8] | None = None
    no_data: float | None = None  # the value that marks where the sample has no data


def fit(bands: int, channels: int) -> bool:
    """Say whether a sample's bands suit a model. Grey and colour can be made from each other."""
    return bands == channels or {bands, channels} == {1, 3}


def equal_to(values: NDArray[Any], number: float) -> NDArray[np.bool_]:
    """Compare with a number as the values' own precision would store it."""
    with np.errstate(over="ignore"):
        return values == (values.dtype.type(number) if values.dtype.kind == "f" else number)


def dimensions(shape: Sequence[float]) -> str:
    return " x ".join(f"{side:g}" for side in shape)


def axes_of(shape: Sequence[int]) -> int:
    """Tell an image (2) from a volume (3) by its shape alone."""
    if len(shape) != 3:
        return 2 if len(shape) < 3 else 3
    thin = min(shape[0], shape[2])
    if 4 < thin < sorted(shape)[1] / 2:
        raise ValueError(
            f"a sample of shape {list(shape)} may be an image with {thin} bands or a thin volume; "
            "say which with --read-as images or --read-as volumes"
        )
    return 2 if thin <= 4 else 3


def check_size(shape: Sequence[int], pixels: int = 0) -> None:
    """Refuse a sample by its header. `pixels` is the area of one plane, if it has planes."""
    if pixels > (most := most_pixels.get()):
        raise ValueError(f"an image of {pixels:,} pixels is over the limit of {most:,}")
    values = math.prod(map(int, shape))
    if values > max(MAX_VALUES, 4 * pixels):  # the largest image may have colour and alpha
        raise ValueError(
            f"a sample of shape {list(shape)} is over the limit of {MAX_VALUES:,} values"
        )
