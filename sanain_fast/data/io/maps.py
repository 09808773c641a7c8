"""Writing a value for each pixel of a sample, in that sample's own format and geometry."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sanain_fast.data.io import fits_extensions, formats, geo, tiff_maps
from sanain_fast.data.io.formats import dicom, fits, metaimage, nifti, npy, nrrd, picture, tiff
from sanain_fast.data.io.libraries import science, without_warnings
from sanain_fast.data.io.raster import Map

_DISTORTIONS = ("WCSDVARR", "D2IMARR", "WCS-TAB")  # extensions to which FITS coordinates refer
_FITS_VALUE_KEYS = ("BSCALE", "BZERO", "BLANK", "BUNIT", "DATAMIN", "DATAMAX")
_FITS_CHECKS = ("CHECKSUM", "DATASUM")

Writer = Callable[[Path, Map], None]


def _picture(path: Path, content: Map) -> None:
    assert content.source
    if path.suffix == ".tif":
        return tiff_maps.through_pillow(path, content, geo.as_tags(content.raster.ground))
    options: dict[str, Any] = {}
    with formats.reading(content.source, (found := formats.found_in(content.source)).NAME):
        if found.NAME == dicom.NAME:
            dots = dicom.dots_per_inch(dicom.header(content.source))
        else:
            dots = picture.dots_per_inch(content.source)
    if dots:
        options["dpi"] = dots
    if content.no_data is not None:  # GDAL takes a PNG's transparent value for no data
        options["transparency"] = int(content.no_data)
    picture.image_of(content.values, content.palette).save(path, **options)


def _nifti(path: Path, content: Map) -> None:
    assert content.source
    nifti.write(path, content.values, content.source, content.raster.turn)


def _placed(path: Path, content: Map) -> None:
    """Write the map of a DICOM volume or slice as NIfTI."""
    values, raster = content.values, content.raster
    affine = np.eye(4) if raster.affine is None else raster.affine
    if values.ndim == 2:  # with its columns first, as ITK holds a slice
        values, affine = values.T[..., None], affine[:, [1, 0, 2, 3]] * [1, 1, -1, 1]
    image = science("nibabel").Nifti1Image(values, affine, dtype=values.dtype)
    # ITK cannot hold the shear of a tilted gantry, and then takes the qform.
    image.header.set_qform(affine if raster.rigid is None else raster.rigid, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)


def _fits(path: Path, content: Map) -> None:
    assert content.source
    library, values = science("astropy.io.fits"), content.values
    with without_warnings(), fits.opened(content.source) as units:
        (first, *_), _ = fits_extensions.sorted_out(fits.images(units))
        header, shape = first.header.copy(), first.shape
    with without_warnings(), fits.opened(formats.parted(content.source)[0]) as units:
        tables = [unit.copy() for unit in units if unit.name in _DISTORTIONS]
    for key in _FITS_VALUE_KEYS + _FITS_CHECKS:
        header.remove(key, ignore_missing=True)
    if values.size == np.prod(shape):  # the coordinates count the axes of length 1 too
        values = values.reshape(shape)
    unit = library.PrimaryHDU(values, header)
    if content.no_data is not None and values.dtype.kind in "iu":
        unit.header["BLANK"] = int(content.no_data) - int(unit.header.get("BZERO", 0))
    library.HDUList([unit, *tables]).writeto(path, "silentfix+ignore", overwrite=True)


def _npy(path: Path, content: Map) -> None:
    np.save(path, content.values)


def _is_placed_slice(source: Path) -> bool:
    with formats.reading(source, dicom.NAME):
        return dicom.place(dicom.header(source)) is not None


def writer(source: Path | None, axes: int, dtype: np.dtype[Any]) -> tuple[str, Writer]:
    """Return the suffix and the writer.

    A format that cannot hold the values, or their place, has a stand-in. A map is one file.
    """
    if source is None:
        return ".npy", _npy
    kind = dicom.NAME if source.is_dir() else formats.found_in(source).NAME
    file = formats.parted(source)[0]
    own = file.name[len(formats.stem(file)) :].lower()
    for module, write in ((nifti, _nifti), (tiff, tiff_maps.write), (fits, _fits), (npy, _npy)):
        if kind == module.NAME:
            return own if own in module.SUFFIXES[:2] else module.SUFFIXES[0], write
    for scan in (nrrd, metaimage):
        if kind == scan.NAME:
            return scan.SUFFIXES[0], scan.write
    if axes == 3 or (kind == dicom.NAME and not source.is_dir() and _is_placed_slice(source)):
        return ".nii.gz", _placed
    if geo.beside(source) or dtype not in (np.uint8, np.uint16):
        return ".tif", _picture
    return ".bmp" if own == ".bmp" and dtype == np.uint8 else ".png", _picture


def left_behind(source: Path | None) -> list[Path]:
    """Return the files beside a sample that help to place it, and that its map goes without."""
    return geo.other_sidecars(source) if source and source.is_file() else []
