"""PNG, JPEG, BMP, GIF, WebP, PGM and PPM, through Pillow."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from sanain_fast.data.io import geo, pixels, transparency
from sanain_fast.data.io.libraries import science
from sanain_fast.data.io.raster import Ground, Raster, check_size, most_pixels

NAME = "a picture"
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".pgm", ".ppm")
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|BM....\0\0\0\0|GIF8|RIFF....WEBP|P[1-6]\s", re.S)
_PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")
_STRIP = 2**22  # pixels. Converting a whole image at once would hold three more copies of it.

AlphaRule = Callable[[Raster], Raster]  # is given a sample whose last band is called alpha


def holds(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


@contextmanager
def opened(path: Path, formats: tuple[str, ...]) -> Iterator[Image.Image]:
    """Read the header alone, and check the size."""
    try:
        # Given a path, Pillow would map a turned TIFF into memory with its sides swapped.
        with path.open("rb") as file, Image.open(file, formats=formats) as image:
            check_size(image.size, image.width * image.height)
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {most_pixels.get():,} pixels") from None


def read(path: Path, alpha: AlphaRule = transparency.of_picture) -> Raster:
    return _with_alpha(_decoded(path, indices=False), alpha)


def read_labels(path: Path) -> Raster:
    return _with_alpha(_decoded(path, indices=True), transparency.of_labels)


def from_pillow(image: Image.Image, alpha: AlphaRule = transparency.of_picture) -> Raster:
    return _with_alpha(_raster(image, _values(image)), alpha)


def _with_alpha(raster: Raster, alpha: AlphaRule) -> Raster:
    return raster if raster.values.shape[-1] in (1, 3) else alpha(raster)


def _decoded(path: Path, indices: bool) -> Raster:
    with suppress(UnidentifiedImageError), opened(path, _PILLOW_FORMATS) as image:
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it holds several frames; save a stack as a TIFF")
        values = _deep_colour(image, path)
        if values is None and indices:
            return stored(image, geo.beside(path))
        return _raster(image, _values(image) if values is None else values, geo.beside(path))
    raise ValueError("its header is damaged, or it is of another kind")


def stored(image: Image.Image, place: Ground | None = None) -> Raster:
    """Return the values with the palette beside them. A transparent value stays as it is."""
    if image.mode in ("P", "PA"):
        colours = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        return replace(_raster(image, np.asarray(image), place), palette=colours)
    values = _values(image)
    if "transparency" in image.info and values.ndim == 3 and image.mode in ("1", "L", "RGB"):
        values = values[..., :-1]
    return _raster(image, values, place)


def _deep_colour(image: Any, path: Path) -> NDArray[Any] | None:
    """Return the values of a 16-bit file of several bands, which Pillow would cut to 8 bits."""
    if image.format not in ("PNG", "PPM") or image.mode not in ("RGB", "RGBA"):
        return None
    decoder, _, offset, arguments = image.tile[0]
    if image.format == "PNG" and arguments.endswith(";16B"):
        return science("imagecodecs").png_decode(path.read_bytes())
    if decoder.startswith("ppm") and (largest := arguments[-1]) > 255:
        if decoder != "ppm":
            raise ValueError("16-bit colour is not read from a PPM of text; save it as binary")
        values = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=offset)
        values = values.reshape(image.height, image.width, 3) * (65535 / largest)
        return values.round().astype(np.uint16)
    return None


def _values(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image, np.uint16 if image.format == "PPM" and image.mode == "I" else None)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    width, height = image.size
    values, rows = np.empty((height, width, len(mode)), np.uint8), max(_STRIP // width, 1)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height)))
        values[top : top + rows] = np.atleast_3d(np.asarray(strip.convert(mode)))
    return values


def _orientation(image: Image.Image) -> object:
    with suppress(Exception):  # damaged EXIF leaves the pixels good
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _raster(image: Image.Image, values: NDArray[Any], place: Ground | None = None) -> Raster:
    turn = _orientation(image)
    place = geo.upright(place, turn, values.shape[:2])
    return Raster(pixels.upright(np.atleast_3d(values), turn), 2, ground=place)


def image_of(values: NDArray[Any], colours: NDArray[np.uint8] | None) -> Image.Image:
    """Return [height, width] for saving. Only 8-bit values can have a palette."""
    image = Image.fromarray(np.ascontiguousarray(values))
    if colours is not None and values.dtype == np.uint8:
        image.putpalette(colours[:256].tobytes())
    return image


def dots_per_inch(path: Path) -> tuple[float, float] | None:
    """Return the resolution across and down the upright picture, if its file gives one."""
    with opened(path, _PILLOW_FORMATS) as image:
        if not (dots := image.info.get("dpi")) or not all(0 < side < 1e8 for side in dots):
            return None
        across, down = map(float, dots)
        return (down, across) if _orientation(image) in pixels.SWAPPED else (across, down)
