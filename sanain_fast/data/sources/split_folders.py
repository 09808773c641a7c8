"""Which folders of a tree are splits, and which are classes."""

from pathlib import Path

from sanain_fast.data.io import formats
from sanain_fast.data.io.tree import composed, subfolders
from sanain_fast.data.io.walking import files_under
from sanain_fast.data.splits import split_names

Tree = dict[str, list[tuple[str, Path]]]  # for each split, the classes' names and folders


def classes_in(folder: Path) -> list[tuple[str, Path]]:
    return [(composed(each.name), each) for each in subfolders(folder)]


def _named(folders: list[Path]) -> dict[Path, str]:
    """Find the splits' names, with pairs such as seg_train and seg_test."""
    parts = {folder: split_names.parted(folder.name) for folder in folders}
    mentioned = {(split, rest) for split, rest in parts.values() if split}
    return {
        folder: split
        for folder, (split, rest) in parts.items()
        if split
        and (split_names.split_of(folder.name) or sum(rest == other for _, other in mentioned) > 1)
    }


def _unwrapped(folder: Path) -> Path:
    """Skip the second folder that unpacking often leaves, as in train/train/cat."""
    inside = subfolders(folder)
    return inside[0] if [each.name for each in inside] == [folder.name] else folder


def _holds_samples(folder: Path) -> bool:
    return any(map(formats.of, files_under(folder, 2)))


def _splits_within_classes(root: Path) -> Tree:
    """Read a tree such as cat/train and cat/test, or return nothing if it is not one."""
    found: Tree = {}
    for name, folder in classes_in(root):
        named = _named(inside := subfolders(folder))
        if not inside or len(named) < len(inside):
            return {}
        for split, part in split_names.one_each(named).items():
            found.setdefault(split, []).append((name, part))
    return found if len(found) > 1 else {}


def tree_of(root: Path, plain: bool, notes: list[str]) -> Tree:
    """Find the splits and their classes, or refuse a tree that can be read in two ways.

    Only a folder that holds class folders is a split, so a class may be named "train".
    """
    folders = subfolders(root)
    if plain:
        named = {f: name for f in folders if (name := split_names.PLAIN.get(f.name.lower()))}
    else:
        named = _named(folders)
    splits = split_names.one_each(
        {folder: name for folder, name in named.items() if subfolders(folder)}
    )
    others = [folder for folder in folders if folder not in splits.values()]
    if not plain:
        as_classes = f"if they are classes, give --data folder-classes:{root}"
        if not splits and len(named) == len(folders) and len(set(named.values())) > 1:
            raise ValueError(
                f"{root}: {' and '.join(folder.name for folder in named)} are named like splits, "
                f"but hold no class folders; list the files and labels in a table or, {as_classes}"
            )
        rivals = [f for f in others if len(splits) == 1 and f not in named and _holds_samples(f)]
        if rivals:
            (split,) = splits.values()
            raise ValueError(
                f"{root}: {split.name} is named like a split, but {rivals[0].name} is not; "
                f"{as_classes}, or else --data {split}"
            )
        if not splits and (within := _splits_within_classes(root)):
            return within
        splits = {name: _unwrapped(folder) for name, folder in splits.items()}
    if splits:
        notes += [f"ignored {folder}: it is not a split with class folders" for folder in others]
    return {name: classes_in(folder) for name, folder in (splits or {"train": root}).items()}
