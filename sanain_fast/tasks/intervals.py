"""95% intervals of a score. The samples of a group, such as a patient, are not independent."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Groups = NDArray[Any] | None  # each sample's, or None if every sample stands alone

PARTS = 10  # of a jackknife, which needs as many groups
_Z, _T = 1.959964, 2.262157  # the normal's quantile, and Student's for PARTS - 1 degrees
_MOST_PARTS, _FEWEST_GROUPS = 20, 3  # of `of_shares`


def group_numbers(groups: Groups, samples: int) -> NDArray[np.int64]:
    return np.arange(samples) if groups is None else np.unique(groups, return_inverse=True)[1]


def wilson(errors: float, samples: float) -> list[float]:
    """Return the interval of an error rate, in percent, for independent samples."""
    centre = errors + _Z**2 / 2
    half = _Z * math.sqrt(errors * (samples - errors) / samples + _Z**2 / 4)
    return [min(max(100 * (centre + side * half) / (samples + _Z**2), 0), 100) for side in (-1, 1)]


def of_error(wrong: NDArray[np.bool_], groups: Groups) -> list[float]:
    """Return Wilson's interval with each group counted once, and uneven ones as fewer (Kish).

    That holds even if a group's samples are all right or all wrong together. How far they really
    agree cannot be told from the few groups of a usual test split.
    """
    sizes = np.bincount(group_numbers(groups, len(wrong))).astype(np.float64)
    effective = float(sizes.sum() ** 2 / (sizes**2).sum())
    return wilson(float(wrong.mean()) * effective, effective)


def jackknife(
    score: Callable[[NDArray[np.bool_]], float], groups: Groups, samples: int
) -> list[float]:
    """Return the interval of any score, from how it moves when a tenth of the groups is left out.

    `score` takes a mark for each sample that is to count.
    """
    parts = group_numbers(groups, samples) % PARTS
    spread = math.sqrt((PARTS - 1) * np.var([score(parts != part) for part in range(PARTS)]))
    whole = score(np.ones(samples, bool))
    return [whole - _T * spread, whole + _T * spread]


def of_shares(
    scores: Callable[[NDArray[np.bool_]], Mapping[str, float]],
    groups: Groups,
    telling: NDArray[np.bool_],
) -> dict[str, list[float]]:
    """Return the intervals of scores from 0 to 1. `scores` takes marks, as in `jackknife`.

    A jackknife over the groups gives a score's variance. The interval is Wilson's, for as many
    independent samples as would have that variance (Korn and Graubard), so it stays within 0 and 1.
    A score of exactly 0 or 1 has no variance, and counts each telling group once.

    `telling` marks the samples that limit what is known, such as those of the rarer class. With
    too few groups of them there is no interval.
    """
    numbers = group_numbers(groups, len(telling))
    tells = np.bincount(numbers, telling) > 0
    if (units := int(tells.sum())) < _FEWEST_GROUPS:
        return {}
    # The groups are dealt at random, the telling ones first, so that each part gets its share.
    order = np.lexsort((np.random.default_rng(0).random(len(tells)), ~tells))
    count = min(len(tells), _MOST_PARTS)
    parts = (order.argsort() % count)[numbers]
    without = [scores(parts != part) for part in range(count)]
    widening = (stdtrit(min(units, count) - 1, 0.975) / _Z) ** 2
    found = {}
    for key, score in scores(np.ones(len(telling), bool)).items():
        if all(key in each for each in without):
            variance = (count - 1) * float(np.var([each[key] for each in without])) * widening
            samples = (
                score * (1 - score) / variance if variance > 1e-18 and 0 < score < 1 else units
            )
            found[key] = [float(end) / 100 for end in wilson(score * samples, samples)]
    return found
