"""The values of `--data`."""

import errno
import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Data, Hints, Indices, Request, Split, Strata
from sanain_fast.data.preprocess import measuring, remarks
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.preprocess.statistics import matched
from sanain_fast.data.sources import files, grouping, table
from sanain_fast.data.splits import splitting

# Each source's function from a `Request` to `Data`, by name so that it loads only when asked for.
_OWN = {  # a user's own data
    "folder": "sanain_fast.data.sources.folder:load",
    "folder-classes": "sanain_fast.data.sources.folder:load_classes",
    "table": "sanain_fast.data.sources.table:load",
    "npz": "sanain_fast.data.sources.npz:load",
    "npz-images": "sanain_fast.data.sources.npz:load_images",
    "npz-volumes": "sanain_fast.data.sources.npz:load_volumes",
}
SOURCES = {
    "digits": "sanain_fast.data.sources.digits:load",
    **_OWN,
    "npz-plain": "sanain_fast.papers.data.sources:plain_npz",
    "mnist": "sanain_fast.papers.data.mnist:load",
    "affnist": "sanain_fast.papers.data.affnist:load",
    "affnist-style": "sanain_fast.papers.data.mnist:load_affnist_style",
    "sim2mnist": "sanain_fast.papers.data.sources:sim2mnist",
    "sim2mnist-style": "sanain_fast.papers.data.mnist:load_sim2mnist_style",
    "cifar10": "sanain_fast.papers.data.cifar10:load",
    "imagenet": "sanain_fast.papers.data.imagenet:load",
    "shrec17": "sanain_fast.papers.data.shrec17:load",
}
_RECOGNISE = "sanain_fast.papers.data.sources:recognise"  # a public data set, by its files
UPRIGHT = ("digits", "mnist", "affnist", "affnist-style", "cifar10", "imagenet")  # have a top
SPLITS = ("train", "val", "test")
_HELD_OUT = 0.1
_TARGETS = {"class": "a class", "labels": "any labels", "numbers": "numbers", "mask": "a mask"}


def _recognise(path: Path) -> str:
    """Name the source for a path that was given without one."""
    if path.is_dir():
        return resolve_name(_RECOGNISE)(path) or "folder"
    if path.suffix.lower() == ".npz":
        return "npz"
    if path.suffix.lower() in table.SUFFIXES:
        return "table"
    raise ValueError(
        f"{path}: --data takes a folder of class folders, a CSV or .xlsx table, or an .npz file"
    )


def _parse(source: str) -> tuple[str, Path | None]:
    name, _, rest = source.partition(":")
    if name in SOURCES and not rest:
        return name, None
    path = Path(os.path.abspath(os.path.expanduser(rest if name in SOURCES else source)))
    if not path.exists():
        hint = "" if name in SOURCES else f", nor one of the sources {', '.join(SOURCES)}"
        raise FileNotFoundError(errno.ENOENT, f"no such file or folder{hint}", str(path))
    return name if name in SOURCES else _recognise(path), path


def canonical(source: str) -> str:
    """Return `source` as NAME or NAME:PATH, which means the same from any working directory."""
    if source in SOURCES and Path(source).exists():
        raise ValueError(
            f"--data {source} is both a path and a source's name; write ./{source} or {source}:"
        )
    name, path = _parse(source)
    return f"{name}:{path}" if path else name


def _standardised(whole: Preprocessing, x: Tensor) -> Tensor:
    """Finish a batch in [0, 1] for a model that has statistics."""
    assert whole.statistics
    values = x.movedim(1, -1).numpy() * np.float32(whole.statistics.units.full_scale or 255)
    values = np.stack([whole.statistics.standardised(matched(v, whole.channels)) for v in values])
    return whole.with_margin(torch.from_numpy(values).movedim(-1, 1).contiguous())


def read(
    source: str,
    size: int | None = None,
    preprocessing: Preprocessing | None = None,
    margin: int = 0,
    hints: Hints | None = None,
) -> Data:
    """Return the data with the splits that it came in. A given preprocessing has its own margin.

    Without one, a user's own data is ready only once it has been `prepared`.
    """
    name, path = _parse(source)
    load, hints = resolve_name(SOURCES[name]), hints or Hints()
    finish: Callable[[Tensor], Tensor]
    if preprocessing and preprocessing.statistics and name not in _OWN:
        # The papers' sources and their distortions know only [0, 1].
        plain = Preprocessing(preprocessing.channels, preprocessing.size)
        data: Data = load(Request(path, size, plain))
        padded, finish = preprocessing, partial(_standardised, preprocessing)
    else:
        inner = preprocessing and replace(preprocessing, margin=0)
        data = load(Request(path, size, inner, hints))
        padded = replace(
            data.preprocessing, margin=preprocessing.margin if preprocessing else margin
        )
        finish = padded.with_margin
    if hints.targets not in (None, data.targets):
        folder = ", or a folder of images beside one of masks" if hints.targets == "mask" else ""
        raise ValueError(
            f"{source}: it gives each sample {_TARGETS[data.targets]}, but the task needs "
            f"{_TARGETS[hints.targets]}, from a table or an .npz{folder}"
        )
    splits = {name: replace(split, finish=finish) for name, split in data.splits.items()}
    return replace(data, splits=splits, preprocessing=padded, hints=hints)


def _measured(data: Data) -> Data:
    """Give a new run on a user's own data the statistics of its training split, with remarks."""
    if data.splits["train"].surveys is None:
        return data
    whole = measuring.with_statistics(data.preprocessing, data.splits["train"], data.hints)
    inner = replace(whole, margin=0)
    splits = {name: replace(split, read=inner) for name, split in data.splits.items()}
    notes, warnings = [*data.notes, remarks.standardisation(whole)], [*data.warnings]
    for name, split in splits.items():
        tally = remarks.tally(split, whole, f"{name} samples")
        notes += tally.notes()
        warnings += tally.warnings(training=name == "train")
    warnings += remarks.leaks(splits)
    return replace(
        data, splits=splits, preprocessing=whole, notes=tuple(notes), warnings=tuple(warnings)
    )


def prepared(data: Data) -> Data:
    """Make the data ready to train on, once its splits are settled."""
    data = _measured(data)
    data = replace(data, splits={**data.splits, "train": data.splits["train"].ready()})
    return files.kept(data) if data.keep else data


def _about_groups(data: Data) -> str:
    """End a message about groups that the user did not ask for."""
    if data.group_column is None:
        return ""
    return f". The groups are those of {data.group_column!r}; {grouping.IF_UNRELATED}"


def _check_groups(data: Data, source: str) -> None:
    homes: dict[str, str] = {}
    for name, split in data.splits.items():
        for group in () if split.groups is None else np.unique(split.groups).tolist():
            if homes.setdefault(group, name) != name:
                raise ValueError(
                    f"{source}: the group {group!r} is in both the {homes[group]} and the {name} "
                    f"split; put all its samples in one, or give no splits{_about_groups(data)}"
                )


def _present(labels: NDArray[Any]) -> tuple[Indices, Indices]:
    """Return the pairs of a sample and a class that it has, as two columns."""
    if labels.ndim == 1:
        return np.arange(len(labels)), labels
    samples, classes = np.nonzero(labels)
    return samples, classes


def _cut(data: Data, whole: Split, seed: int, strata: Strata, spare: int) -> tuple[Split, Split]:
    """Return the rest and a new split. The rest keeps `spare` samples or groups of each class."""
    together = whole.units()
    held = splitting.held_out(strata(whole.labels), together, _HELD_OUT, seed)
    if not held.any() and whole.originals is not None:  # too few of the samples differ
        return _cut(data, replace(whole, originals=None), seed, strata, spare)
    # Single samples of one class each are already cut class by class.
    uneven = data.targets in ("mask", "labels") or (
        data.targets == "class" and together is not None
    )
    if uneven and data.hints.guards_splits:
        groups = np.arange(len(whole)) if together is None else together
        units = np.unique(groups, return_inverse=True)[1]
        samples, classes = _present(whole.labels)
        has = np.zeros((units.max() + 1, len(data.classes)), bool)
        has[units[samples], classes] = True
        held = splitting.covering(held, has, units, spare, seed)
    return whole.subset(np.flatnonzero(~held)), whole.subset(np.flatnonzero(held))


def complete(data: Data, source: str, seed: int, strata: Strata = np.asarray) -> Data:
    """Check that the data can train a model, and cut any missing split from "train"."""
    if "train" not in data.splits:
        raise ValueError(f"{source}: there is no training split, only {', '.join(data.splits)}")
    if len(data.classes) < 2 and data.targets in ("class", "mask"):
        raise ValueError(
            f"{source}: training needs two classes, but found only {data.classes[0]!r}"
        )
    _check_groups(data, source)
    splits, notes, warnings = dict(data.splits), list(data.notes), list(data.warnings)
    grouped, by_class = splits["train"].groups is not None, data.targets == "class"
    kind = "groups" if grouped else "samples"
    for name in ("test", "val"):
        if name in splits:
            continue
        spare = 2 if name == "test" and "val" not in splits else 1
        splits["train"], held = _cut(data, splits["train"], seed, strata, spare)
        if len(held) == 0:
            cure = "give each class three" if by_class else "give at least three"
            raise ValueError(
                f"{source}: too few {kind} for a {name} split; {cure}{_about_groups(data)}"
            )
        splits[name] = held
        share = f"whole groups, about {_HELD_OUT:.0%}" if grouped else f"{_HELD_OUT:.0%}"
        share += " of each class" if by_class else ""
        notes.append(f"no {name} split: held out {share}, seed {seed}")
        if data.targets != "numbers":
            trained, tested = (_present(split.labels)[1] for split in (splits["train"], held))
            for absent in np.setdiff1d(trained, tested)[:1]:
                warnings.append(
                    f"the class {data.classes[absent]!r} has too few {kind} for the {name} split"
                )
    for name, split in splits.items():
        if len(split) == 0:
            raise ValueError(f"{source}: the {name} split is empty")
    splits = {name: splits[name] for name in SPLITS}
    return prepared(replace(data, splits=splits, notes=tuple(notes), warnings=tuple(warnings)))


def fingerprint(data: Data) -> str:
    """Digest the samples' names and labels, which decide the splits and the order of training."""
    digest = hashlib.sha256(ascii(data.classes).encode())
    for split in data.splits.values():
        kind = "<f4" if np.asarray(split.labels).dtype.kind == "f" else "<i8"
        digest.update(np.asarray(split.labels, kind).tobytes())
        digest.update(ascii(list(split.names or ())).encode())
    return digest.hexdigest()
