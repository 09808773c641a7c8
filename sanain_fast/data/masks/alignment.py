"""Joining a mask to its image by what their headers say of their place.

Every map between indices and places here is a square matrix that takes (*indices, 1).
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import anatomy
from sanain_fast.data.io.raster import Ground, Raster, dimensions
from sanain_fast.data.masks import stored_order

_SAME_PLACE = 0.55  # pixels. Programs differ on whether a place is a pixel's corner or its centre.
_UNITS = (1, 1e3, 1e-3)  # a header made of the image's affine alone has lost its metres or microns

Matrix = NDArray[np.float64]


def aligned(image: Raster, mask: Raster, mask_name: str) -> Raster:
    """Return an arranged mask on the grid of its arranged image, or refuse one that is not on it.

    If either says nothing of its place, they are joined in the order in which they are stored.
    """
    if len(image.sides) != len(mask.sides):
        joined = mask
    elif image.ground and mask.ground:
        joined = _on_map(image, image.ground, mask, mask.ground, mask_name)
    elif image.affine is not None and mask.affine is not None:
        joined = _in_patient(image, _on_even_slices(image, mask), mask_name)
    else:
        joined = stored_order.joined(image, mask, mask_name)
    if joined.sides != image.sides:
        raise ValueError(
            f"it is {dimensions(image.sides)}, but its mask {mask_name} is "
            f"{dimensions(joined.sides)}"
        )
    return replace(
        image,
        values=joined.values,
        missing=joined.missing,
        palette=mask.palette,
        flattened=mask.flattened,
        alternative=None,
        unread=(),
    )


def _laid_on(mask: Raster, to_image: Matrix) -> tuple[Raster, float]:
    """Turn the mask to the image's axes, and say by how many pixels it then misses the image."""
    axes = len(mask.sides)
    steps = to_image[:axes, :axes]
    targets = np.abs(steps).argmax(0)
    if len(set(targets)) < axes:
        return mask, np.inf
    order = np.column_stack([targets, np.where(steps[targets, range(axes)] < 0, -1, 1)])
    ends = [(0, side - 1) for side in (*mask.sides, 1)[: len(to_image) - 1]]
    corners = np.array([*itertools.product(*ends, [1])], float).T
    wanted = corners.copy()
    for own, (target, direction) in zip(corners, order, strict=False):
        wanted[target] = own if direction > 0 else own.max() - own
    return stored_order.reordered(mask, order), float(np.abs(to_image @ corners - wanted).max())


def _is_no_place(steps: Matrix, origin: NDArray[np.float64]) -> bool:
    """Say whether it is what programs write for a bare array: steps of 1 along the axes, from 0."""
    along_axes = np.allclose(steps, steps.round()) and np.allclose(np.abs(steps).sum(0), 1)
    return along_axes and np.allclose(origin, 0)


def _elsewhere(mask_name: str, miss: float) -> ValueError:
    where = f"up to {miss:,.1f} pixels away from its image" if miss < np.inf else "across its image"
    return ValueError(
        f"the header of {mask_name} puts it {where}; check that they belong together, and "
        "resample the mask onto the image's grid or give it the image's geometry"
    )


def _on_map(image: Raster, here: Ground, mask: Raster, there: Ground, mask_name: str) -> Raster:
    if here.system and there.system and here.system != there.system:
        raise ValueError(
            f"its coordinates are those of EPSG:{here.system}, but its mask {mask_name} has "
            f"EPSG:{there.system}; reproject the mask onto the image's grid"
        )
    to_image = np.eye(len(mask.sides) + 1)  # the pages of a stack share their place
    to_image[-3:, -3:] = np.linalg.solve(here.transform, there.transform)
    joined, miss = _laid_on(mask, to_image)
    if miss <= _SAME_PLACE or joined.sides != image.sides:
        return joined
    if _is_no_place(there.transform[:2, :2], there.transform[:2] @ [-0.5, -0.5, 1]):
        return mask
    raise _elsewhere(mask_name, miss)


def _on_even_slices(image: Raster, mask: Raster) -> Raster:
    """Resample a mask that has one slice for each file of a series, as that series was."""
    if image.slices is None or mask.slices or mask.affine is None:
        return mask
    axis, nearest = image.slices
    if mask.sides[axis] != nearest[-1] + 1:
        return mask
    affine = mask.affine.copy()
    affine[:, axis] *= nearest[-1] / (len(nearest) - 1)
    missing = None if mask.missing is None else mask.missing.take(nearest, axis)
    return replace(mask, values=mask.values.take(nearest, axis), missing=missing, affine=affine)


def _is_flat(mask: Raster) -> bool:
    """Say whether a slice may have been saved in two dimensions, which leaves it no height."""
    return mask.axes == 2 and mask.affine is not None and not mask.affine[2, [0, 1, 3]].any()


def _maps_to_image(image: Raster, mask: Raster) -> Iterator[Matrix]:
    """Yield the map from the mask's indices to the image's, and those that lossy headers give."""
    assert mask.affine is not None
    for here, unit in itertools.product((image.affine, image.rigid), _UNITS):
        if here is not None:
            there = np.diag([unit, unit, unit, 1]) @ mask.affine
            if _is_flat(mask):
                there[2, 3] = here[2, 3]
            yield np.linalg.solve(here, there)


def _lost_its_plane(image: Matrix, mask: Matrix) -> bool:
    """Say whether a flat mask is all that ITK keeps of an upright slice: x, y and the steps."""
    steps = np.linalg.norm([image[:3, :2], mask[:3, :2]], axis=1)
    near = np.abs(image[:2, 3] - mask[:2, 3]).max() <= _SAME_PLACE * steps.min()
    return bool(image[2, :2].any() and near and np.allclose(steps[0], steps[1], rtol=1e-3))


def _in_patient(image: Raster, mask: Raster, mask_name: str) -> Raster:
    assert image.affine is not None and mask.affine is not None
    tries = [_laid_on(mask, to_image) for to_image in _maps_to_image(image, mask)]
    joined, miss = min(tries, key=lambda each: each[1])
    if miss <= _SAME_PLACE:
        return joined
    if _is_no_place(mask.affine[:3, :3], anatomy.origin(mask)):
        return stored_order.joined(image, mask, mask_name)
    if _is_flat(mask) and _lost_its_plane(image.affine, mask.affine):
        return mask
    if sorted(mask.sides) != sorted(image.sides):
        return mask
    raise _elsewhere(mask_name, tries[0][1])
