"""A folder with one subfolder a class, perhaps under `train`, `val` and `test`, or one of masks."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from sanain_fast.data.dataset import Data, Request
from sanain_fast.data.io import formats
from sanain_fast.data.io.formats import picture
from sanain_fast.data.io.tree import composed, entries
from sanain_fast.data.io.walking import by_type, files_under
from sanain_fast.data.sources import masked, pairs
from sanain_fast.data.sources.files import Entry, gathered
from sanain_fast.data.sources.split_folders import classes_in, tree_of

_PLAIN_SUFFIXES = {*picture.SUFFIXES, ".tif", ".tiff"}


def _listing(
    request: Request, root: Path, classes: list[tuple[str, Path]], skipped: list[Path]
) -> list[Entry]:
    found = []
    for label, folder in sorted(classes, key=lambda pair: pair[0]):
        for path in files_under(folder, request.axes):
            if request.hints.plain:
                sample = path.suffix.lower() in _PLAIN_SUFFIXES
            else:
                sample = formats.of(path) is not None or path.is_dir()
            if sample:
                found.append(Entry(path, composed(path.relative_to(root).as_posix()), label))
            else:
                skipped.append(path)
    if not found:
        folder = classes[0][1].parent if classes else root
        unread = f"; not read: {by_type(skipped)}" if skipped else ""
        raise ValueError(
            f"{folder}: found no images in class folders, as in {folder}/cat/1.png{unread}"
        )
    return found


def load(request: Request, only_classes: bool = False) -> Data:
    root = request.path
    if root is None or not root.is_dir():
        raise ValueError(f"--data folder:PATH needs a folder, got {root or 'none'}")
    targets = request.hints.targets
    if targets == "mask" or (targets is None and not only_classes and pairs.folders(root)):
        return masked.load(request, root)
    notes: list[str] = []
    tree = (
        {"train": classes_in(root)} if only_classes else tree_of(root, request.hints.plain, notes)
    )
    parents = sorted({root, *(folder.parent for each in tree.values() for _, folder in each)})
    skipped = [path for parent in parents for path in entries(parent) if not path.is_dir()]
    listed = {name: _listing(request, root, classes, skipped) for name, classes in tree.items()}
    classes = tuple(sorted({label for each in tree.values() for label, _ in each}))
    if skipped:
        notes.append(f"files skipped, not samples in a class folder: {by_type(skipped)}")
    if request.preprocessing is None and "train" in listed:
        for name in sorted({*classes} - {entry.label for entry in listed["train"]}):
            folder = dict(tree["train"]).get(name, root / name)
            raise ValueError(f"{folder}: the class has no images to train on")
    data = gathered(request, listed, classes)
    return replace(data, notes=(*notes, *data.notes))


load_classes = partial(load, only_classes=True)
