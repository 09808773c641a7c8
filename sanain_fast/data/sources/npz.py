"""An .npz of images or volumes with their labels."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.dataset import Data, Hints, Request, Split
from sanain_fast.data.io import arrays
from sanain_fast.data.io.raster import FULL_SCALE, Raster, axes_of, dimensions
from sanain_fast.data.preprocess.preprocessing import Preprocessing, naming, scaled, span
from sanain_fast.data.preprocess.statistics import check_channels
from sanain_fast.data.preprocess.survey import Survey, survey
from sanain_fast.data.sources import cells, grouping, masked
from sanain_fast.data.splits import split_names

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "volume", "volumes", "voxels", "data"), "samples"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
    **dict.fromkeys(("group", "groups"), "groups"),
    **dict.fromkeys(("mask", "masks"), "masks"),
}


def _parted(key: str, plain: bool) -> tuple[str | None, str]:
    if not plain:
        return split_names.parted(key)
    words, names = key.lower().split("_"), split_names.PLAIN
    split = next((names[word] for word in words if word in names), None)
    return split, "_".join(word for word in words if word not in names)


def keys_by_split(path: Path, role: str, plain: bool = False) -> dict[str, str]:
    """Find keys such as x_train, train_images, xtest and x. One that names no split is "train"."""
    found: dict[str, str] = {}
    keys = arrays.keys(path)
    for key in keys:
        split, rest = _parted(key, plain)
        split = split or "train"
        if _ROLES.get(rest) == role and found.setdefault(split, key) != key:
            raise ValueError(f"{path}: {found[split]} and {key} both hold the {split} {role}")
    if not found and role not in ("groups", "masks"):
        raise ValueError(
            f"{path}: found no {role} among the keys {keys}; "
            "name them x and y, x_train and y_train, or train_images and train_labels"
        )
    return found


def _samples(path: Path, key: str, axes: int | None) -> tuple[arrays.Stack, int]:
    """Return the samples as they are stored, and the number of their spatial axes."""
    array = arrays.stack(path, key)
    with naming(f"{path}: {key}"):
        axes = axes or axes_of(array.shape[1:])
    if len(array.shape) - axes not in (1, 2) or 0 in array.shape or array.dtype.kind in "US":
        raise ValueError(
            f"{path}: {key} must be numbers of shape "
            f"[samples, {'depth, ' * (axes == 3)}height, width], "
            f"with or without channels, but is {array.dtype} of shape {list(array.shape)}"
        )
    return array, axes


def _column(path: Path, key: str, count: int, plain: bool = False) -> NDArray[Any]:
    """Return one value or one row a sample. Bytes that are not UTF-8 stay apart, as escapes."""
    values = arrays.whole(path, key)
    if values.size == count:
        values = values.reshape(count)
    if values.ndim not in (1, 2) or len(values) != count:
        raise ValueError(
            f"{path}: {key} has shape {list(values.shape)}, but there are {count} samples"
        )
    errors = "replace" if plain else "backslashreplace"
    return np.char.decode(values, "utf-8", errors) if values.dtype.kind == "S" else values


def _labels(labels: NDArray[Any], where: str) -> NDArray[Any]:
    """Return one integer or string a sample."""
    if labels.ndim == 2:
        if not (((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all()):
            raise ValueError(f"{where} must give each sample one class, as an index or one-hot")
        return labels.argmax(1)
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"{where} holds values that are not whole numbers, so not classes")
    return labels.astype(np.int64)


def _kind(labels: list[NDArray[Any]]) -> str:
    """Name the targets. Strings and one-hot rows are classes."""
    if any(each.dtype.kind == "U" for each in labels):
        return "class"
    if all(each.ndim == 1 for each in labels):
        values = np.concatenate(labels).astype(float)
        values = values[np.isfinite(values)]
        return "numbers" if (values % 1).any() else cells.kind_of_whole_numbers(values.tolist())
    if not all(np.isin(each, (0, 1)).all() for each in labels):
        return "numbers"
    return "class" if all((each.sum(-1) == 1).all() for each in labels) else "labels"


def _rows(labels: NDArray[Any], where: str, kind: str) -> NDArray[np.float32]:
    """Return the numbers, or the 0 or 1 of each label, as [samples, names]."""
    if labels.dtype.kind == "U" or not (np.abs(labels.astype(float)) <= cells.LARGEST).all():
        raise ValueError(f"{where} must hold numbers within ±{cells.LARGEST:g}, and no NaN")
    if kind == "labels" and not np.isin(labels, (0, 1)).all():
        raise ValueError(f"{where} must be [samples, labels], with 0 or 1 for each")
    return labels.reshape(len(labels), -1).astype(np.float32)


def _targets(
    path: Path, keys: dict[str, str], counts: dict[str, int], request: Request
) -> tuple[str, tuple[str, ...], dict[str, NDArray[Any]]]:
    """Return the kind of the targets, their names, and each split's labels."""
    hints = request.hints
    found = {name: _column(path, keys[name], n, hints.plain) for name, n in counts.items()}
    with naming(path):
        kind = hints.targets or _kind(list(found.values()))
    if kind != "class":
        rows = {name: _rows(y, f"{path}: {keys[name]}", kind) for name, y in found.items()}
        width, *others = {each.shape[1] for each in rows.values()}
        if others:
            raise ValueError(f"{path}: the splits differ in their number of {kind} a sample")
        names = [f"value_{at}" if kind == "numbers" else str(at) for at in range(width)]
        return kind, ("value",) if names == ["value_0"] else tuple(names), rows
    labels = {name: _labels(y, f"{path}: {keys[name]}") for name, y in found.items()}
    if len({each.dtype.kind for each in labels.values()}) > 1:
        raise ValueError(f"{path}: some splits have numbers as labels, and others have strings")
    classes = np.unique(np.concatenate(list(labels.values())))
    unseen = np.setdiff1d(classes, labels.get("train", classes))
    if request.preprocessing is None and len(unseen):
        raise ValueError(f"{path}: the class {unseen[0]} has no samples in {keys['train']}")
    indices = {name: np.searchsorted(classes, y).astype(np.int64) for name, y in labels.items()}
    return kind, tuple(map(str, classes)), indices


def _label_keys(path: Path, hints: Hints) -> tuple[dict[str, str], bool]:
    """Return the keys of the targets, and whether those are masks."""
    named = keys_by_split(path, "masks") if hints.targets in (None, "mask") else {}
    has_labels = any(_ROLES.get(split_names.parted(k)[1]) == "labels" for k in arrays.keys(path))
    if named and (hints.targets or not has_labels):
        return named, True
    keys = keys_by_split(path, "labels", hints.plain)
    shapes = [arrays.shape(path, key) for key in keys.values()]
    spatial = all(sum(side > 1 for side in shape[1:]) > 1 for shape in shapes)
    return keys, hints.targets == "mask" or (hints.targets is None and spatial)


def _listing(path: Path, x: arrays.Stack, key: str, mask_key: str, groups: Any) -> masked.Listing:
    y = arrays.stack(path, mask_key)
    if len(y.shape) < 3 or len(y) != len(x):
        raise ValueError(
            f"{path}: {mask_key} of shape {list(y.shape)} is not a mask for each sample "
            f"in {key} of shape {list(x.shape)}"
        )
    names, mask_names = ([f"{each}[{at}]" for at in range(len(x))] for each in (key, mask_key))
    return masked.Listing(x, y, names, mask_names, groups)


def _groups(path: Path, key: str, count: int) -> NDArray[np.str_]:
    groups = _column(path, key, count)
    if groups.ndim != 1 or (groups.dtype.kind == "f" and not np.isfinite(groups).all()):
        raise ValueError(f"{path}: {key} must give each sample one number or name")
    ending = ".0" if groups.dtype.kind == "f" else ""
    return np.array([str(group).removesuffix(ending) for group in groups.tolist()])


def _split_and_name(key: str) -> tuple[str, str]:
    """Return the split and the name in a key such as patient_train.

    Whole words are tried first, since the letters of slide_val also contain "dev".
    """
    words = re.split(r"[\W_]+", key)
    splits = [split for word in words if (split := split_names.split_of(word))]
    if len(splits) == 1:
        return splits[0], grouping.letters("".join(w for w in words if not split_names.split_of(w)))
    split, name = split_names.parted(key)
    return split or "train", name


def _by_name(path: Path) -> dict[str, dict[str, str]]:
    """Return each split's key for every name, such as patient_train and val_patient for patient."""
    found: dict[str, dict[str, str]] = {}
    for key in arrays.keys(path):
        split, name = _split_and_name(key)
        found.setdefault(name, {})[split] = key
    return found


def _unasked_groups(path: Path, counts: dict[str, int]) -> str | None:
    """Return the name of an array such as patient_id, if one groups the samples."""
    columns = {}
    for name, keys in _by_name(path).items():
        if "train" not in keys.keys() & counts.keys() or not grouping.is_group_name(name):
            continue
        splits = [s for s in ("train", "val", "test") if s in keys and s in counts]
        shapes = {split: arrays.shape(path, keys[split]) for split in splits}
        if all(tuple(shape) in ((counts[s],), (counts[s], 1)) for s, shape in shapes.items()):
            try:
                values = [v for s in shapes for v in _column(path, keys[s], counts[s]).tolist()]
            except ValueError as error:  # such as an array of Python objects
                raise ValueError(
                    f"{error}. {keys['train']} may hold the groups, so save it as strings or, "
                    f"{grouping.IF_UNRELATED}"
                ) from None
            spelling = keys["train"] if grouping.is_group_name(keys["train"]) else name
            columns[spelling] = ["" if str(v) == "nan" else str(v) for v in values]
    if len(set(map(len, columns.values()))) > 1:  # some lack a split, so compare them on training
        columns = {key: values[: counts["train"]] for key, values in columns.items()}
    with naming(path):
        return grouping.chosen(columns)


def _group_keys(
    path: Path, request: Request, counts: dict[str, int]
) -> tuple[dict[str, str], str | None]:
    """Return each split's key for the groups, and the `Data.group_column`."""
    usual = {} if request.hints.plain else keys_by_split(path, "groups")
    unasked = _unasked_groups(path, counts) if request.seeks_groups and not usual else None
    name = unasked or request.hints.group_column
    if not name or not request.hints.guards_splits:
        return usual, None
    if name == grouping.NONE:
        return {}, None
    if keys := _by_name(path).get(_split_and_name(name)[1]):
        return keys, unasked
    if request.preprocessing:  # other data for a trained model may lack it
        return usual, None
    raise ValueError(f"{path}: --group-column {name} is not among the keys {arrays.keys(path)}")


def _span(x: arrays.Stack, where: str) -> tuple[float, float]:
    return span(x if isinstance(x, np.ndarray) else np.array([span(y, where) for y in x]), where)


def _value_range(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float] | None:
    if low >= 0 and high <= 1:
        return (0, 1) if dtype.name in ("uint8", "uint16") else None  # masks and voxels
    if dtype.name in FULL_SCALE:
        return None
    return (0, 255) if low >= 0 and 128 <= high <= 255 else (low, max(high, low + 1e-6))


def _surveys(
    x: arrays.Stack, read: Preprocessing, no_data: float | None, where: str
) -> list[Survey]:
    found = []
    for index, sample in enumerate(x):
        with naming(f"{where}[{index}]"):
            found.append(survey(read.raster(sample), no_data))
    return found


def load(request: Request, axes: int | None = None) -> Data:
    path, plain = request.path, request.hints.plain
    if path is None or path.is_dir():
        raise ValueError(f"--data npz:PATH needs an .npz file, got {path or 'none'}")
    sample_keys = keys_by_split(path, "samples", plain)
    label_keys, has_masks = _label_keys(path, request.hints)
    keys = {name: sample_keys[name] for name in sorted(sample_keys) if name in label_keys}
    if not keys:
        raise ValueError(f"{path}: no split has both samples and labels")
    main = "train" if "train" in keys else min(keys)
    stack, axes = _samples(path, keys[main], request.axes or axes)
    found = {name: stack if name == main else _samples(path, keys[name], axes)[0] for name in keys}
    counts = {name: len(x) for name, x in found.items()}
    group_keys, group_column = _group_keys(path, request, counts)
    groups = {
        name: _groups(path, group_keys[name], counts[name]) for name in keys & group_keys.keys()
    }
    used = {each.get(name) for each in (keys, label_keys, group_keys) for name in keys}
    unused = [key for key in arrays.keys(path) if key not in used]
    last = [grouping.note(group_column)] if group_column else []
    if unused:
        last.append(f"arrays not used: {', '.join(unused)}")
    if has_masks:
        listed = {
            name: _listing(path, x, keys[name], label_keys[name], groups.get(name))
            for name, x in found.items()
        }
        hints = replace(request.hints, read_as="images" if axes == 2 else "volumes")
        data = masked.gathered(replace(request, hints=hints), listed)
        return replace(data, notes=(*data.notes, *last), group_column=group_column)
    targets, names, labels = _targets(path, label_keys, counts, request)

    *size, channels = Raster(stack[0]).arranged(axes).values.shape
    read = request.preprocessing
    if read is None:
        with naming(path):
            read = Preprocessing(channels, scaled(size, request.size))
        if plain:
            value_range = _value_range(stack.dtype, *_span(stack, f"{path}: {keys[main]}"))
            read = replace(read, value_range=value_range)
    measured = request.preprocessing is None and not plain
    splits = {}
    for name, x in found.items():
        where = f"{path}: {keys[name]}"
        ends = None if measured or read.statistics else _span(x, where)
        with naming(where):
            check_channels(read.raster(x[0]).values.shape[-1], read.channels)
            if ends:
                read.check_values(x.dtype, *ends)
        splits[name] = Split(
            x,
            labels[name],
            read,
            groups=groups.get(name),
            surveys=_surveys(x, read, request.hints.no_data, where) if measured else None,
        )

    kind = "images" if axes == 2 else "volumes"
    notes = [f"{kind} of {dimensions(size)} from {', '.join(keys.values())}"]
    guessed_classes = targets == "class" and request.hints.targets is None
    doubts = tuple(cells.numbered_classes(names)) if guessed_classes else ()
    data = Data(splits, names, read, (*notes, *last), warnings=doubts, targets=targets)
    return replace(data, group_column=group_column)


load_images = partial(load, axes=2)
load_volumes = partial(load, axes=3)
