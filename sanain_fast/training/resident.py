"""Splits that stay where they are trained on.

On a GPU, the host then only says where each batch lies. On a CPU, no sample is read twice.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Indices, Split, draws_for
from sanain_fast.data.masks.legend import UNLABELLED
from sanain_fast.data.masks.patches import MaskSplit, one_hot
from sanain_fast.tasks.task import Labels

_SHARE = 0.25  # of the free memory, for each split
_MOST_IN_MEMORY = 2**28  # bytes, for each split on a CPU
_UPLOAD = 64  # samples at a time


class Store(ABC):
    """It gives the very batches that its split does."""

    @abstractmethod
    def places(self, indices: Indices, key: tuple[int, ...]) -> Tensor:
        """Return a few integers for each sample of a batch, on the host."""

    @abstractmethod
    def gather(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs and the labels, given `places` on the device. It never waits."""

    def relabel(self, labels: Labels) -> None:
        """Take other labels, in place."""
        raise NotImplementedError


class _Samples(Store):
    def __init__(self, split: Split, device: torch.device, workers: int | None) -> None:
        self.x, self.labels = (
            first.new_empty(len(split), *first.shape[1:], device=device)
            for first in split.batch(np.arange(1))
        )
        for number, batch in enumerate(split.batches(_UPLOAD, device, workers=workers)):
            rows = slice(number * _UPLOAD, (number + 1) * _UPLOAD)
            self.x[rows], self.labels[rows] = batch

    def places(self, indices: Indices, key: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(indices)

    def gather(self, places: Tensor) -> tuple[Tensor, Tensor]:
        return self.x.index_select(0, places), self.labels.index_select(0, places)

    def relabel(self, labels: Labels) -> None:
        self.labels.copy_(torch.as_tensor(labels))


class _Patches(Store):
    """All samples' pixels lie in one row. A place is a sample's number and a patch's start."""

    def __init__(self, split: MaskSplit, device: torch.device) -> None:
        self.split = split
        samples = map(split.sample, range(len(split)))  # each holds a file open
        self.outlines = [(np.array(each.classes.shape), each.spots.copy()) for each in samples]
        sides = torch.from_numpy(np.stack([sides for sides, _ in self.outlines]))
        ends = sides.prod(1).cumsum(0)
        firsts = ends - sides.prod(1)
        self.x = torch.empty(split.read.channels, int(ends[-1]), device=device)
        self.classes = torch.empty(int(ends[-1]), dtype=torch.uint8, device=device)
        for index, (first, end) in enumerate(zip(firsts.tolist(), ends.tolist(), strict=True)):
            sample = split.sample(index)
            self.x[:, first:end] = torch.tensor(sample.x).flatten(1)
            self.classes[first:end] = torch.tensor(sample.classes).flatten()
        self.sides, self.firsts = sides.to(device), firsts.to(device)

    def places(self, indices: Indices, key: tuple[int, ...]) -> Tensor:
        numbers = indices % len(self.outlines)
        sides, spots = zip(*(self.outlines[number] for number in numbers.tolist()), strict=True)
        starts = self.split.starts(np.stack(sides), spots, draws_for(indices, key))
        return torch.from_numpy(np.column_stack([numbers, starts]))

    def gather(self, places: Tensor) -> tuple[Tensor, Tensor]:
        size = self.split.read.size
        column = (len(places), *[1] * len(size))
        numbers, *starts = (each.view(column) for each in places.unbind(1))
        pixels, inside = torch.zeros_like(numbers), torch.ones_like(numbers, dtype=torch.bool)
        for axis, (start, length) in enumerate(zip(starts, size, strict=True)):
            side = self.sides[:, axis][numbers]
            steps = torch.arange(length, device=places.device).view(-1, *column[axis + 2 :])
            along = start + steps
            pixels, inside = pixels * side + along, inside & (along >= 0) & (along < side)
        pixels = (self.firsts[numbers] + pixels) * inside
        x = self.x[:, pixels].where(inside, 0).transpose(0, 1).contiguous()
        classes = self.classes[pixels].where(inside, UNLABELLED)
        return x, one_hot(classes, len(self.split.legend.names))


@dataclass(frozen=True, kw_only=True)
class Resident(Split):
    """A split whose `batches` come from a store."""

    store: Store

    def batches(
        self,
        order: int | Sequence[Indices],
        device: torch.device | str = "cpu",
        key: tuple[int, ...] = (),
        workers: int | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for indices in self.listed(order):
            places = self.store.places(indices, key).pin_memory()
            yield self.store.gather(places.to(device, non_blocking=True))


def kept_on(device: torch.device, split: Split, workers: int | None) -> Split:
    """Return a `Resident` like `split`, or else `split`: it is too large, or changes each epoch."""
    room = _SHARE * torch.cuda.mem_get_info(device)[0]
    store: Store | None = None
    if type(split) is Split and split.transform is None:
        each = sum(tensor.nbytes for tensor in split.batch(np.arange(1)))
        store = _Samples(split, device, workers) if len(split) * each <= room else None
    elif type(split) is MaskSplit and split.shelf is not None:
        pixels = sum(math.prod(split.sample(index).classes.shape) for index in range(len(split)))
        store = _Patches(split, device) if pixels * (4 * split.read.channels + 1) <= room else None
    if store is None:
        return split
    return Resident(**_columns(split), store=store)


def _columns(split: Split) -> dict[str, Any]:
    return {each.name: getattr(split, each.name) for each in fields(Split)}


@dataclass(frozen=True, kw_only=True)
class _Remembered(Split):
    """A split that keeps each sample in `kept` once it has been read."""

    kept: Tensor
    known: NDArray[np.bool_]

    def inputs(self, indices: Indices) -> Tensor:
        if len(new := np.unique(indices[~self.known[indices]])):
            self.kept[new], self.known[new] = super().inputs(new), True
        return self.kept.index_select(0, torch.from_numpy(indices))


def in_memory(split: Split) -> Split:
    """Return a split that gives the same batches on the CPU with less work, unless it is large."""
    if type(split) is Split and not split.streams:  # worker processes could share nothing
        first = split.inputs(np.arange(1))
        if len(split) * first.nbytes <= _MOST_IN_MEMORY:
            kept, known = first.new_empty(len(split), *first.shape[1:]), np.zeros(len(split), bool)
            return _Remembered(**_columns(split), kept=kept, known=known)
    elif type(split) is MaskSplit and split.shelf is not None:
        numbers = range(len(split))
        if sum(each.nbytes for n in numbers for each in split.sample(n)) <= _MOST_IN_MEMORY:
            return replace(split, shelf=[each.copy() for n in numbers for each in split.sample(n)])
    return split
