"""Choosing the size and the scale of a new run's input from its samples."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sanain_fast.data.io.raster import dimensions
from sanain_fast.data.preprocess.preprocessing import MAX_SIDE, Preprocessing, scaled
from sanain_fast.data.preprocess.survey import Survey

_OVERSIZE = 2  # a volume of this many times the median extent is shrunk, and sets no size
_PATCH = {2: 64, 3: 48}  # by the number of axes
_MOST_ZOOM = 8
_ROOM = 1.125  # times the largest sample
_THICK = 2  # times the finest side of a voxel
MULTIPLE = 8  # of a patch's sides, so that every halving is even


def _channels(samples: Sequence[tuple[object, Survey]]) -> int:
    examples = {(len(sample.shape) - 1, sample.shape[-1]): name for name, sample in samples[::-1]}
    by_axes = {axes: name for (axes, _), name in examples.items()}
    if len(by_axes) > 1:
        raise ValueError(
            f"{by_axes[2]} is an image, but {by_axes[3]} is a volume; a set must have one kind. "
            "If a stack's pages are bands, or a series' slices are samples, give --read-as images"
        )
    by_bands = {bands: name for (_, bands), name in examples.items()}
    if by_bands.keys() <= {1, 3}:
        return 3 if any(sample.coloured for _, sample in samples) else 1
    (fewest, one), *others = sorted(by_bands.items())
    if others:
        raise ValueError(f"{others[-1][1]} has {others[-1][0]} channels, but {one} has {fewest}")
    return fewest


def geometry(samples: Sequence[tuple[object, Survey]], longest: int | None) -> Preprocessing:
    """Choose the input's channels and size for these named samples, and its voxel if they tell."""
    channels = _channels(samples)
    sizes = np.array([sample.shape[:-1] for _, sample in samples])
    if not (known := [sample.spacing for _, sample in samples if sample.spacing]):
        # Mixed shapes share a square, which favours neither portraits nor landscapes.
        size = sizes[0] if (sizes == sizes[0]).all() else [np.median(sizes.max(1))] * len(sizes[0])
        return Preprocessing(channels, scaled([*map(int, size)], longest))
    usual = tuple(np.median(known, 0).tolist())
    extents = sizes * [sample.spacing or usual for _, sample in samples]
    box = extents[extents.max(1) <= _OVERSIZE * np.median(extents.max(1))].max(0)
    fitted = scaled((box / min(usual)).round().tolist(), longest)
    return Preprocessing(channels, fitted, voxel=float(box.max() / max(fitted)), spacing=usual)


def at_one_scale(
    fitted: Preprocessing, samples: Sequence[Survey], longest: int | None, strictly: bool
) -> Preprocessing:
    """Change the result of `geometry`, so that all samples are resized by the same factor.

    The few largest ones are still shrunk to fit, so that they do not make the rest tiny. With
    `strictly` none is, and there is room for somewhat larger new ones.
    """
    fitted = replace(fitted, keeps_scale=strictly)
    sizes = np.array([sample.shape[:-1] for sample in samples])
    if fitted.spacing:
        if not strictly:
            return fitted
        box = _ROOM * (sizes * [sample.spacing or fitted.spacing for sample in samples]).max(0)
        size = scaled(np.ceil(box / min(fitted.spacing)).tolist(), longest)
        return replace(fitted, size=size, voxel=float((box / size).max()))
    if (sizes == sizes[0]).all():
        return replace(fitted, stored_size=tuple(sizes[0].tolist()))
    sides = sizes.max(1)
    held = _ROOM * sides.max() if strictly else min(sides.max(), 1.25 * np.quantile(sides, 0.9))
    held = MULTIPLE * math.ceil(held / MULTIPLE)
    size = scaled([held] * sizes.shape[1], longest)
    return replace(fitted, size=size, scale=size[0] / held)


def _voxel_shape(spacings: Sequence[tuple[float, ...]], voxel: float) -> tuple[float, ...]:
    """Stretch nearly cubic voxels to cubes, and leave thick slices thick.

    Cubes would make those many times as costly, and show nothing more.
    """
    thickness = np.quantile(spacings, 0.1, axis=0) / voxel
    return tuple(np.where(thickness > _THICK, thickness, 1.0).tolist())


def patched(
    samples: Sequence[tuple[object, Survey]], longest: int | None, patch: int | None
) -> Preprocessing:
    """As `geometry`, for samples that keep their shapes and are cut into patches.

    Voxels keep their finest usual side. `longest` scales all samples alike.
    """
    channels, axes = _channels(samples), len(samples[0][1].shape) - 1
    if patch and patch > MAX_SIDE[axes]:
        raise ValueError(f"--patch {patch} is over the limit of {MAX_SIDE[axes]}")
    sizes = np.array([sample.shape[:-1] for _, sample in samples], float)
    voxel = usual = shape = None
    if known := [sample.spacing for _, sample in samples if sample.spacing]:
        usual = tuple(np.median(known, 0).tolist())
        voxel = float(np.median(np.min(known, 1)))
        shape = _voxel_shape(known, voxel)
        sizes *= np.array([sample.spacing or usual for _, sample in samples]) / shape / voxel
    zoom = longest / float(np.median(sizes.max(1))) if longest else 1.0
    if zoom > _MOST_ZOOM:
        raise ValueError(f"--size {longest} would enlarge the samples over {_MOST_ZOOM} times")
    held = np.maximum((zoom * np.median(sizes, 0)).round() // MULTIPLE, 1) * MULTIPLE
    size = tuple(int(min(side, patch or _PATCH[axes])) for side in held)
    return Preprocessing(channels, size, voxel=voxel, spacing=usual, zoom=zoom, voxel_shape=shape)


def described(preprocessing: Preprocessing, samples: Sequence[Survey]) -> list[str]:
    """Say how the samples are resized."""
    zoom, side = preprocessing.zoom or preprocessing.scale or 1, max(preprocessing.size)
    if preprocessing.voxel and preprocessing.spacing:
        sides = np.multiply(preprocessing.voxel_shape or (1, 1, 1), preprocessing.voxel / zoom)
        return [
            f"voxels of about {dimensions(preprocessing.spacing)} mm "
            f"become {' x '.join(f'{each:.3g}' for each in sides)} mm"
        ]
    longest = np.array([max(sample.shape[:-1]) for sample in samples])
    lines = [] if zoom == 1 else [f"every sample is scaled by {zoom:.3g}"]
    if preprocessing.scale:
        if large := int(((longest * zoom).round() > side).sum()):
            lines.append(f"{large:,} samples are larger than the input, and are fitted into it")
    elif not preprocessing.zoom and (usual := int(np.median(longest))) > side:
        lines.append(f"the longest side, about {usual}, is shrunk to {side}; --size sets it")
    return lines
