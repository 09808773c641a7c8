"""The one orientation of medical volumes and slices, whichever order they were saved in.

An order, as in nibabel, has a row for each axis: its new place, and -1 if it is reversed, else 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.libraries import science
from sanain_fast.data.io.raster import Raster

AS_STORED = (0, 1, 1, 1, 2, 1)  # as a turn, which is an order's rows end to end


def spans(affine: NDArray[Any]) -> bool:
    steps = affine[:3, :3]
    return bool(np.isfinite(steps).all() and np.linalg.matrix_rank(steps) == 3)


def order_of(turn: Sequence[float] | None) -> NDArray[Any]:
    return np.reshape(turn or AS_STORED, (3, 2)).astype(int)


def undoing(order: NDArray[Any]) -> NDArray[Any]:
    old_axes = order[:, 0].argsort()
    return np.column_stack([old_axes, order[old_axes, 1]])


def origin(raster: Raster) -> NDArray[np.float64]:
    """Return the place of the voxel that its file stores first."""
    assert raster.affine is not None
    index, sides = np.array([0, 0, 0, 1]), (*raster.sides, 1)
    for axis, direction in order_of(raster.turn):
        index[axis] = sides[axis] - 1 if direction < 0 else 0
    return (raster.affine @ index)[:3]


def turned(raster: Raster, order: NDArray[Any]) -> Raster:
    """Reverse and swap the axes of a volume. Every voxel keeps its place in the patient."""
    orientations = science("nibabel.orientations")
    to_old = orientations.inv_ornt_aff(order, raster.values.shape[:3])
    old_axes, before = order[:, 0].argsort(), order_of(raster.turn)
    whole = order[before[:, 0]]
    whole[:, 1] *= before[:, 1]
    turn = tuple(whole.ravel().tolist())
    missing, spacing = raster.missing, raster.spacing
    return replace(
        raster,
        values=orientations.apply_orientation(raster.values, order),
        missing=None if missing is None else orientations.apply_orientation(missing, order),
        spacing=spacing and tuple(spacing[axis] for axis in old_axes),
        affine=None if raster.affine is None else raster.affine @ to_old,
        rigid=None if raster.rigid is None else raster.rigid @ to_old,
        turn=None if turn == AS_STORED else turn,
        alternative=raster.alternative and turned(raster.alternative, order),
    )


def oriented(
    values: NDArray[Any],
    affine: NDArray[Any],
    missing: NDArray[np.bool_] | None = None,
    rigid: NDArray[Any] | None = None,
) -> Raster:
    """Flip and swap the axes of [i, j, k, bands] to run towards the right, the front and the top.

    `affine` and `rigid` map (i, j, k, 1) to millimetres in that frame (RAS).
    """
    if not spans(affine):
        raise ValueError("its orientation and voxel size do not span a volume")
    spacing = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    order = science("nibabel.orientations").io_orientation(affine).astype(int)
    return turned(Raster(values, 3, missing, spacing, affine=affine, rigid=rigid), order)


def as_slice(raster: Raster, rows: int, columns: int, direction: int = 1) -> Raster:
    """Return a volume that is one voxel thick as the image that has these two of its axes."""
    order = np.array([[2, 1]] * 3)
    order[[rows, columns]] = (0, direction), (1, direction)
    return _without_depth(turned(raster, order))


def _without_depth(raster: Raster) -> Raster:
    return replace(
        raster,
        values=raster.values[:, :, 0],
        axes=2,
        missing=None if raster.missing is None else raster.missing[:, :, 0],
        spacing=None,
        turn=raster.turn or AS_STORED,
        alternative=raster.alternative and _without_depth(raster.alternative),
    )


def restored(values: NDArray[Any], turn: Sequence[float] | None) -> NDArray[Any]:
    """Return a volume or a slice without bands as [i, j, k] in its file's order."""
    apply = science("nibabel.orientations").apply_orientation
    return apply(np.atleast_3d(values), undoing(order_of(turn)))
