"""DICOM through pydicom: an image, or a volume of the frames of one file or of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data import anatomy, pixels
from sanain_fast.data.libraries import science
from sanain_fast.data.raster import Raster, check_size

NAME = "DICOM"
SUFFIXES = (".dcm", ".dicom", ".ima")
_TO_RAS = np.diag([-1.0, -1.0, 1.0])  # DICOM's axes run to the left, the back and the top
_UNEVEN = 0.1  # of a step between slices
_SAME_DIRECTION = 1e-3
_CALIBRATED = ("CT", "PT", "NM")  # modalities whose values are densities, activities or counts

# Is given a file's stored [frames, rows, columns, samples] and its attributes.
ColourRule = Callable[[NDArray[Any], Any], NDArray[Any]]


class Place(NamedTuple):
    """Where a frame lies in the patient."""

    corner: NDArray[np.float64]
    directions: NDArray[np.float64]  # down the rows, and along them
    spacing: NDArray[np.float64]  # likewise

    def parallel(self, other: "Place") -> bool:
        return np.allclose(self.directions, other.directions, atol=_SAME_DIRECTION)


class Frame(NamedTuple):
    values: NDArray[Any]  # [rows, columns, bands]
    missing: NDArray[np.bool_]
    place: Place | None


def holds(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def header(path: Path) -> Any:
    """Return a file's attributes without its pixels."""
    with path.open("rb") as file:
        if not holds(file.read(132)):
            raise ValueError("it lacks the standard header, with DICM at byte 128")
    return science("pydicom").dcmread(path, stop_before_pixels=True)


def shape(facts: Any) -> list[int]:
    """Return the frames, rows, columns and samples that a header announces."""
    if not (facts.get("Rows") and facts.get("Columns")):
        raise ValueError("it holds no image")
    count = int(facts.get("NumberOfFrames") or 1)
    return [count, facts.Rows, facts.Columns, facts.get("SamplesPerPixel") or 1]


def _group(facts: Any, frame: int, name: str) -> Any:
    """Return the attributes of one frame: its own group's, the shared group's or the file's."""
    for kind, index in (("PerFrame", frame), ("Shared", 0)):
        groups = facts.get(f"{kind}FunctionalGroupsSequence") or ()
        if index < len(groups) and groups[index].get(name):
            return groups[index].get(name)[0]
    return facts


def place(facts: Any, frame: int = 0) -> Place | None:
    position = _group(facts, frame, "PlanePositionSequence")
    if position is facts and int(facts.get("NumberOfFrames") or 1) > 1:
        return None  # only the first frame's is given
    corner = position.get("ImagePositionPatient")
    cosines = _group(facts, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    spacing = _group(facts, frame, "PixelMeasuresSequence").get("PixelSpacing") or (1, 1)
    if not (corner and cosines):
        return None
    directions = np.array(cosines, float).reshape(2, 3)[::-1]
    return Place(np.array(corner, float), directions, np.array(spacing, float))


def shown(stored: NDArray[Any], dataset: Any) -> NDArray[Any]:
    """Apply the palette or the polarity."""
    colour_space = dataset.get("PhotometricInterpretation")
    if colour_space == "PALETTE COLOR":
        return science("pydicom.pixels").apply_color_lut(stored[..., 0], dataset)[..., :3]
    if colour_space == "MONOCHROME1":
        return pixels.inverted(stored, dataset.get("BitsStored", 0))
    return stored


def sample(stored: NDArray[Any], dataset: Any) -> NDArray[Any]:
    """Keep measurements. Radiographs come in both polarities, and are brought to one."""
    measured = dataset.get("Modality") in _CALIBRATED or stored.dtype.kind == "f"
    return stored if measured else shown(stored, dataset)


def labels(stored: NDArray[Any], dataset: Any) -> NDArray[Any]:
    return stored


def palette(facts: Any) -> NDArray[np.uint8] | None:
    """Return the colour of each stored value, if the file has a palette."""
    if facts.get("PhotometricInterpretation") != "PALETTE COLOR":
        return None
    values = np.arange(2**facts.BitsStored, dtype=np.uint16)
    colours = science("pydicom.pixels").apply_color_lut(values, facts)[:, :3]
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def frames(path: Path, facts: Any, rule: ColourRule) -> list[Frame]:
    library = science("pydicom.pixels")
    count, rows, columns, samples = shape(facts)
    dataset = science("pydicom").dcmread(path)
    stored = library.pixel_array(dataset).reshape(count, rows, columns, samples)
    missing = np.zeros(stored.shape, bool)
    if (padding := facts.get("PixelPaddingValue")) is not None and samples == 1:
        ends = np.array([padding, facts.get("PixelPaddingRangeLimit", padding)])
        low, high = sorted(ends.astype(stored.dtype))  # a signed one is often tagged unsigned
        missing = (low <= stored) & (stored <= high)

    found = []
    for index, values in enumerate(rule(stored, dataset)):
        scale = _group(dataset, index, "PixelValueTransformationSequence")
        rescaled = (scale.get("RescaleSlope") or 1) != 1 or scale.get("RescaleIntercept")
        if values.shape[-1] == 1 and (rescaled or scale.get("ModalityLUTSequence")):
            values = library.apply_modality_lut(values, scale)
        gaps = np.broadcast_to(missing[index], values.shape)
        found.append(Frame(values, gaps, place(facts, index)))
    return found


def _along(places: Sequence[Place]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the order of the slices, and the step from one to the next."""
    if not all(places[0].parallel(other) for other in places):
        raise ValueError("its slices are not parallel")
    corners = np.array([each.corner for each in places])
    heights = corners @ np.cross(*places[0].directions)
    order = heights.argsort()
    gaps = np.diff(heights[order])
    if gaps.min() <= _UNEVEN * gaps.mean():
        raise ValueError("several slices lie at one position, as in a series over time or echoes")
    if np.ptp(gaps) > _UNEVEN * gaps.mean():
        raise ValueError(
            f"its slices are from {gaps.min():g} to {gaps.max():g} mm apart; is one missing?"
        )
    return order, (corners[order[-1]] - corners[order[0]]) / len(gaps)


def stacked(slices: Sequence[Frame]) -> Raster:
    """Return the volume of these frames: by their places or, if they have none, in this order."""
    values = np.stack([each.values for each in slices])
    missing = np.stack([each.missing for each in slices])
    places = [each.place for each in slices if each.place]
    if len(places) < len(slices):
        return Raster(values, 3, missing)
    order, step = _along(places)
    steps = np.stack([step, *(places[0].directions * places[0].spacing[:, None])], 1)
    affine = np.eye(4)
    affine[:3] = _TO_RAS @ np.column_stack([steps, places[order[0]].corner])
    return anatomy.oriented(values[order], affine, missing[order])


def read(path: Path, rule: ColourRule = sample) -> Raster:
    facts = header(path)
    check_size(sides := shape(facts), sides[1] * sides[2])
    found = frames(path, facts, rule)
    return stacked(found) if len(found) > 1 else Raster(found[0].values, 2, found[0].missing)


def read_labels(path: Path) -> Raster:
    return replace(read(path, labels), palette=palette(header(path)))
