"""Image files, decoded by Pillow."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".webp",
    ".pgm",
    ".ppm",
}


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Read the header alone and check the limits. Faults within the block name the file."""
    with Path(path).open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of odd metadata, and of sizes that are refused below
        try:
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if image.format != "MPO" and getattr(image, "is_animated", False):
                    raise ValueError("it holds several frames; save a stack as a volume in an .npz")
                yield image
        except Image.DecompressionBombError:
            raise ValueError(
                f"{path}: the image is over the limit of {MAX_PIXELS:,} pixels"
            ) from None
        except UnidentifiedImageError:
            raise ValueError(
                f"{path}: cannot read the image: damaged, or of an unknown kind"
            ) from None
        except Exception as error:  # Pillow's decoders raise many kinds
            raise ValueError(f"{path}: cannot read the image: {error}") from error


def read(path: str | os.PathLike[str]) -> NDArray[Any]:
    with opened(path) as image:
        return pixels(image)


def pixels(image: Image.Image) -> NDArray[Any]:
    """Return the upright image at its own bit depth, as [height, width] or with RGB last.

    Transparent pixels become black, like everything outside the image, or white if all that
    shows is black.
    """
    wide_pgm = image.format == "PPM" and image.mode == "I"
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image, np.uint16 if wide_pgm else None)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", layer.size, "black"), layer)
        if image.convert("RGB").getbbox() is None:
            image = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
