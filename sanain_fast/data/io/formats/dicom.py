"""DICOM through pydicom: an image, or a volume of the frames of one file or of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import pixels, stacking
from sanain_fast.data.io.libraries import science
from sanain_fast.data.io.raster import Raster, check_size
from sanain_fast.data.io.stacking import Frame, Place

NAME = "DICOM"
SUFFIXES = (".dcm", ".dicom", ".ima")
_CALIBRATED = ("CT", "PT", "NM")  # modalities whose values are densities, activities or counts

# Is given a file's stored [frames, rows, columns, samples] and its attributes.
ColourRule = Callable[[NDArray[Any], Any], NDArray[Any]]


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


def number(facts: Any) -> int:
    return int(facts.get("InstanceNumber") or 0)


def dots_per_inch(facts: Any) -> tuple[float, float] | None:
    """Return the resolution across and down an image, if its header gives one."""
    spacing = facts.get("PixelSpacing") or facts.get("ImagerPixelSpacing")
    if np.size(spacing) != 2 or min(spacing) <= 0:
        return None
    return 25.4 / spacing[1], 25.4 / spacing[0]


def is_scout(facts: Any) -> bool:
    """Say whether it is the overview on which a scan was planned."""
    return "LOCALIZER" in (facts.get("ImageType") or ())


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
    import_module("sanain_fast.data.io.dicom_codecs")  # which adds its decoders to pydicom's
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
        found.append(Frame(values, gaps, place(facts, index), number(facts)))
    return found


def stacked(slices: Sequence[Frame], rule: ColourRule) -> Raster:
    return stacking.stacked(slices, blend=rule is not labels)


def read(path: Path, rule: ColourRule = sample) -> Raster:
    facts = header(path)
    check_size(sides := shape(facts), sides[1] * sides[2])
    found = frames(path, facts, rule)
    return stacked(found, rule) if len(found) > 1 else stacking.single(found[0])


def read_labels(path: Path) -> Raster:
    return replace(read(path, labels), palette=palette(header(path)))
