"""Matching predicted objects with true ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.masks.objects import Numbers

IOUS = (0.5, 0.6, 0.7, 0.8, 0.9)


class Matches(NamedTuple):
    """The numbers of a sample's `true` and `said` objects, and the IoU of each pair that overlaps.

    `pairs` is [2, pairs], with the true object first.
    """

    true: Numbers
    said: Numbers
    pairs: Numbers
    ious: NDArray[np.float64]

    def matched(self, iou: float) -> int:
        """From an IoU of 0.5, an object has one partner, unless it is cut exactly in half."""
        return min(len(np.unique(side)) for side in self.pairs[:, self.ious >= iou])

    def counts(self) -> list[int]:
        """Return the true objects, the predicted ones, and the matches at each of the `IOUS`."""
        return [len(self.true), len(self.said), *map(self.matched, IOUS)]

    def mistakes(self) -> tuple[Numbers, Numbers]:
        """Return the true and the predicted objects that have no partner at the lowest IoU."""
        true, said = self.pairs[:, self.ious >= IOUS[0]]
        return np.setdiff1d(self.true, true), np.setdiff1d(self.said, said)


def matches(true: Numbers, said: Numbers, labelled: NDArray[np.bool_]) -> Matches:
    """Only `labelled` pixels count, and no predicted object that lies mostly outside them."""
    width, some = int(said.max()) + 1, labelled & ((true > 0) | (said > 0))
    true, seen = true[some].astype(np.int64), said[some]
    true_sizes, said_sizes = np.bincount(true, minlength=1), np.bincount(seen, minlength=width)
    counted = said_sizes > np.bincount(said[~labelled], minlength=width)
    counted[0] = true_sizes[0] = 0
    codes, shared = np.unique((true * width + seen)[(true > 0) & counted[seen]], return_counts=True)
    pairs = np.stack(np.divmod(codes, width))
    ious = shared / (true_sizes[pairs[0]] + said_sizes[pairs[1]] - shared)
    return Matches(np.flatnonzero(true_sizes), np.flatnonzero(counted), pairs, ious)
