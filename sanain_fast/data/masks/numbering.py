"""Telling values that only number the objects from classes.

A class says something of its region: how bright it is, how large, its texture, or where it lies. An
object's number says nothing, and could be swapped with any other.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from sanain_fast.data.masks.census import MAX_CLASSES, Census
from sanain_fast.data.masks.codes import COLOUR
from sanain_fast.data.masks.regions import Column, Regions

Verdict = Literal["objects", "classes", "either"]

_MOST = 0.8  # the share that counts as nearly all
_TELLING = 0.4  # the share of a feature's variance that the values must explain to be classes
_SCATTERED = 0.12  # of a side. Places drawn at random deviate by 0.2 to 0.3.
_FILLED = 0.2  # the least share of an object's pixels that lie inside it
_MANY = 30  # values
_MOST_SHADES = 8  # values, in masks that only give neighbours different ones


def _scatter(codes: Column, features: Column) -> Column:
    """Return each feature's variance among the rows of one code."""
    found, rows, counts = np.unique(codes, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(rows, column) / counts for column in features.T], 1)
    return ((features - means[rows]) ** 2).sum(0) / max(len(codes) - len(found), 1)


def _told_apart(regions: Regions, *columns: Column) -> bool:
    """Say whether a region's value tells much of any of these features."""
    features = np.column_stack(columns)
    whole = features.var(0, ddof=1)
    return bool(
        ((_scatter(regions.code, features) < (1 - _TELLING) * whole) & (whole > 1e-8)).any()
    )


def _keep_their_places(regions: Regions) -> bool:
    """Say whether the values lie alike in every mask, relative to each other, as organs do."""
    shared = regions.where(np.bincount(regions.mask)[regions.mask] > 1)
    _, rows, counts = np.unique(shared.mask, return_inverse=True, return_counts=True)
    middles = np.stack([np.bincount(rows, axis) / counts for axis in shared.centre.T], 1)
    return bool(_scatter(shared.code, shared.centre - middles[rows]).max() < _SCATTERED**2)


def _count_from_one(held: Sequence[list[float]], values: Sequence[float]) -> bool:
    """Say whether nearly every mask holds the first few numbers, or the first few colours."""
    colours = min(values) >= COLOUR
    highest = [np.searchsorted(values, max(own)) + 1 if colours else max(own) for own in held]
    filled = [len(own) >= _MOST * top > 0 for own, top in zip(held, highest, strict=True)]
    return sum(map(bool, filled)) >= _MOST * len(filled)


def _alike(one: Regions, other: Regions) -> bool:
    """Say whether two values' pieces are as bright, large and thick, in masks that have both."""
    both = np.intersect1d(one.mask, other.mask)
    one, other = (each.where(np.isin(each.mask, both)) for each in (one, other))
    if len(one.mask) == 0:
        return False
    contrast = np.maximum(one.contrast.mean(0), other.contrast.mean(0))
    gap = np.abs(one.brightness.mean(0) - other.brightness.mean(0))
    thinner, thicker = sorted(each.mean(each.inner) for each in (one, other))
    equally_large = 1 / 2 < np.median(one.piece) / np.median(other.piece) < 2
    equally_thick = thinner > max(0.75 * thicker, _FILLED)
    return bool((gap <= contrast / 2 + 1e-3).all() and equally_large and equally_thick)


def _separate_neighbours(regions: Regions) -> bool:
    """Say whether the later values occur only beside another, and look like the first."""
    first, *others = np.unique(regions.code)
    later = regions.of(others)
    common = [c for c in others if regions.of([c]).pixels.sum() >= later.pixels.sum() / 10]
    alike = (_alike(regions.of([first]), regions.of([code])) for code in common)
    return later.mean(later.touching) >= _MOST and all(alike)


def in_pieces(regions: Regions) -> bool:
    """Say whether a value often has several pieces in one mask."""
    return bool(np.mean(regions.largest >= _MOST) < _MOST)


def verdict(masks: Sequence[Census], values: Sequence[float], regions: Regions) -> Verdict:
    """Judge the sorted `values`, which leave out the background and the unlabelled pixels."""
    empty, regions, known = regions.mean(regions.code == 0), regions.of(values), set(values)
    held = [own for mask in masks if (own := [code for code in mask.counts if code in known])]
    if len(np.unique(regions.mask)) == len(regions.mask):  # no mask has two values
        return "classes"
    counted = _count_from_one(held, values)
    if counted and len(values) <= _MOST_SHADES and _separate_neighbours(regions):
        first = regions.of(values[:1])
        if first.mean(first.touching) < _MOST:  # lone objects have the first value
            return "objects"
        if in_pieces(regions):  # clusters on a background, or a mosaic that may be land cover
            return "objects" if empty > 0.5 else "either"
    if in_pieces(regions):
        return "classes"

    sizes = [len(own) for own in held]
    never_repeated = len(values) > _MANY and len(values) >= _MOST * sum(sizes)
    if len(values) > MAX_CLASSES or never_repeated:
        return "objects"
    if _told_apart(regions, regions.brightness, regions.contrast):
        return "classes"
    counts = len(set(sizes))  # how many different numbers of values the masks have
    if _keep_their_places(regions):
        return "either" if counted and counts >= 5 else "classes"
    if counted and counts >= 5:  # even if the objects are numbered by their size
        return "objects"
    if _told_apart(regions, np.log(regions.pixels), regions.inner, regions.grain):
        return "classes"
    if counted:
        return "objects" if counts >= 3 or max(sizes) >= 5 else "either"
    return "either" if len(values) > _MANY and np.median(sizes) >= 3 else "classes"
