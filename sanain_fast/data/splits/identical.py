"""Samples with identical values, which a run's own cuts keep in one split.

They are not groups: only the cuts know of them, and no interval or message counts them as such.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sanain_fast.data.dataset import Data, Indices, Split
from sanain_fast.data.splits import splitting

Sets = tuple[tuple[int, ...], ...]  # of places among the training samples, as they were read

_SPLITS = 3


def _originals(sets: Sequence[Sequence[int]], samples: int) -> Indices:
    """Return the first sample of each sample's set, or the sample itself."""
    originals = np.arange(samples)
    for members in sets:
        if max(members) < samples:  # or else the data has changed, as its fingerprint will show
            originals[list(members)] = members[0]
    return originals


def _divisible(sets: Sets, train: Split, classes: Indices, parts: int) -> Sets:
    """Let go of the largest sets, until each class can be cut into as many parts as it could."""

    def pieces(sets: Sets) -> Indices:
        units = splitting.joined(_originals(sets, len(train)), train.groups)
        return np.bincount(np.unique([classes, units], axis=1)[0])

    needed = np.minimum(pieces(()), parts)
    while (short := pieces(sets) < needed).any():
        sizes = [len(members) if short[classes[list(members)]].any() else 0 for members in sets]
        # Half the largest, so that a class of a few patterns is let go as a whole. If no set has
        # a sample of the class, they have joined its groups through other classes, and all go.
        limit = max(sizes) / 2
        sets = tuple(members for members, size in zip(sets, sizes, strict=True) if size < limit)
    return sets


def found_in(data: Data, folds: int | None) -> Sets:
    """Return the sets that a new run keeps together, if it has any split or fold to cut."""
    train = data.splits.get("train")
    if train is None or (len(data.splits) == _SPLITS and not folds):
        return ()
    by_digest: dict[bytes, list[int]] = {}
    for index, sample in enumerate(train.surveys or ()):
        if not sample.blank:
            by_digest.setdefault(sample.digest, []).append(index)
    sets = tuple(tuple(members) for members in by_digest.values() if len(members) > 1)
    if not sets:
        return ()
    classes = train.labels if data.targets == "class" else np.zeros(len(train), np.int64)
    # The half that one of two folds leaves must still give a training and a validation split.
    return _divisible(sets, train, classes, max(folds, 4) if folds else _SPLITS)


def kept_together(data: Data, sets: Sets) -> Data:
    """Return the data, with training samples that no cut takes from the others of their set."""
    if not sets or "train" not in data.splits:
        return data
    train = data.splits["train"]
    train = replace(train, originals=_originals(sets, len(train)))
    note = f"{sum(map(len, sets)):,} samples have identical ones, and stay in one split with them"
    splits = {**data.splits, "train": train}
    return replace(data, splits=splits, identical=sets, notes=(*data.notes, note))
