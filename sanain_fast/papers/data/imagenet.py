"""ImageNet's class folders, streamed, with random crops and mirrors in training."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from sanain_fast.data.dataset import Data, Hints, Request, hold_out
from sanain_fast.data.preprocess.preprocessing import MAX_SIDE, Preprocessing
from sanain_fast.data.sources import folder
from sanain_fast.data.sources.distortions import resampled
from sanain_fast.papers.data import files

_HEADROOM = 1.5  # training images are read this much larger, for their crops to keep detail
_VALIDATION = 0.02


def holds(root: Path) -> bool:
    return any(root.glob("train/n" + "[0-9]" * 8))  # a WordNet id


@dataclass(frozen=True)
class RandomCrop:
    """Take 8% to all of the area, at an aspect ratio within 4:3, and mirror half of the time."""

    size: tuple[int, ...]

    def __call__(self, x: Tensor, draws: Tensor) -> Tensor:
        area = 0.08 + 0.92 * draws[:, :1]
        aspect = ((2 * draws[:, 1:2] - 1) * math.log(4 / 3)).exp()
        extent = torch.cat([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
        centre = (1 - extent) * (2 * draws[:, 2:4] - 1)
        extent[:, 0] *= torch.where(draws[:, 4] < 0.5, -1, 1)
        given, wanted = (x.new_tensor(sides[::-1]) for sides in (x.shape[2:], self.size))
        linear = (extent * given / wanted).diag_embed()
        return resampled(x, linear, centre * given / 2, self.size, "border")


def load(request: Request) -> Data:
    root = files.folder_of(request, "imagenet", "train/ and val/, each with one folder a class")
    whole = request.preprocessing or Preprocessing(3, (request.size or 224,) * 2)
    data = folder.load(Request(root, preprocessing=whole, hints=Hints(plain=True)))
    splits, notes = dict(data.splits), data.notes
    if "val" in splits:  # the paper's figures are on it, so it must not choose the model
        splits["test"] = splits.pop("val")
        notes += ("val/ serves as the test split",)
    if "train" in splits:
        train, splits["val"] = hold_out(splits["train"], _VALIDATION, 0)
        larger = tuple(min(round(_HEADROOM * side), MAX_SIDE[2]) for side in whole.size)
        read = replace(whole, size=larger)
        splits["train"] = replace(train, read=read, transform=RandomCrop(whole.size))
    return replace(data, splits=splits, notes=notes, keep=False)
