"""Which units of a FITS file are the bands of one image, and which are other images."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Words in the names of planes that describe an image, such as ERR and VAR_POISSON.
_ABOUT_AN_IMAGE = re.compile(
    r"(?<![A-Z])(ERR(ORS?)?|UNCERT(AINTY)?|SIGMA|RMS|NOISE|(I|INV)?VAR(IANCE)?|STAT|WHT|WEIGHTS?"
    r"|DQ|QUAL(ITY)?|FLAGS?|MASK|BPM|CON|CTX|AREA|SAMP|TIME|PSF|WCSDVARR|D2IMARR)(?![A-Z])"
)
_DETECTOR = re.compile(r"(CCD|CHIP|AMP|DET)\D?\d")
_DETECTOR_KEYS = ("CCDCHIP", "CCDNUM", "CCDNAME", "DETSEC")
_SAME_SKY = 5  # pixels, by which the cutouts of two filters may differ


def named(units: Any, part: str) -> Any:
    """Return the unit that `part` names as CFITSIO does: 4, SCI or SCI,2."""
    name, _, version = (word.strip() for word in part.partition(","))
    try:
        if version:
            return units[name, int(version)]
        return units[int(name) if name.isdecimal() else name]
    except (LookupError, ValueError):
        names = " ".join(f"[{name_of(unit, units)}]" for unit in units)
        raise ValueError(f"it has no extension [{part}], only {names}") from None


def name_of(unit: Any, units: Any) -> str:
    """Undo `named`."""
    namesakes = [other.ver for other in units if other.name == unit.name]
    if not unit.name or namesakes.count(unit.ver) > 1:
        return str(units.index(unit))
    return f"{unit.name},{unit.ver}" if len(namesakes) > 1 else unit.name


def _steps(header: Any) -> NDArray[np.float64]:
    """Return how far each coordinate moves with each axis, or 0 if the header does not say."""

    def step(i: int, j: int) -> float:
        scaled = header.get(f"CDELT{i}", 0) * header.get(f"PC{i}_{j}", i == j)
        return header.get(f"CD{i}_{j}", scaled)

    return np.array([[step(i, j) for j in (1, 2)] for i in (1, 2)], float)


def _corner(header: Any) -> NDArray[np.float64]:
    """Return roughly where the first pixel lies on the sky."""
    place, pixel = ([header.get(f"{key}{i}", 0) for i in (1, 2)] for key in ("CRVAL", "CRPIX"))
    return np.array(place, float) - _steps(header) @ pixel


def _is_band(unit: Any, first: Any) -> bool:
    """Say whether a unit shows the same sky as the first, as through another filter."""
    ours, theirs = first.header, unit.header
    if unit.shape != first.shape or _DETECTOR.match(unit.name):
        return False
    if any(key in ours and key in theirs and ours[key] != theirs[key] for key in _DETECTOR_KEYS):
        return False
    if "CRVAL1" in ours and "CRVAL1" in theirs:
        apart = np.abs(_corner(ours) - _corner(theirs)).max()
        if apart > _SAME_SKY * np.abs(_steps(ours)).max():
            return False
    other_filter = ours.get("FILTER") != theirs.get("FILTER")
    return not unit.name or unit.name != first.name or other_filter


def sorted_out(images: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the bands of the first image, and the other images.

    Planes of errors, weights and flags are neither, unless the file has nothing else.
    """
    first, *rest = [unit for unit in images if not _ABOUT_AN_IMAGE.search(unit.name)] or images
    bands = [unit for unit in rest if _is_band(unit, first)]
    return [first, *bands], [unit for unit in rest if unit not in bands]
