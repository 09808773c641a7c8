"""From slices that each have a place in the patient to a volume on an even grid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import anatomy
from sanain_fast.data.io.raster import Raster, Slices, check_size

_TO_RAS = np.diag([-1.0, -1.0, 1.0])  # DICOM's axes run to the left, the back and the top
_UNEVEN = 0.1  # of a step between slices
_HOLE = 1.8  # times the steps on both sides of it. One missing slice makes it 2.
_SAME_DIRECTION = 1e-3

Vector = NDArray[np.float64]


class Place(NamedTuple):
    """Where a frame lies in the patient."""

    corner: Vector
    directions: NDArray[np.float64]  # down the rows, and along them
    spacing: Vector  # likewise

    @property
    def steps(self) -> NDArray[np.float64]:
        return self.directions * self.spacing[:, None]

    @property
    def normal(self) -> Vector:
        return np.cross(*self.directions)

    def parallel(self, other: "Place") -> bool:
        return np.allclose(self.directions, other.directions, atol=_SAME_DIRECTION)


class Frame(NamedTuple):
    values: NDArray[Any]  # [rows, columns, bands]
    missing: NDArray[np.bool_]
    place: Place | None
    number: int  # the scanner's count of its file, or 0


def _affine(steps: Sequence[Vector], corner: Vector) -> NDArray[np.float64]:
    return np.vstack([_TO_RAS @ np.column_stack([*steps, corner]), [0, 0, 0, 1]])


def single(frame: Frame) -> Raster:
    """Return one frame as an image."""
    raster, place = Raster(frame.values, 2, frame.missing), frame.place
    if place is None:
        return raster
    affine = _affine([*place.steps, place.normal], place.corner)
    return replace(raster, affine=affine) if anatomy.spans(affine) else raster


def _check_whole(heights: Vector, numbers: NDArray[np.int_]) -> None:
    """Tell a hole from a change of thickness, which lasts and skips none of the numbers."""
    gaps, skips = np.diff(heights), np.abs(np.diff(numbers))
    beside = np.maximum(np.append(gaps[1:], 0), np.append(0, gaps[:-1]))
    holes = gaps > _HOLE * beside
    if abs(numbers[-1] - numbers[0]) == skips.sum():  # the numbers follow the positions
        holes |= (skips > max(skips.min(), 1)) & (gaps > _HOLE * gaps.min())
    if holes.any():
        raise ValueError(
            f"its slices are from {gaps.min():g} to {gaps.max():g} mm apart; is one missing? "
            f"There is none in the {gaps[holes][0]:g} mm after {holes.argmax() + 1} of them"
        )


def _even_places(heights: Vector) -> Vector:
    """Return where even slices, as close as the closest run of them, lie among the given ones."""
    gaps = np.diff(heights)
    in_a_run = np.abs(np.diff(gaps)) <= _UNEVEN * gaps[1:]
    step = gaps[1:][in_a_run].min() if in_a_run.any() else np.median(gaps)
    count = max(round((heights[-1] - heights[0]) / step) + 1, len(heights))
    even = np.linspace(heights[0], heights[-1], count)
    return np.interp(even, heights, np.arange(len(heights))).round(3)


def _between(slices: Sequence[Frame], at: float) -> Frame:
    """Return the slice at a fractional index, by linear interpolation."""
    below, share = slices[int(at)], at % 1
    if share == 0:
        return below
    above = slices[int(at) + 1]
    values = (1 - share) * below.values + share * above.values
    if (dtype := np.result_type(below.values, above.values)).kind != "f":
        values = values.round()
    return below._replace(values=values.astype(dtype), missing=below.missing | above.missing)


def _arrays(slices: Sequence[Frame]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    return np.stack([each.values for each in slices]), np.stack([each.missing for each in slices])


def stacked(slices: Sequence[Frame], blend: bool) -> Raster:
    """Return the volume of these frames: by their places or, if they have none, in this order.

    Uneven slices are resampled. Without `blend`, each new one is a copy of the nearest.
    """
    places = [each.place for each in slices if each.place]
    if len(places) < len(slices):
        values, missing = _arrays(slices)
        return Raster(values, 3, missing)
    if not all(places[0].parallel(other) for other in places):
        raise ValueError("its slices are not parallel")
    plane, corners = places[0], np.array([each.corner for each in places])
    order = (corners @ plane.normal).argsort()
    slices, corners = [slices[index] for index in order], corners[order]
    gaps = np.diff(heights := corners @ plane.normal)
    if gaps.min() <= _UNEVEN * gaps.mean():
        raise ValueError("several slices lie at one position, as in a series over time or echoes")
    if np.ptp(gaps) <= _UNEVEN * gaps.mean():
        return _volume(slices, np.arange(len(slices)), plane, corners)

    _check_whole(heights, np.array([each.number for each in slices]))
    along = (heights - heights[0]) / np.ptp(heights)
    in_line = corners[0] + along[:, None] * (corners[-1] - corners[0])
    if np.abs(corners - in_line).max() > plane.spacing.max():
        raise ValueError("its slices are unevenly apart, and shifted sideways against each other")
    even = _even_places(heights)
    check_size([len(even), *slices[0].values.shape])
    nearest = even.round().astype(np.intp)
    slices = [_between(slices, at) for at in (even if blend else nearest)]
    return _volume(slices, nearest, plane, corners)


def _volume(
    slices: Sequence[Frame], nearest: NDArray[np.intp], plane: Place, corners: NDArray[np.float64]
) -> Raster:
    """Return even slices that reach from the first corner to the last."""
    values, missing = _arrays(slices)
    step = (corners[-1] - corners[0]) / (len(slices) - 1)
    # A tilted gantry shears the grid. ITK stacks such slices squarely, on what is our last one.
    square = plane.normal * np.linalg.norm(step)
    rigid = _affine([square, *plane.steps], corners[-1] - square * (len(slices) - 1))
    raster = anatomy.oriented(values, _affine([step, *plane.steps], corners[0]), missing, rigid)
    axis, direction = anatomy.order_of(raster.turn)[0]
    if direction < 0:
        nearest = nearest[-1] - nearest[::-1]
    return replace(raster, slices=Slices(int(axis), nearest))
