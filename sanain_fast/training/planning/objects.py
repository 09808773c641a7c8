"""What a frame finds in some training samples."""

import math

import numpy as np
import torch
from torch import Tensor

from sanain_fast.data.dataset import Indices, Split
from sanain_fast.nn.frame import locating
from sanain_fast.nn.frame.frame import REACH, Frame, size_of

LEAST_SIDE, _MOST_SIDE = {2: 32, 3: 16}, {2: 128, 3: 48}  # of a frame's grid, by the axes
_KEPT_DETAIL = 0.5  # the grid's pixels to one of a large object's
_SMALL, _LARGE = 0.1, 0.9  # quantiles of the sizes
_STANDS_OUT = 0.25  # the most that the ground may differ from its level, as a share of the object
_FILLS = (
    0.24  # a deviation, as a share of the side. That of a disc which touches the sides is 0.25.
)
_SIZES_APART = 0.12  # the deviation of the classes' logarithmic sizes. Jitter would hide less.


def _ground_share(x: Tensor) -> Tensor:
    """Return each sample's mean strength at its border, over that in its object."""
    weights = locating.located(x).weights
    strength = locating.strength(x).flatten(1)
    inner = torch.zeros(weights.shape[1:], dtype=torch.bool)
    inner[(slice(1, -1),) * inner.ndim] = True
    of_object = (strength * weights.flatten(1)).sum(1)
    return (strength[:, ~inner.flatten()].mean(1) / of_object).nan_to_num(1)


class Objects:
    """The main objects of the `chosen` samples.

    Attributes:
        stand_out: whether a usual one lies on a plain ground, and leaves some of it free.
        sizes: each one's standard deviation, in the input's pixels.
    """

    def __init__(self, split: Split, chosen: Indices) -> None:
        frame, shares, sizes = Frame(pose="learned"), [], []
        for part in np.array_split(chosen, math.ceil(len(chosen) / 8)):
            found = frame.measured(split.batch(part)[0])
            shares.append(_ground_share(found.x))
            sizes.append(size_of(found.root).flatten())
        self.axes, self.labels = found.x.ndim - 2, split.labels[chosen]
        self.sizes = torch.cat(sizes).numpy()
        fills = np.median(self.sizes) > _FILLS * np.sqrt(np.square(found.x.shape[2:]).mean())
        self.stand_out = float(torch.cat(shares).median()) < _STANDS_OUT and not fills

    def _extent(self, quantile: float, reach: float) -> float:
        """Return how many of the input's pixels a frame spans."""
        return 2 * reach * float(np.quantile(self.sizes, quantile))

    def side(self, reach: float) -> int:
        """Return that of a grid which keeps half of a large object's detail."""
        wanted = 8 * round(_KEPT_DETAIL * self._extent(_LARGE, reach) / 8)
        return int(np.clip(wanted, LEAST_SIDE[self.axes], _MOST_SIDE[self.axes]))

    @property
    def zoom(self) -> float:
        """By how much the small ones must be enlarged to fill the least grid."""
        return LEAST_SIDE[self.axes] / self._extent(_SMALL, REACH[self.axes])

    @property
    def differ_in_size(self) -> bool:
        """Whether the classes do. Their variance is the whole less that within them."""
        logs, classes = np.log(self.sizes), np.unique(self.labels, return_inverse=True)[1]
        means = np.bincount(classes, logs) / np.bincount(classes)
        within = np.square(logs - means[classes]).sum() / max(len(logs) - len(means), 1)
        return bool(logs.var() - within > _SIZES_APART**2)
