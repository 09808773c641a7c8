"""A folder with one subfolder a class, perhaps under `train`, `val` and `test`."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from tqdm import tqdm

from sanain_fast.data import images
from sanain_fast.data.dataset import IN_MEMORY_BYTES, SPLIT_NAMES, Data, Request, Split
from sanain_fast.data.preprocessing import FULL_SCALE, Preprocessing, scaled, span

_STRAYS = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}
T = TypeVar("T")


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS may store "é" as two characters


def _entries(folder: Path) -> list[Path]:
    names = [name for name in os.listdir(folder) if name[0] != "." and name.lower() not in _STRAYS]
    return [folder / name for name in sorted(names, key=_composed)]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files at any depth, in a fixed order, without hidden and system ones."""
    if (real := folder.resolve()) in above:  # a link to a folder that holds it
        return
    for entry in _entries(folder):
        yield from files_under(entry, (*above, real)) if entry.is_dir() else [entry]


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _split_folders(root: Path, notes: list[str]) -> dict[str, Path]:
    """Return each split's folder. One that holds no folders is none: "train" can be a class."""
    found: dict[str, Path] = {}
    for folder in _subfolders(root):
        if (name := SPLIT_NAMES.get(folder.name.lower())) and _subfolders(folder):
            if name in found:
                raise ValueError(f"{found[name]} and {folder} are both the {name} split; keep one")
            found[name] = folder
    if found:
        others = [folder for folder in _subfolders(root) if folder not in found.values()]
        notes += [f"ignored {folder}: it is not a split with class folders" for folder in others]
    return found or {"train": root}


def _listing(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    """Return the images of each class."""
    skipped += [entry for entry in _entries(folder) if not entry.is_dir()]
    classes: dict[str, list[Path]] = {}
    for subfolder in _subfolders(folder):
        members = classes.setdefault(_composed(subfolder.name), [])
        for file in files_under(subfolder):
            (members if file.suffix.lower() in images.SUFFIXES else skipped).append(file)
    if not any(classes.values()):
        raise ValueError(f"{folder}: found no images in class folders, as in {folder}/cat/1.png")
    return classes


def _each(function: Callable[[Path], T], paths: Sequence[Path], title: str) -> Iterator[T]:
    """Map on a few threads, which Pillow's decoders allow. A fault cancels the rest."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        results = pool.map(function, paths)
        try:
            yield from tqdm(results, title, len(paths), leave=False, disable=None, delay=1)
        finally:
            pool.shutdown(cancel_futures=True)


class _Survey(NamedTuple):
    size: tuple[int, ...]
    coloured: bool
    extremes: tuple[float, ...]  # if the type does not give the scale


def _survey(path: Path) -> _Survey:
    pixels = images.read(path)
    coloured = pixels.ndim == 3 and bool((pixels != pixels[..., :1]).any())
    typed = pixels.dtype.name in FULL_SCALE
    return _Survey(pixels.shape[:2], coloured, () if typed else span(pixels, str(path)))


def _fitting(paths: Sequence[Path], longest: int | None) -> Preprocessing:
    """Decode every image, so that a bad one shows before training, and choose the input."""
    sizes, coloured, extremes = zip(*_each(_survey, paths, "checking images"), strict=True)
    # Images of mixed shapes share a square, which favours neither portraits nor landscapes.
    size = sizes[0] if len(set(sizes)) == 1 else (int(np.median(np.max(sizes, 1))),) * 2
    values = [value for pair in extremes for value in pair] or [0.0]
    low, high = min(values), max(values)
    value_range = None if (low >= 0 and high <= 1) or low == high else (low, high)
    return Preprocessing(3 if any(coloured) else 1, scaled(size, longest), value_range)


def _in_memory(split: Split, shape: tuple[int, ...]) -> Split:
    inputs = torch.empty(len(split), *shape)
    for index, x in enumerate(_each(split.read, split.items, "reading images")):
        inputs[index] = x
    return replace(split, items=inputs, read=torch.as_tensor, streams=False)


def load(request: Request, stream: bool = False) -> Data:
    root = request.path
    if root is None or not root.is_dir():
        raise ValueError(f"--data folder:PATH needs a folder, got {root or 'none'}")
    notes: list[str] = []
    skipped: list[Path] = []
    folders = _split_folders(root, notes)
    listings = {name: _listing(folder, skipped) for name, folder in folders.items()}
    classes = tuple(sorted({name for listing in listings.values() for name in listing}))
    if skipped:
        notes.append(
            f"files skipped, not images in a class folder: {len(skipped):,}, such as {skipped[0]}"
        )
    if request.preprocessing is None and "train" in listings:
        for name in classes:
            if not listings["train"].get(name):
                raise ValueError(f"{folders['train'] / name}: the class has no images to train on")

    files = {
        split: [
            (path, label) for label, name in enumerate(classes) for path in listing.get(name, ())
        ]
        for split, listing in listings.items()
    }
    everything = [path for pairs in files.values() for path, _ in pairs]
    preprocessing = request.preprocessing or _fitting(everything, request.size)
    streams = stream or 4 * len(everything) * np.prod(preprocessing.shape) > IN_MEMORY_BYTES
    notes.append(f"{len(everything):,} images, {'streamed' if streams else 'held in memory'}")
    splits = {}
    for name in sorted(files):
        paths, labels = zip(*files[name], strict=True)
        names = [_composed(path.relative_to(root).as_posix()) for path in paths]
        split = Split(paths, np.array(labels, np.int64), preprocessing, names=names, streams=True)
        splits[name] = split if streams else _in_memory(split, preprocessing.shape)
    return Data(splits, classes, preprocessing, tuple(notes))
