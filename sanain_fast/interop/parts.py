"""The channels of a mixed field type, sorted by kind."""

from collections.abc import Hashable, Iterable
from itertools import groupby
from typing import Generic, TypeVar

import torch
from torch import Tensor

Label = TypeVar("Label", bound=Hashable)


class Parts(Generic[Label]):
    """The channels of a mixed field type, sorted into one part for each kind of field."""

    def __init__(self, fields: Iterable[tuple[Label, int]]) -> None:
        """`fields` holds each field's kind and size."""
        runs = [(label, sum(s for _, s in run)) for label, run in groupby(fields, lambda f: f[0])]
        self.labels = [label for label, _ in runs]
        self.lengths = [length for _, length in runs]
        self.runs = {label: [n for other, n in runs if other == label] for label in self.labels}

    def split(self, x: Tensor) -> dict[Label, Tensor]:
        pieces: dict[Label, list[Tensor]] = {label: [] for label in self.runs}
        for label, piece in zip(self.labels, cut(x, self.lengths), strict=True):
            pieces[label].append(piece)
        return {label: joined(part) for label, part in pieces.items()}

    def join(self, parts: dict[Label, Tensor]) -> Tensor:
        pieces = {label: cut(parts[label], lengths) for label, lengths in self.runs.items()}
        return joined([pieces[label].pop(0) for label in self.labels])


def cut(x: Tensor, lengths: list[int], dim: int = 1) -> list[Tensor]:
    """Split, without the copy that a split into one piece costs in the backward pass."""
    return [x] if len(lengths) == 1 else list(x.split(lengths, dim))


def joined(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
