"""What a look at the training samples shows, before anything is trained."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.dataset import Data, Indices, Split
from sanain_fast.models.averaged import grid_motions, moved

_LOOKED_AT = 2**22  # values, in at most 64 samples, show the borders
_MATCHED, _MATCHED_VALUES = 512, 2**26  # the most samples and values that show a top
_THUMBNAIL = {2: 16, 3: 8}  # its side, by the number of axes
_BEYOND_CHANCE = 3  # standard deviations
_NEIGHBOURS = 5
_DECIDES, _BLURRED = 0.95, 0.85  # shares of the samples whose class is found
_LOG_AREA = 0.35  # about how far the augmentation and the stretch change an area


def some_of(split: Split, count: int) -> Indices:
    """Return the indices of so many samples at random, and always the same ones."""
    return np.random.default_rng(0).permutation(len(split))[:count]


def border_share(data: Data) -> float:
    """Return the root mean square of the samples' borders, over that of the whole samples."""
    train = data.splits["train"]
    count = min(max(_LOOKED_AT // math.prod(data.preprocessing.shape), 2), 64)
    x, _ = train.batch(some_of(train, count))
    faces = [x.index_select(a, torch.tensor([0, x.shape[a] - 1])) for a in range(2, x.ndim)]
    border = torch.stack([face.square().mean() for face in faces]).mean()
    return float((border / x.square().mean().clamp_min(1e-30)).sqrt())


def _thumbnails(x: Tensor) -> Tensor:
    """Shrink the largest square or cube in the middle of each sample, and take away its mean."""
    side, axes = min(x.shape[2:]), tuple(range(2, x.ndim))
    for axis in axes:
        x = x.narrow(axis, (x.shape[axis] - side) // 2, side)
    small = F.interpolate(x, min(side, _THUMBNAIL[len(axes)]), mode="area")
    return small - small.mean(axes, keepdim=True)


def _place_and_size(x: Tensor) -> Tensor:
    """Return each sample's logarithmic area, and its centre from -1 to 1 along each axis."""
    size = x.abs().amax(1).double()
    weights = size.square().flatten(1) + 1e-30  # squares, so that noise counts for little
    area = weights.sum(1).square() / weights.square().sum(1)
    points = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in size.shape[1:]))
    centre = weights @ points.double() / weights.sum(1, keepdim=True)
    return torch.cat([area.log()[:, None], centre], 1)


class Fellows:
    """Compares some training samples with each other, but never two of the same group."""

    def __init__(self, data: Data, strata: Indices) -> None:
        train, values = data.splits["train"], math.prod(data.preprocessing.shape)
        chosen = some_of(train, min(max(_MATCHED_VALUES // values, 64), _MATCHED))
        batches = (train.batch(part)[0] for part in np.array_split(chosen, len(chosen) // 16 + 1))
        seen = [(_thumbnails(x), _place_and_size(x)) for x in batches]
        self.thumbnails, self.places = (torch.cat(column) for column in zip(*seen, strict=True))
        groups = chosen if (units := train.units()) is None else units[chosen]
        self.apart = torch.from_numpy(groups[:, None] != groups)
        self.strata = torch.as_tensor(strata[chosen])

    def oriented(self) -> bool:
        """Say whether the samples of a class tend to lie the same way.

        Each sample is matched with every quarter turn of the others of its stratum. If the data
        has no top, its best match is as likely to be any one of the turns as to be unturned.
        """
        x, allowed = self.thumbnails, self.apart & (self.strata[:, None] == self.strata)
        motions = grid_motions(x.ndim - 2, turns=True, mirrors=False)
        turns = [F.normalize(moved(x, motion).flatten(1)) for motion in motions]
        best = torch.stack(
            [(turns[0] @ each.T).masked_fill(~allowed, -2).amax(1) for each in turns]
        )
        unturned = int((best[0] > best[1:].amax(0) + 1e-5).sum())
        count, chance = int(allowed.any(1).sum()), 1 / len(turns)
        deviation = math.sqrt(count * chance * (1 - chance))
        return unturned > count * chance + _BEYOND_CHANCE * deviation

    def _found(self, features: Tensor) -> float:
        """Return the mean share of a class that its nearest neighbours give the right class."""
        distances = torch.cdist(features, features).masked_fill(~self.apart, math.inf)
        nearest = distances.topk(min(_NEIGHBOURS, len(features)), largest=False).indices
        right = (self.strata[nearest].mode(1).values == self.strata).double()
        return float(np.mean([right[self.strata == own].mean() for own in self.strata.unique()]))

    def told_by_place_or_size(self) -> bool:
        """Say whether those alone give the class, and would not if training changed them."""
        areas = self.places[:, :1]
        changes = np.random.default_rng(0).uniform(-_LOG_AREA, _LOG_AREA, areas.shape)
        if self._found(areas + torch.from_numpy(changes)) > _BLURRED:
            return False
        return max(self._found(areas), self._found(self.places[:, 1:])) >= _DECIDES
