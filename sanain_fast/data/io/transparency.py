"""What to do with a band that its file calls alpha. Common writers call any fourth band so."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.raster import FULL_SCALE, Raster

_INK_SHARE = 0.1  # of what shows
_INK_LEVEL = 0.01  # of the brightest value
_EDGE_SHARE = 0.25  # partly clear pixels to each opaque one, at most
_PLAIN_SHARE = 0.9  # of the clear pixels, which compression may have tinted


def _opaque(dtype: np.dtype[Any]) -> int:
    return FULL_SCALE.get(dtype.name) or (1 if dtype.kind == "f" else int(np.iinfo(dtype).max))


def flattened(colour: NDArray[Any], alpha: NDArray[Any], multiplied: bool = False) -> NDArray[Any]:
    """Lay [..., bands] with its alpha on black, or on white if black would swallow its ink."""
    full = _opaque(colour.dtype)
    cover = alpha.astype(np.result_type(alpha.dtype, np.float32))[..., None] / full
    shown = colour.astype(cover.dtype) if multiplied else colour * cover
    brightness = shown.max(-1, keepdims=True)
    ink = cover.sum(where=brightness <= _INK_LEVEL * brightness.max() * cover)
    chalk = cover.sum(where=shown.min(-1, keepdims=True) >= (1 - _INK_LEVEL) * full * cover)
    drawing = cover.mean() < 0.5 and ink > max(chalk, _INK_SHARE * cover.sum())
    if drawing or not brightness.any():
        shown += full * (1 - cover)
    return (shown if colour.dtype.kind == "f" else shown.round()).astype(colour.dtype)


def on_background(raster: Raster, multiplied: bool = False) -> Raster:
    """Take the last band for alpha, and return what shows."""
    colour, alpha = raster.values[..., :-1], raster.values[..., -1]
    shown = raster.part((..., slice(-1)))
    if alpha.min() == _opaque(alpha.dtype):
        return shown
    return replace(shown, values=flattened(colour, alpha, multiplied), flattened=True)


def _only_outlines(values: NDArray[Any]) -> bool:
    """Say whether the last band does no more than cut a shape out of a plain colour."""
    colour, alpha = values[..., :-1], values[..., -1]
    clear, opaque = alpha == 0, np.count_nonzero(alpha == _opaque(alpha.dtype))
    hidden = colour[clear]
    if len(hidden) == 0:
        return opaque == alpha.size
    partly_clear = alpha.size - opaque - len(hidden)
    plain = (hidden == np.median(hidden, 0)).all(-1).mean() >= _PLAIN_SHARE
    return bool(plain and partly_clear <= _EDGE_SHARE * opaque)


def of_measurements(raster: Raster, multiplied: bool = False) -> Raster:
    """Keep the last band, unless the values are 8-bit and it tells nothing but an outline."""
    if not _only_outlines(raster.values):
        return raster
    shown = on_background(raster, multiplied)
    if raster.values.dtype == np.uint8:
        return replace(shown, alternative=raster)
    return replace(raster, alternative=shown)


def of_picture(raster: Raster) -> Raster:
    """Take the last band for alpha, unless it is a second image that veils most of the first."""
    shown, colour, alpha = on_background(raster), raster.values[..., :-1], raster.values[..., -1]
    if shown.flattened and np.ptp(alpha) and np.ptp(colour, (0, 1)).any():
        partly_clear = (alpha > 0) & (alpha < _opaque(alpha.dtype))
        if partly_clear.mean() > 0.5:
            return replace(raster, alternative=shown)
    return replace(shown, alternative=raster)


def of_labels(raster: Raster) -> Raster:
    """Return a mask without its last band. Where nothing was painted, the label is 0.

    On a map, and beside a painted 0, such pixels have no label.
    """
    colour, alpha = raster.values[..., :-1], raster.values[..., -1:]
    labels = raster.part((..., slice(-1)))
    clear = alpha <= alpha.max() / 2
    if raster.ground is None:
        if alpha.min() == alpha.max():
            return labels
        painted = colour[~clear[..., 0]].any(-1)
        if not painted.any():  # black ink, which only the alpha band shows
            return replace(labels, values=alpha, missing=None)
        if painted.all():
            return replace(labels, values=colour * ~clear)
    missing = np.broadcast_to(clear, colour.shape)
    return replace(labels, missing=missing if labels.missing is None else missing | labels.missing)
