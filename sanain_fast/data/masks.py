"""A data set of images or volumes with a mask each, however they were listed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data import fitting, formats, legend, pairs
from sanain_fast.data.alignment import aligned
from sanain_fast.data.dataset import Data, Request
from sanain_fast.data.files import Entry
from sanain_fast.data.formats import dicom, nifti, picture
from sanain_fast.data.legend import Census, Legend
from sanain_fast.data.patches import MaskSplit, mask_raster
from sanain_fast.data.preprocessing import naming
from sanain_fast.data.raster import Raster, dimensions
from sanain_fast.data.survey import Survey, survey
from sanain_fast.data.threads import each

_MANY_CLASSES = 30


class Pair(NamedTuple):
    """`image` and `mask` are both paths, or both arrays."""

    image: Any
    mask: Any
    name: str
    mask_name: str


class Listing(NamedTuple):
    """The pairs of one split, by column."""

    images: Any
    masks: Any
    names: Sequence[str]
    mask_names: Sequence[str]
    groups: NDArray[np.str_] | None = None

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Listing":
        """Take files whose labels are their masks' paths."""
        images, names, masks, groups = zip(*entries, strict=True)
        grouped = None if groups[0] is None else np.array(groups)
        return cls(images, [*map(Path, masks)], names, masks, grouped)

    def pair(self, index: int) -> Pair:
        return Pair(*(column[index] for column in self[:4]))


def _census(pair: Pair, image: Raster) -> Census:
    shape = image.values.shape[:-1]
    mask = mask_raster(pair.mask, shape, pair.mask_name)
    mask = aligned(image, mask, pair.mask_name)
    if mask.values.shape[:-1] != shape:
        raise ValueError(
            f"it is {dimensions(shape)}, but its mask {pair.mask_name} is "
            f"{dimensions(mask.values.shape[:-1])}"
        )
    with naming(f"its mask {pair.mask_name}"):
        soft = legend.codes_of(mask.values)
    codes = legend.hardened(soft)
    found, counts = np.unique(codes, return_counts=True)
    if len(found) > legend.MAX_CLASSES:
        raise legend.too_many(f"its mask {pair.mask_name} has", len(found))
    places = None
    if isinstance(pair.mask, Path) and (palette := picture.palette(pair.mask)) is not None:
        places = {code: at for at, code in [*enumerate(legend.codes_of(palette).tolist())][::-1]}
    tally = dict(zip(found.tolist(), counts.tolist(), strict=True))
    return Census(pair.mask_name, pair.name, tally, places, codes is not soft)


def _look(request: Request, listing: Listing, index: int) -> tuple[Survey, Census]:
    pair = listing.pair(index)
    raster = formats.read(pair.image) if isinstance(pair.image, Path) else Raster(pair.image)
    with naming(pair.image if isinstance(pair.image, Path) else pair.name):
        channels = request.preprocessing.channels if request.preprocessing else None
        raster = raster.arranged(request.axes, channels)
        return survey(raster, request.hints.no_data), _census(pair, raster)


def _is_scan(image: object) -> bool:
    """Say whether it is a medical volume, which is read in the body's own orientation."""
    if not isinstance(image, Path):
        return False
    return image.is_dir() or getattr(formats.of(image), "NAME", "") in (nifti.NAME, dicom.NAME)


def _remarks(key: Legend, masks: Sequence[Census]) -> tuple[list[str], list[str]]:
    notes, warnings = [], []
    if key.void is not None:
        notes.append("mask pixels of 255 are unlabelled, and neither trained on nor scored")
    if soft := [mask.name for mask in masks if mask.softened]:
        notes.append(f"{len(soft):,} masks have grey edges and are cut at half, such as {soft[0]}")
    if len(key.codes) > _MANY_CLASSES:
        warnings.append(
            f"the masks have {len(key.codes)} values, and each is taken as a class; "
            "if they number the objects, give all objects of a class one value"
        )
    return notes, warnings


def gathered(
    request: Request, listed: Mapping[str, Listing], names: Mapping[str, str] | None = None
) -> Data:
    """Decode every pair, so that a bad one shows at once. `names` are those of the values."""
    hints, read = request.hints, request.preprocessing
    surveys, censuses = {}, {}
    for name, listing in sorted(listed.items()):
        found = each(partial(_look, request, listing), range(len(listing.names)), "checking masks")
        surveys[name], censuses[name] = zip(*found, strict=True)
    main = "train" if "train" in listed else min(listed)
    with naming(request.path):
        key = Legend(**hints.facts["legend"]) if hints.facts else Legend.of(censuses[main])
        if read is None:
            named = [x for n in surveys for x in zip(listed[n].names, surveys[n], strict=True)]
            read = fitting.patched(named, request.size, hints.patch)
    splits = {
        name: MaskSplit(
            listed[name].images,
            np.array([key.counts(census) for census in censuses[name]], np.int64),
            read=read,
            names=listed[name].names,
            groups=listed[name].groups,
            surveys=None if request.preprocessing else surveys[name],
            masks=listed[name].masks,
            legend=key,
        )
        for name in surveys
    }
    notes, warnings = _remarks(key, [mask for some in censuses.values() for mask in some])
    if request.preprocessing is None:
        notes += fitting.described(read, surveys[main])
    volumes = len(read.size) == 3
    count = sum(map(len, splits.values()))
    return Data(
        splits,
        tuple((names or {}).get(name, name) for name in key.names),
        read,
        (f"{count:,} {'volumes' if volumes else 'images'} with masks", *notes),
        {"pose": "learned"} if volumes and _is_scan(listed[main].images[0]) else {},
        tuple(warnings),
        targets="mask",
        facts={"legend": asdict(key)},
    )


def load(request: Request, root: Path) -> Data:
    """Read a tree in which `pairs.folders` finds some."""
    unused: list[Path] = []
    listed = {
        name: Listing.of(pairs.entries(root, pair, request.axes, unused))
        for name, pair in pairs.folders(root).items()
    }
    if not listed:
        raise ValueError(
            f"{root}: found no folder of images beside one of masks, such as images and masks, "
            "images and labels, or imagesTr and labelsTr"
        )
    data = gathered(request, listed, pairs.class_names(root))
    spare = [f"{len(unused):,} masks have no image, such as {path}" for path in unused[:1]]
    return replace(data, warnings=(*data.warnings, *spare))
