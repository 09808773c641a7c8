"""What a source of data hands to training and evaluation."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sanain_fast.data.masks.legend import Legend
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.preprocess.survey import Survey
from sanain_fast.data.scratch import Scratch
from sanain_fast.data.splits import splitting

Indices = splitting.Indices
Strata = Callable[[NDArray[Any]], Indices]  # numbers the kinds of sample, given their labels
DRAWS = 16

# Maps a batch and its random numbers, [batch, DRAWS] from U[0, 1), to a batch. Drawing nothing
# itself, it treats a sample alike whatever the batch size, the worker or the process.
Transform = Callable[[Tensor, Tensor], Tensor]


def cut(indices: Indices, size: int) -> list[Indices]:
    """Cut into batches of this size. The last may be smaller."""
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def draws_for(indices: Indices, key: tuple[int, ...]) -> NDArray[np.float64]:
    """Return [samples, DRAWS] from U[0, 1). A sample's depend only on its index and the key."""
    return np.stack([np.random.default_rng([index, *key]).random(DRAWS) for index in indices])


def chosen(values: Any, indices: Indices) -> Any:
    """Return some entries of a column that has one for each sample, or is None."""
    if isinstance(values, np.ndarray | Tensor):
        return values[indices]
    if isinstance(values, Scratch):
        return values.subset(indices)
    return None if values is None else [values[index] for index in indices]


@dataclass(frozen=True)
class Split:
    """Labelled samples. To serve worker processes, `read` and `transform` must pickle.

    Attributes:
        items: one entry a sample, such as an array of images or a list of paths.
        labels: class indices, or a row of float32 a sample.
        read: maps an item to float32 [channels, *spatial]. A `Preprocessing` does.
        transform: drawn afresh each epoch in training, and always the same otherwise.
        names: what to call each sample in a report.
        streams: whether `read` is slow enough to deserve worker processes.
        contests: maps the logits and labels to further results by name, each with a "score".
        finish: the last step on a batch, after `transform`.
        groups: the name of each sample's patient, slide or the like. No cut divides a group.
        surveys: what each sample holds, where a new run is to take its statistics from them.
        originals: a number that identical samples share. No cut divides those either.
    """

    items: Any
    labels: NDArray[Any]
    read: Callable[[Any], Tensor]
    transform: Transform | None = None
    names: Sequence[str] | None = None
    streams: bool = False
    contests: Callable[[Tensor, Indices], dict[str, Any]] | None = None
    finish: Callable[[Tensor], Tensor] | None = None
    groups: NDArray[np.str_] | None = None
    surveys: Sequence[Survey] | None = None
    originals: Indices | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def units(self) -> NDArray[Any] | None:
        """Name what each sample must stay with in a cut, or return None if all are free."""
        if self.originals is None:
            return self.groups
        return splitting.joined(self.originals, self.groups)

    def name(self, index: int) -> str:
        return f"#{index}" if self.names is None else self.names[index]

    def subset(self, indices: Indices) -> Self:
        columns = ("items", "labels", "groups", "surveys", "originals")
        parts = {name: chosen(getattr(self, name), indices) for name in columns}
        return replace(self, names=[self.name(index) for index in indices], **parts)

    def ready(self) -> Self:
        """Return the split, prepared to give many batches."""
        return self

    def inputs(self, indices: Indices) -> Tensor:
        """Return the samples as they are read, before any transform."""
        return torch.stack([self.read(self.items[index]) for index in indices])

    def listed(self, order: int | Sequence[Indices]) -> Sequence[Indices]:
        """Return the batches that `order` lists or, given a batch size, all samples in turn."""
        return cut(np.arange(len(self)), order) if isinstance(order, int) else order

    def batch(self, indices: Indices, key: tuple[int, ...] = ()) -> tuple[Tensor, Tensor]:
        """Return inputs and labels. Each `key` gives the transform other random numbers."""
        x = self.inputs(indices)
        if self.transform is not None:
            x = self.transform(x, torch.from_numpy(draws_for(indices, key)).float())
        if self.finish is not None:
            x = self.finish(x)
        labels = torch.as_tensor(self.labels[indices])
        return x, labels if labels.is_floating_point() else labels.long()

    def batches(
        self,
        order: int | Sequence[Indices],
        device: torch.device | str = "cpu",
        key: tuple[int, ...] = (),
        workers: int | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the `listed` batches."""
        if workers is None:
            workers = min(8, (os.cpu_count() or 1) // 2) if self.streams else 0
        loader = DataLoader(
            _Batches(self, self.listed(order), key),
            batch_size=None,
            num_workers=workers,
            pin_memory=torch.device(device).type == "cuda",
            generator=torch.Generator(),  # leaves the global one to the model
        )
        for batch in loader:
            if isinstance(batch, Exception):
                raise batch
            yield batch[0].to(device, non_blocking=True), batch[1].to(device, non_blocking=True)


@dataclass(frozen=True)
class _Batches(Dataset[Any]):
    split: Split
    order: Sequence[Indices]
    key: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor] | Exception:
        try:
            with torch.autocast("cpu", enabled=False):  # the caller's is meant for its model
                return self.split.batch(self.order[index], self.key)
        except (ValueError, OSError) as error:
            return error  # raised in a worker, it would gain a traceback in its message


@dataclass(frozen=True)
class Hints:
    """What a user's files cannot say themselves. One that is not listed here is a flag of `train`.

    Attributes:
        targets: what each sample has: a "class", some "labels", "numbers" or a "mask". With None,
            the source takes what the data makes plain, or else a class.
        facts: the `Data.facts` of a trained model, which then replace the source's own.
        legend: that of a trained segmenter, by which the masks are then read.
        separate: whether the objects of masks are told apart. With None, numbered ones are.
        plain: take only pictures and TIFFs, under the plain names of the splits. Take no groups,
            and scale the values to [0, 1] by their type or their range.
        guards_splits: look for groups, take no column of identifiers for a label, and cut the
            splits so that each has every class.
        unseen: the data is not that on which the model was trained.
    """

    read_as: str | None = None
    no_data: float | None = None
    unlabelled_value: int | None = None
    standardise_each: bool = False
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    patch: int | None = None
    targets: str | None = "class"
    facts: Mapping[str, Any] = field(default_factory=dict)
    legend: Legend | None = None
    separate: bool | None = False
    plain: bool = False
    guards_splits: bool = True
    unseen: bool = False

    @classmethod
    def of(cls, settings: object, **others: Any) -> "Hints":
        flags = {each.name for each in fields(cls)} & vars(settings).keys()
        return cls(**{name: getattr(settings, name) for name in flags}, **others)


@dataclass(frozen=True)
class Data:
    """A data set as its source found it.

    Attributes:
        splits: any of "train", "val" and "test". Missing ones are later cut from "train".
        classes: the name of each label.
        preprocessing: makes a user's file into an input of the shape that the splits yield.
        notes: lines to print about what was found and decided.
        defaults: `Settings` that suit this data.
        warnings: lines to print about what may be wrong.
        keep: whether the items are files whose inputs may be kept on disk between epochs.
        hints: those that it was read with.
        targets: what each sample has, as in `Hints`.
        facts: what a run must remember of the targets beyond their names. They go into JSON.
        group_column: the column or array that the source took for the groups, without being told.
        identical: the sets of training samples, as they were read, that no cut divides.
    """

    splits: Mapping[str, Split]
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    notes: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    keep: bool = False
    hints: Hints = Hints()
    targets: str = "class"
    facts: Mapping[str, Any] = field(default_factory=dict)
    group_column: str | None = None
    identical: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Request:
    """What a source is asked for.

    Attributes:
        path: the PATH of `--data NAME:PATH`, which exists, if one was given.
        size: the value of `--size`.
        preprocessing: that of a trained model, which then replaces the source's own choice.
    """

    path: Path | None = None
    size: int | None = None
    preprocessing: Preprocessing | None = None
    hints: Hints = Hints()

    @property
    def axes(self) -> int | None:
        """The number of a sample's spatial axes, if the model or the user has said."""
        if self.preprocessing:
            return len(self.preprocessing.size)
        return {"images": 2, "volumes": 3, None: None}[self.hints.read_as]

    @property
    def seeks_groups(self) -> bool:
        """Whether the groups are left to the source. A stored run has settled its own data's."""
        if self.hints.group_column or not self.hints.guards_splits:
            return False
        return self.preprocessing is None or self.hints.unseen


def hold_out(
    split: Split, share: float, seed: int, strata: Strata = np.asarray
) -> tuple[Split, Split]:
    """Return the rest and a seeded `share` of each class or other stratum, in whole groups."""
    held = splitting.held_out(strata(split.labels), split.units(), share, seed)
    return split.subset(np.flatnonzero(~held)), split.subset(np.flatnonzero(held))
