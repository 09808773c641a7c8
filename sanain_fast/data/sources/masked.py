"""A data set of images or volumes with a mask each, however they were listed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.dataset import Data, Request
from sanain_fast.data.io import formats, outlines
from sanain_fast.data.io.formats import dicom, metaimage, nifti, nrrd
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.reading import Reading
from sanain_fast.data.masks import census, drawn, meaning, regions
from sanain_fast.data.masks.census import Census
from sanain_fast.data.masks.legend import Legend, stored_codes
from sanain_fast.data.masks.patches import MaskSplit
from sanain_fast.data.masks.regions import Regions
from sanain_fast.data.preprocess import fitting
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.preprocess.survey import Survey, agreed, survey
from sanain_fast.data.sources import pairs
from sanain_fast.data.sources.files import Entry
from sanain_fast.data.threads import each

_SCANS = (nifti.NAME, dicom.NAME, nrrd.NAME, metaimage.NAME)
_MEASURED = 48  # masks, evenly chosen, show how the values lie
_RICHEST = 8  # and so do those with the most values


class Listing(NamedTuple):
    """The pairs of one split, by column. The images and masks are all paths, or all arrays."""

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

    def place(self, at: int) -> object:
        """Return what an error's message calls a pair."""
        return self.images[at] if isinstance(self.images, Sequence) else self.names[at]


@dataclass(frozen=True)
class _Reader:
    """Opens the pairs of one set."""

    request: Request
    reading: Reading
    legend: Legend | None  # if it is known before the masks' values are

    def rasters(self, listing: Listing, at: int) -> tuple[Raster, Raster]:
        """Return an arranged image, and its mask on the same grid."""
        read, legend = self.request.preprocessing, self.legend or Legend(())
        stored = listing.images[at]
        image = self.reading(stored) if isinstance(stored, Path) else Raster(stored)
        with naming(listing.place(at)):
            image = image.arranged(self.request.axes, read.channels if read else None)
            return image, legend.opened(listing.masks[at], image, listing.mask_names[at])

    def look(self, listing: Listing, at: int) -> tuple[Survey, Census]:
        (image, mask), hints = self.rasters(listing, at), self.request.hints
        with naming(listing.place(at)):
            found, legend = survey(image, hints.no_data), self.legend or Legend
            return found, legend.census(mask, listing.mask_names[at], listing.names[at])

    def regions(
        self, listings: Sequence[Listing], masks: Sequence[Census], by_colour: bool
    ) -> Regions:
        """Measure some of the `masks`, which are those of the listings in turn."""
        places = [(listing, at) for listing in listings for at in range(len(listing.names))]

        def measure(number: int) -> Regions:
            image, mask = (raster.thinned() for raster in self.rasters(*places[number]))
            return regions.measured(number, stored_codes(mask, by_colour), image)

        richest = np.argsort([-len(mask.counts) for mask in masks], kind="stable")[:_RICHEST]
        chosen = np.union1d(np.linspace(0, len(masks) - 1, _MEASURED).astype(int), richest)
        return Regions.joined(list(each(measure, chosen.tolist(), "measuring masks")))


def _of_outlines(request: Request, listed: Mapping[str, Listing]) -> Legend | None:
    """Return a new run's legend if its masks are outlines, which name their own classes."""
    masks = [
        mask for some in listed.values() if isinstance(some.masks, list) for mask in some.masks
    ]
    if not any(drawings := [*map(outlines.is_drawing, masks)]):
        return None
    if not all(drawings):
        one, other = (masks[drawings.index(each)] for each in (True, False))
        raise ValueError(f"{one} holds outlines, but {other} is a picture; save all masks alike")
    (names, most), separate = drawn.names_in(masks), request.hints.separate
    if most == 0 or len(names) >= census.MAX_CLASSES:
        held = f"{len(names):,} classes" if most else "no outline"
        raise ValueError(f"{request.path}: the masks, such as {masks[0]}, hold {held}")
    if separate or (separate is None and len(names) < 2 and most > 1):
        return Legend((0, 1), "objects", separates=True)
    return (
        Legend([*range(len(names) + 1)], outline_names=names)
        if names
        else Legend((0, 1), "objects")
    )


def _legend(
    reader: _Reader,
    listed: Mapping[str, Listing],
    censuses: Mapping[str, Sequence[Census]],
    names: Mapping[str, str],
) -> tuple[Legend, list[str]]:
    """Read the masks of all splits as one set, and return the notes on that."""
    if (stored := reader.request.hints.legend) and not stored.adapts:
        return stored, []
    if reader.legend and not stored:
        filled = (
            "each is one object" if reader.legend.separates else "each is filled with its class"
        )
        return reader.legend, [f"the masks are outlines, and {filled}"]
    every = [mask for some in censuses.values() for mask in some]
    by_colour = stored.by_colour if stored else census.colours_are_labels(every)
    training = censuses.get("train", every)
    if by_colour:
        every, training = ([mask.by_colour() for mask in some] for some in (every, training))
    evidence = meaning.Evidence(
        every,
        training,
        cache(lambda: reader.regions([listed[name] for name in censuses], every, by_colour)),
        names,
        reader.request.hints.unlabelled_value,
        reader.request.hints.separate,
    )
    if stored:
        return meaning.adapted(stored, evidence), []
    legend, notes = meaning.decided(evidence)
    return replace(legend, by_colour=by_colour), notes


def _is_scan(image: object) -> bool:
    """Say whether it is a medical volume, which is read in the body's own orientation."""
    if not isinstance(image, Path):
        return False
    return image.is_dir() or getattr(formats.of(image), "NAME", "") in _SCANS


def _class_names(request: Request) -> dict[str, str]:
    """Read the dataset.json in the data's folder, or beside its table or .npz."""
    if request.path and request.path.is_dir():
        return pairs.class_names(request.path)
    if request.path is None or not (request.hints.legend or Legend).adapts:
        return {}
    return pairs.class_names(request.path.parent)


def gathered(request: Request, listed: Mapping[str, Listing], channel_files: int = 1) -> Data:
    """Decode every pair, so that a bad one shows at once. `channel_files` is as in `Reading`."""
    hints, read = request.hints, request.preprocessing
    reading = read.reading if read else Reading(channel_files=channel_files)
    if channel_files not in (1, reading.channel_files):
        raise ValueError(
            f"{request.path}: each sample has {channel_files} channel files, but those that the "
            f"model was trained on had {reading.channel_files}"
        )
    reader = _Reader(request, reading, hints.legend or _of_outlines(request, listed))
    names = _class_names(request)
    surveys, censuses = {}, {}
    for name, listing in sorted(listed.items()):
        found = each(partial(reader.look, listing), range(len(listing.names)), "checking masks")
        surveys[name], censuses[name] = zip(*found, strict=True)
    main = "train" if "train" in listed else min(listed)
    with naming(request.path):
        legend, notes = _legend(reader, listed, censuses, names)
        if read is None:
            alike = iter(agreed([sample for some in surveys.values() for sample in some]))
            surveys = {name: tuple(next(alike) for _ in some) for name, some in surveys.items()}
            named = [x for n in surveys for x in zip(listed[n].names, surveys[n], strict=True)]
            read = replace(fitting.patched(named, request.size, hints.patch), reading=reading)
            notes += fitting.described(read, surveys[main])
    splits = {
        name: MaskSplit(
            listed[name].images,
            np.array([legend.counts(mask) for mask in censuses[name]], np.int64),
            read=read,
            names=listed[name].names,
            groups=listed[name].groups,
            surveys=None if request.preprocessing else surveys[name],
            masks=listed[name].masks,
            legend=legend,
        )
        for name in surveys
    }
    volumes = len(read.size) == 3
    headline = f"{sum(map(len, splits.values())):,} {'volumes' if volumes else 'images'} with masks"
    if channel_files > 1:
        headline += f", each from {channel_files} channel files"
    return Data(
        splits,
        legend.names if legend.outline_names else tuple(names.get(n, n) for n in legend.names),
        read,
        (headline, *notes),
        {"pose": "learned"} if volumes and _is_scan(listed[main].images[0]) else {},
        targets="mask",
        facts={"legend": asdict(legend)},
    )


def load(request: Request, root: Path) -> Data:
    """Read a tree in which `pairs.folders` finds some."""
    folders = pairs.folders(root)
    found = {name: pairs.paired(root, pair, request.axes) for name, pair in folders.items()}
    if not found:
        raise ValueError(
            f"{root}: found no folder of images beside one of masks, such as images and masks, "
            "images and labels, or imagesTr and labelsTr"
        )
    listed = {name: Listing.of(some.entries) for name, some in found.items()}
    data = gathered(request, listed, max(some.channel_files for some in found.values()))
    if unused := [path for some in found.values() for path in some.unused]:
        spare = f"{len(unused):,} masks have no image, such as {unused[0]}"
        return replace(data, warnings=(*data.warnings, spare))
    return data
