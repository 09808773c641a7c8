"""How runs of formats 1 and 2 read files: as a viewer shows them.

Those runs were trained on such values, so what this gives must never change.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from sanain_fast.data.io import anatomy, formats, series, tiff_colours, transparency
from sanain_fast.data.io.formats import dicom, fits, nifti, picture, tiff
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.reading import Reading
from sanain_fast.data.io.tiff_colours import ALPHA, MULTIPLIED_ALPHA, Colours


def _from_pillow(image: Image.Image) -> Raster:
    return picture.from_pillow(image, transparency.on_background)


def _tiff_colours(stored: Raster, colours: Colours) -> Raster:
    """Apply every table, and lay each channel on a background by its first alpha band."""
    raster, extras = tiff_colours.shown(stored, colours), colours.extras
    alphas = [index for index, kind in enumerate(extras) if kind in (MULTIPLIED_ALPHA, ALPHA)]
    if not alphas:
        return raster
    sides = raster.values.shape[:-1]
    pixel = (*sides, stored.values.shape[-1] // colours.samples, -1)
    values, at = raster.values.reshape(pixel), alphas[0] - len(extras)
    colour, alpha = np.delete(values, at, -1), values[..., at]
    shown = transparency.flattened(colour, alpha, extras[alphas[0]] == MULTIPLIED_ALPHA)
    missing = None
    if raster.missing is not None and (gaps := raster.missing.reshape(pixel)[..., :-1]).any():
        missing = gaps.reshape(*sides, -1)
    changed = bool(np.ptp(alpha)) or not np.array_equal(shown, colour)
    return replace(raster, values=shown.reshape(*sides, -1), missing=missing, flattened=changed)


def _nifti(path: Path) -> Raster:
    """A slice keeps two of the volume's axes, which run to the right, the front and the top."""
    raster = replace(nifti.volume(path, transparency.on_background), flattened=False)
    axes = nifti.slice_axes(raster)
    return anatomy.as_slice(raster, *axes) if axes else raster


def _fits(path: Path) -> Raster:
    """Return the first image, with all others of its shape as more bands."""
    with fits.opened(path) as units:
        first, *others = fits.images(units)
        return fits.stacked([first, *(unit for unit in others if unit.shape == first.shape)])


def read(path: Path) -> Raster:
    if path.is_dir():
        return series.read(path, dicom.shown, scouts=True)
    found = formats.found_in(path)
    with formats.reading(path, found.NAME):
        match found.NAME:
            case picture.NAME:
                return picture.read(path, transparency.on_background)
            case tiff.NAME:
                return tiff.read(path, _tiff_colours, _from_pillow)
            case dicom.NAME:
                return dicom.read(path, dicom.shown)
            case nifti.NAME:
                return _nifti(path)
            case fits.NAME:
                return _fits(path)
        return found.read(path)


@dataclass(frozen=True)
class DisplayedReading(Reading):
    displayed: bool = True  # which a resumed run stores

    from_file = staticmethod(read)
    from_pillow = staticmethod(_from_pillow)
