"""95% intervals of a score. The samples of a group, such as a patient, are not independent."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Groups = NDArray[Any] | None  # each sample's, or None if every sample stands alone

PARTS = 10  # of a jackknife, which needs as many groups
_Z, _T = 1.959964, 2.262157  # the normal's quantile, and Student's for PARTS - 1 degrees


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
