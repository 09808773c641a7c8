"""What a look at the training samples shows, before anything is trained."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.dataset import Data, Indices, Split, hold_out
from sanain_fast.data.sources.catalogue import UPRIGHT
from sanain_fast.models.averaged import grid_motions, moved
from sanain_fast.nn import Frame
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.task import Task, imbalanced
from sanain_fast.training.planning.objects import Objects
from sanain_fast.training.resident import in_memory

_EMPTY, _FULL = 0.25, 0.75  # the border's root mean square, as a share of the whole's
_EXCERPT = {"train": 2048, "val": 512}  # samples, at most
_FEW, _HELD_OUT = 32, 0.25
_LOOKED_AT = 2**22  # values, in at most 64 samples, show the borders
_MATCHED, _MATCHED_VALUES = 512, 2**26  # the most samples and values that show a top
_MEASURED, _MEASURED_VALUES = 128, 2**23  # the most samples and values that show their objects
_THUMBNAIL = {2: 16, 3: 8}  # its side, by the number of axes
_BEYOND_CHANCE = 3  # standard deviations
_NEIGHBOURS = 5
_DECIDES, _BLURRED = 0.95, 0.85  # shares of the samples whose class is found
_LOG_AREA = 0.35  # about how far the augmentation and the stretch change an area


def some_of(split: Split, count: int) -> Indices:
    """Return the indices of so many samples at random, and always the same ones."""
    return np.random.default_rng(0).permutation(len(split))[:count]


class Facts:
    """What the rules know of a run's `data`. `earlier` has the settings of its `--init`."""

    def __init__(self, data: Data, task: Task, source: str, earlier: Settings | None) -> None:
        self.data, self.task, self.source, self.earlier = data, task, source, earlier
        self.train, self.shape = data.splits["train"], data.preprocessing.shape
        self.samples, self.axes = len(self.train), len(self.shape) - 1
        self.classifies = task.targets == "class"
        self.upright = source.partition(":")[0] in UPRIGHT or data.defaults.get("pose") == "learned"
        self.imbalanced = self.classifies and imbalanced(task.strata(self.train.labels))

    @cached_property
    def _border_share(self) -> float:
        """The root mean square of the samples' borders, over that of the whole samples."""
        count = min(max(_LOOKED_AT // math.prod(self.shape), 2), 64)
        x, _ = self.train.batch(some_of(self.train, count))
        faces = [x.index_select(a, torch.tensor([0, x.shape[a] - 1])) for a in range(2, x.ndim)]
        border = torch.stack([face.square().mean() for face in faces]).mean()
        return float((border / x.square().mean().clamp_min(1e-30)).sqrt())

    @property
    def on_empty_ground(self) -> bool:
        """A patch's border says nothing of that. Of the samples with masks, scans have one."""
        return self.upright if self.task.dense else self._border_share < _EMPTY

    @property
    def scenes(self) -> bool:
        """Whether the samples fill a large frame and have one class, which a part may show too."""
        return self.classifies and min(self.shape[1:]) >= 48 and self._border_share > _FULL

    @property
    def new_flat_scenes(self) -> bool:
        """Whether the scenes are images, and no earlier run's model is to learn them."""
        return self.scenes and self.axes == 2 and not self.earlier

    @cached_property
    def excerpt(self) -> Data:
        """The samples that trials use. It has no test split.

        A tiny validation split shows nothing, so a share of the training samples takes its place.
        """
        train, val = self.train, self.data.splits["val"]
        if len(val) < _FEW:
            rest, held = hold_out(train, _HELD_OUT, 0, self.task.strata)
            if len(held) > len(val):
                train, val = rest, held
        splits = {"train": train, "val": val}
        splits = {name: each.subset(some_of(each, _EXCERPT[name])) for name, each in splits.items()}
        return replace(self.data, splits=splits)

    @cached_property
    def read_once(self) -> dict[str, Split]:
        """The excerpt's splits, which keep in memory what one trial has read for the next."""
        return {name: in_memory(split) for name, split in self.excerpt.splits.items()}

    @cached_property
    def fellows(self) -> "Fellows":
        return Fellows(self.excerpt, self.task.strata(self.excerpt.splits["train"].labels))

    @cached_property
    def objects(self) -> Objects:
        count = min(max(_MEASURED_VALUES // math.prod(self.shape), 16), _MEASURED)
        train = self.excerpt.splits["train"]
        return Objects(train, some_of(train, count))

    def oriented(self, framed: bool) -> bool:
        """Say whether the samples of a class, or their frames, tend to lie the same way."""
        if not framed:
            return self.fellows.oriented()
        train = self.excerpt.splits["train"]
        upright = Frame(share=0, side=_THUMBNAIL[self.axes], pose="learned").eval()
        return Fellows(self.excerpt, self.task.strata(train.labels), upright).oriented()

    @property
    def told_by_place_or_size(self) -> bool:
        return self.classifies and self.fellows.told_by_place_or_size()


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

    def __init__(self, data: Data, strata: Indices, frame: Frame | None = None) -> None:
        train, values = data.splits["train"], math.prod(data.preprocessing.shape)
        chosen = some_of(train, min(max(_MATCHED_VALUES // values, 64), _MATCHED))
        batches = (train.batch(part)[0] for part in np.array_split(chosen, len(chosen) // 16 + 1))
        seen = [
            (_thumbnails(x), _place_and_size(x))
            for x in (map(frame, batches) if frame else batches)
        ]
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
