"""Writing a value for each pixel of a sample, in that sample's own format and geometry."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sanain_fast.data import formats
from sanain_fast.data.formats import dicom, fits, nifti, npy, tiff
from sanain_fast.data.libraries import science
from sanain_fast.data.raster import Raster

_EXACT_PICTURES = (".png", ".bmp")
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_FITS_VALUE_KEYS = (
    "BSCALE",
    "BZERO",
    "BLANK",
    "BUNIT",
    "DATAMIN",
    "DATAMAX",
    "CHECKSUM",
    "DATASUM",
)


class Map(NamedTuple):
    """`values`, [*spatial], belong to `raster`, which came from `source` unless that is None."""

    values: NDArray[Any]
    raster: Raster
    source: Path | None
    palette: NDArray[np.uint8] | None = None
    no_data: float | None = None  # the value that marks where the sample has no data


Writer = Callable[[Path, Map], None]


def _picture(path: Path, content: Map) -> None:
    image = Image.fromarray(np.ascontiguousarray(content.values))
    if content.palette is not None:
        image.putpalette(content.palette.tobytes())
    if content.no_data is None:
        image.save(path)
    elif path.suffix == ".png":  # GDAL takes the transparent value for no data
        image.save(path, transparency=int(content.no_data))
    else:
        image.save(path, tiffinfo={tiff.GDAL_NODATA: f"{content.no_data:.17g}"})


def _tiff(path: Path, content: Map) -> None:
    assert content.source
    if not tiff.has_libraries():
        return _picture(path, content)
    library, values, options = science("tifffile"), content.values, {}
    with library.TiffFile(content.source, _multifile=False) as file:
        tags = [tag.astuple() for tag in file.pages.first.tags if tag.code in _GEOTIFF_TAGS]
    if content.no_data is not None:
        tags.append((tiff.GDAL_NODATA, "s", 0, f"{content.no_data:.17g}", True))
    metadata: dict[str, Any] = {"axes": "ZYX"[-values.ndim :]}
    if (spacing := content.raster.spacing) and values.dtype.name in ("uint8", "uint16", "float32"):
        metadata |= {"spacing": spacing[0], "unit": "mm"}
        options = {"imagej": True, "resolution": (1 / spacing[2], 1 / spacing[1])}
    colours = None if content.palette is None else content.palette.T.astype(np.uint16) * 257
    library.imwrite(
        path,
        values,
        photometric="minisblack" if colours is None else "palette",
        colormap=None if options else colours,
        metadata=metadata,
        extratags=tags,
        **options,
    )


def _nifti(path: Path, content: Map) -> None:
    assert content.source
    nifti.write(path, content.values, content.source)


def _placed(path: Path, content: Map) -> None:
    nibabel, affine = science("nibabel"), content.raster.affine
    placed = np.eye(4) if affine is None else affine
    image = nibabel.Nifti1Image(content.values, placed, dtype=content.values.dtype)
    image.header.set_xyzt_units("mm")
    image.to_filename(path)


def _fits(path: Path, content: Map) -> None:
    library = science("astropy.io.fits")
    with library.open(content.source) as units:
        header = next(u.header for u in units if u.is_image and u.shape and all(u.shape)).copy()
    for key in _FITS_VALUE_KEYS:
        header.remove(key, ignore_missing=True)
    unit = library.PrimaryHDU(content.values, header)
    if content.no_data is not None and content.values.dtype.kind in "iu":
        unit.header["BLANK"] = int(content.no_data) - int(unit.header.get("BZERO", 0))
    unit.writeto(path, "silentfix+ignore", overwrite=True)


def _npy(path: Path, content: Map) -> None:
    np.save(path, content.values)


def writer(source: Path | None, axes: int, dtype: np.dtype[Any]) -> tuple[str, Writer]:
    """Return the suffix and the writer. A format that cannot hold the values has a stand-in."""
    if source is None:
        return ".npy", _npy
    kind = dicom.NAME if source.is_dir() else formats.found_in(source).NAME
    own = source.name[len(formats.stem(source)) :].lower()
    for module, write in ((nifti, _nifti), (tiff, _tiff), (fits, _fits), (npy, _npy)):
        if kind == module.NAME:
            return own if own in module.SUFFIXES[:2] else module.SUFFIXES[0], write
    if axes == 3:
        return ".nii.gz", _placed
    if dtype == np.uint8:
        return own if own in _EXACT_PICTURES else ".png", _picture
    return ".png" if dtype == np.uint16 else ".tif", _picture
