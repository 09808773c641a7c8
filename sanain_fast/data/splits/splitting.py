"""Seeded cuts that balance the classes and never divide a group.

`labels` numbers each sample's class from 0. `groups` names each sample's group, or is None if the
samples are independent.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class _Group(NamedTuple):
    members: Indices
    classes: Indices
    counts: Indices  # of each of its classes


def _shuffled(labels: Indices, groups: NDArray[Any], seed: int) -> list[_Group]:
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.unique(groups[order], return_index=True)[1][1:])
    found = [_Group(each, *np.unique(labels[each], return_counts=True)) for each in members]
    return [found[index] for index in np.random.default_rng(seed).permutation(len(found))]


def joined(originals: Indices, groups: NDArray[Any] | None) -> Indices:
    """Number the samples so that those with the same original, or the same group, are alike."""
    if groups is None:
        return originals
    numbers = np.unique(groups, return_inverse=True)[1]
    leaders = list(range(numbers.max() + 1))  # each group points towards the first that it joined

    def first(group: int) -> int:
        while leaders[group] != group:
            leaders[group] = leaders[leaders[group]]
            group = leaders[group]
        return group

    seen: dict[int, int] = {}
    for original, group in zip(originals.tolist(), numbers.tolist(), strict=True):
        low, high = sorted((first(group), first(seen.setdefault(original, group))))
        leaders[high] = low
    return np.array([first(group) for group in range(len(leaders))])[numbers]


def held_out(
    labels: Indices, groups: NDArray[Any] | None, share: float, seed: int
) -> NDArray[np.bool_]:
    """Mark `share` of each class: some of it if its groups allow that, but never all."""
    held, totals = np.zeros(len(labels), bool), np.bincount(labels)
    wanted = np.minimum(np.round(share * totals).clip(1), totals - 1).astype(np.int64)
    if groups is None:
        order = np.random.default_rng(seed).permutation(len(labels))
        ordered = labels[order]
        for label in np.flatnonzero(totals):
            held[order[ordered == label][: wanted[label]]] = True
        return held

    taken, shuffled = np.zeros_like(totals), _shuffled(labels, groups, seed)

    def take(group: _Group) -> None:
        if (taken[group.classes] + group.counts < totals[group.classes]).all():
            taken[group.classes] += group.counts
            held[group.members] = True

    for group in shuffled:
        excess, total = (taken - wanted)[group.classes], totals[group.classes]
        if (((excess + group.counts) / total) ** 2).sum() < ((excess / total) ** 2).sum():
            take(group)
    for group in sorted(shuffled, key=lambda group: len(group.members)):
        if not taken[group.classes].all():
            take(group)
    return held


def covering(
    held: NDArray[np.bool_], has: NDArray[np.bool_], units: Indices, spare: int, seed: int
) -> NDArray[np.bool_]:
    """Mend a cut, so that both of its sides hold every class that enough units have.

    `units` numbers each sample's group, or the sample itself, and `has` is [units, classes]. The
    side that is not held keeps `spare` units of each class, so that it can be cut again.
    """
    taken, totals = np.zeros(len(has), bool), has.sum(0)
    taken[units[held]] = True
    needed = np.minimum(np.maximum(totals - 1, 1), np.minimum(spare, totals))
    order = np.random.default_rng(seed).permutation(len(has))
    order = order[np.bincount(units)[order].argsort(kind="stable")]  # the smallest first
    rarest_first = totals.argsort(kind="stable")
    left = totals - has[taken].sum(0)
    for label in rarest_first:
        for unit in order[(taken & has[:, label])[order]][: max(needed[label] - left[label], 0)]:
            taken[unit] = False
            left += has[unit]
    for label in rarest_first:
        if left[label] < totals[label]:
            continue
        candidates = order[has[order, label]]
        for unit in candidates[(left - has[candidates] >= needed).all(1)][:1]:
            taken[unit] = True
            left -= has[unit]
    return taken[units] if taken.any() else held


def fold_numbers(labels: Indices, groups: NDArray[Any] | None, folds: int, seed: int) -> Indices:
    """Return each sample's fold. The largest groups go first, each where its classes are rarest."""
    shuffled = _shuffled(labels, np.arange(len(labels)) if groups is None else groups, seed)
    if len(shuffled) < folds:
        kind = "samples" if groups is None else "groups"
        raise ValueError(f"{folds} folds need as many {kind}, but there are {len(shuffled)}")
    totals, numbers = np.bincount(labels), np.empty(len(labels), np.int64)
    loads, sizes = np.zeros((folds, len(totals))), np.zeros(folds)
    for group in sorted(shuffled, key=lambda group: -len(group.members)):
        crowding = loads[:, group.classes] @ (group.counts / totals[group.classes] ** 2)
        fold = np.lexsort((sizes, crowding))[0]
        numbers[group.members] = fold
        loads[fold, group.classes] += group.counts
        sizes[fold] += len(group.members)
    return numbers
