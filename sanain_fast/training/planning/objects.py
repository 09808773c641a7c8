"""What a frame finds in some training samples."""

import math

import numpy as np
import torch
from torch import Tensor

from sanain_fast.data.dataset import Indices, Split
from sanain_fast.nn.frame import locating
from sanain_fast.nn.frame.frame import REACH, Frame, size_of

LEAST_SIDE, _MOST_SIDE = {2: 32, 3: 16}, {2: 128, 3: 48}  # of a frame's grid, by the axes
_KEPT_DETAIL = 0.8  # the grid's pixels to one of a usual object's
_STANDS_OUT = 0.25  # the most that the ground may differ from its level, as a share of the object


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
        stand_out: whether a usual one lies on a plain ground.
        extents: how many of the input's pixels each one's frame spans.
    """

    def __init__(self, split: Split, chosen: Indices) -> None:
        frame, shares, sizes = Frame(pose="learned"), [], []
        for part in np.array_split(chosen, math.ceil(len(chosen) / 8)):
            found = frame.measured(split.batch(part)[0])
            shares.append(_ground_share(found.x))
            sizes.append(size_of(found.root).flatten())
        self.axes = found.x.ndim - 2
        self.stand_out = float(torch.cat(shares).median()) < _STANDS_OUT
        self.extents = 2 * REACH[self.axes] * torch.cat(sizes).numpy()

    @property
    def side(self) -> int:
        """That of a grid which keeps most of a usual object's detail."""
        wanted = 8 * round(_KEPT_DETAIL * float(np.median(self.extents)) / 8)
        return int(np.clip(wanted, LEAST_SIDE[self.axes], _MOST_SIDE[self.axes]))

    @property
    def zoom(self) -> float:
        """By how much the small ones must be enlarged to fill the least grid."""
        return LEAST_SIDE[self.axes] / float(np.quantile(self.extents, 0.1))
