"""The samples of `--unlabelled`, less those that would leak a validation or test sample."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from sanain_fast.data.dataset import Data, Split
from sanain_fast.data.preprocess.preprocessing import naming
from sanain_fast.data.scratch import Shelf
from sanain_fast.data.sources import table
from sanain_fast.data.sources.unlabelled import Inputs
from sanain_fast.data.splits.copies import Copies

_AT_ONCE = 64
_HELD_OUT = ("val", "test")
_COPY, _GROUP = "are validation or test samples", "share a group with a validation or test sample"
_LABELLED = "are training samples"


@dataclass(frozen=True)
class _Joined:
    """Reads a training sample by its number, or after those an unlabelled one."""

    train: Split
    inputs: Shelf | Sequence[NDArray[Any]]
    places: Sequence[int]  # of the unlabelled samples that are used, among the `inputs`

    def __call__(self, index: int) -> Tensor:
        if index < len(self.train):
            return self.train.batch(np.array([index]))[0][0]
        return torch.tensor(self.inputs[self.places[index - len(self.train)]])


@dataclass(frozen=True)
class Pool:
    """
    Attributes:
        joined: the training samples, and then the unlabelled ones, whose labels mean nothing yet.
        names: those of the unlabelled samples.
        left_out: how many were left out, by the reason.
    """

    joined: Split
    names: Sequence[str]
    left_out: dict[str, int]
    notes: Sequence[str]
    warnings: Sequence[str]

    @property
    def labelled(self) -> int:
        return len(self.joined) - len(self.names)

    def fingerprint(self, root: Path) -> str:
        """Digest the names, but not where their `root` lies."""
        folder = str(root if root.is_dir() else root.parent)
        names = [name.removeprefix(folder) for name in self.names]
        return hashlib.sha256(ascii(names).encode()).hexdigest()


def check(path: Path, data: Data, group_column: str) -> None:
    """Refuse what cannot serve a run on the `data`. This reads no sample."""
    train = data.splits["train"]
    if data.targets != "class":
        raise ValueError("--unlabelled is for classification alone")
    if train.transform is not None:
        raise ValueError("--unlabelled needs --data of your own, and not a set that is generated")
    if train.groups is not None and (path.is_dir() or path.suffix.lower() not in table.SUFFIXES):
        raise ValueError(
            f"--unlabelled {path}: the data has groups, and files of a validation or test group "
            f"would make the scores too good; give a table with their paths and {group_column!r}"
        )


def gathered(path: Path, data: Data, path_columns: Sequence[str], group_column: str) -> Pool:
    """Read every sample once, as `predict` would. One that cannot be read is left out."""
    check(path, data, group_column)
    train, held_out = data.splits["train"], [data.splits[name] for name in _HELD_OUT]
    groups = {} if train.groups is None else table.groups(path, path_columns, group_column)
    barred = {group for split in held_out if split.groups is not None for group in split.groups}
    faults: list[Exception] = []
    inputs = Inputs([path], data.preprocessing, faults.append, path_columns)
    copies, shelf = Copies(train, *held_out), Shelf()
    listed: list[tuple[str, str | None, str | None]] = []  # a name, its group, why it is left out
    read = inputs.map(lambda found: (found.name, found.file, inputs.read.input(found.raster)))
    samples = iter(tqdm(read, "reading unlabelled files", leave=False, disable=None, delay=1))
    while batch := list(islice(samples, _AT_ONCE)):
        names, files, tensors = zip(*batch, strict=True)
        shelf.extend(x.numpy() for x in tensors)
        copied = zip(names, files, *copies.among(torch.stack(tensors)), strict=True)
        for name, file, held, trained in copied:
            group = table.group_of(file, groups) if groups else None
            listed.append((name, group, _COPY if held else _LABELLED if trained else None))
    barred |= {group for _, group, reason in listed if group and reason == _COPY}

    places, left_out = [], dict[str, list[str]]()
    for place, (name, group, reason) in enumerate(listed):
        if reason := reason or (_GROUP if group in barred else None):
            left_out.setdefault(reason, []).append(name)
        else:
            places.append(place)
    reasons = [f"{len(some):,} {why}, such as {some[0]}" for why, some in left_out.items()]
    unread = [f"{len(faults):,} cannot be read, such as {faults[0]}"] if faults else []
    if not places:
        with naming(f"--unlabelled {path}"):
            raise ValueError(f"no sample is left: {'; '.join(reasons + unread) or 'it has none'}")
    labels = np.concatenate([train.labels, np.zeros(len(places), np.int64)])
    return Pool(
        Split(range(len(labels)), labels, _Joined(train, shelf, places), streams=train.streams),
        [listed[place][0] for place in places],
        {why: len(some) for why, some in left_out.items()},
        [f"{len(places):,} unlabelled samples", *(f"left out of those: {x}" for x in reasons)],
        [f"--unlabelled: {line}" for line in (*unread, *inputs.warnings())],
    )
