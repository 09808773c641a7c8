"""Finding each image's mask in a tree such as images/ beside masks/."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from sanain_fast.data.io import channel_files, formats, outlines
from sanain_fast.data.io.tree import composed, entries, subfolders
from sanain_fast.data.io.walking import files_under
from sanain_fast.data.sources.files import Entry
from sanain_fast.data.splits.split_names import one_each, split_of

_FOLDER = re.compile(r"(?:(images?|imgs?)|masks?|labels?|annotations?)(tr|ts)?", re.I)
_MASK_ENDING = re.compile(r"[_\-.](masks?|labels?|seg|segmentation|gt)$", re.I)
_DRAWING_ENDING = re.compile(r"[_\-.](rois?|roiset|outlines|annotations?|objects)$", re.I)

Folders = tuple[Path, Path]  # of the images and of their masks


def _drawn_in_place(folder: Path) -> bool:
    """Say whether it holds only files, with outlines beside the images, as LabelMe leaves them."""
    if subfolders(folder):
        return False
    files = list(entries(folder))
    drawn = {sample_name(drawing_stem(path)) for path in files if outlines.is_drawing(path)}
    return any(formats.stem(path) in drawn for path in files if formats.by_name(path))


def drawing_stem(path: Path) -> str:
    """Its name may have the image's suffix too, as in a.tif.geojson."""
    return formats.stem(Path(_DRAWING_ENDING.sub("", path.stem) or path.stem))


def _side_by_side(folder: Path) -> dict[str, Folders]:
    """Return the pairs among a folder's own subfolders, by split."""
    if _drawn_in_place(folder):
        return {"train": (folder, folder)}
    found: dict[tuple[str, bool], Path] = {}
    for each in subfolders(folder):
        if match := _FOLDER.fullmatch(each.name):
            key = ("test" if (match[2] or "").lower() == "ts" else "train", bool(match[1]))
            if found.setdefault(key, each) != each:
                raise ValueError(f"{found[key]} and {each} hold the same kind of file; keep one")
    paired = [split for split, images in found if images and (split, False) in found]
    return {split: (found[split, True], found[split, False]) for split in paired}


def _by_split(folder: Path) -> dict[str, Path]:
    return one_each({each: split_of(each.name) for each in subfolders(folder)})


def folders(root: Path) -> dict[str, Folders]:
    """Return each split's two folders, or nothing if the tree is of another kind."""
    if found := _side_by_side(root):
        images, masks = found.get("train") or found["test"]
        inner, theirs = _by_split(images), _by_split(masks)
        return {split: (inner[split], theirs[split]) for split in inner if split in theirs} or found
    within = {split: _side_by_side(folder) for split, folder in _by_split(root).items()}
    return {split: pair["train"] for split, pair in within.items() if "train" in pair}


def _stems(folder: Path, axes: int | None, drawings: bool = False) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in files_under(folder, axes):
        if outlines.is_drawing(path) if drawings else path.is_dir() or formats.of(path):
            stem = drawing_stem(path) if drawings else formats.stem(path)
            key = composed((path.relative_to(folder).parent / stem).as_posix())
            if found.setdefault(key, path) != path:
                raise ValueError(f"{found[key]} and {path} have the same name; keep one")
    return found


def sample_name(mask_stem: str) -> str:
    """Return a mask's name without an ending such as _mask."""
    return _MASK_ENDING.sub("", mask_stem)


def _samples(images: Mapping[str, Path], masks: Collection[str]) -> dict[str, dict[int, Path]]:
    """Return each sample's files by channel. An image with a mask of its own is a whole sample."""
    samples: dict[str, dict[int, Path]] = {}
    for key, path in images.items():
        name, channel = channel_files.parted(key)
        if channel is None or key in masks or name not in masks or name in images:
            name, channel = key, 0
        samples.setdefault(name, {})[channel] = path
    return samples


class Paired(NamedTuple):
    """Each entry's label is its mask's path. `channel_files` is as in `Reading`."""

    entries: list[Entry]
    channel_files: int
    unused: list[Path]  # the masks that have no image


def paired(root: Path, pair: Folders, axes: int | None) -> Paired:
    """Find the one mask of each sample."""
    images, pictures = _stems(pair[0], axes), {} if pair[0] == pair[1] else _stems(pair[1], axes)
    masks = pictures or _stems(pair[1], axes, drawings=True)
    if not images:
        raise ValueError(f"{pair[0]}: found no images")
    candidates: dict[str, list[Path]] = {}
    for key, path in masks.items():
        candidates.setdefault(key if key in images else sample_name(key), []).append(path)
    samples = _samples(images, candidates)
    count = 1 + max(channel for files in samples.values() for channel in files)
    found = []
    for name, files in samples.items():
        image = files[min(files)]
        if name not in candidates:
            expected = pair[1] / image.relative_to(pair[0])
            raise ValueError(f"{image} has no mask: there is no {expected}, in any format")
        mask, *others = candidates.pop(name)
        case, channel = channel_files.parted(name)
        if channel == 0 and case not in images:  # both case and case_0000 may name its mask
            others += candidates.get(case, [])
        if others:
            raise ValueError(f"{image} has two masks, {mask} and {others[0]}; keep the true one")
        if lacking := set(range(count)) - files.keys():
            raise ValueError(f"{image} lacks its channel {name}_{min(lacking):04}")
        found.append(Entry(image, composed(image.relative_to(root).as_posix()), str(mask)))
    return Paired(found, count, sorted(path for some in candidates.values() for path in some))


def class_names(folder: Path) -> dict[str, str]:
    """Return the name of each value, from the Decathlon's or nnU-Net's dataset.json."""
    path, names = folder / "dataset.json", {}
    try:
        labels = json.loads(path.read_bytes()).get("labels", {}) if path.is_file() else {}
        if not isinstance(labels, dict):  # another program's file of that name
            return {}
        for key, value in labels.items():
            if key.isdecimal():
                names[key] = str(value)
            elif isinstance(value, list):  # a region of several classes, which keep their numbers
                names = {str(each): str(each) for each in value} | names
            else:
                names[str(value)] = key
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path}: cannot read its labels: {error}") from None
    return names
