"""Whether an input is a copy of a known one, even if it was saved anew, resized or turned."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.dataset import Split

_SIDE = {2: 16, 3: 8}  # of a thumbnail, by the number of axes
_CLOSER = 0.2  # of the distance from a sample to the nearest training sample
_ROUNDING = 0.005  # of a thumbnail's distance from the mean one
_AT_ONCE = 256


def _thumbnails(x: Tensor) -> Tensor:
    return F.interpolate(x, _SIDE[x.ndim - 2], mode="area")


def _of(split: Split) -> Tensor:
    return torch.cat([_thumbnails(x) for x, _ in split.batches(32)])


def _turned(x: Tensor) -> list[Tensor]:
    """Return the images in all quarter turns and mirror images, or the volumes in all flips."""
    found = [x, x.transpose(2, 3)] if x.ndim == 4 else [x]
    for axis in range(2, x.ndim):
        found += [each.flip(axis) for each in found]
    return found


class Copies:
    """A copy of a `held_out` sample lies far closer to it than any training sample does.

    A copy of a training sample does no harm, so only an exact one is sought.
    """

    def __init__(self, train: Split, *held_out: Split) -> None:
        trained, held = _of(train), torch.cat([_of(split) for split in held_out])
        self._centre = trained.mean(0)  # taken away, so that float32 resolves small distances
        self._trained, self._held = self._flat(trained), self._flat(held)
        parts = self._held.split(_AT_ONCE)
        nearest = torch.cat([torch.cdist(part, self._trained).amin(1) for part in parts])
        self._reach = torch.maximum(_CLOSER * nearest, self._rounding(self._held))

    def _flat(self, thumbnails: Tensor) -> Tensor:
        return (thumbnails - self._centre).flatten(1)

    @staticmethod
    def _rounding(flat: Tensor) -> Tensor:
        return _ROUNDING * flat.norm(dim=1)

    def among(self, x: Tensor) -> tuple[list[bool], list[bool]]:
        """Say which of a batch are copies of held-out samples, and which of training samples."""
        small = _thumbnails(x)
        held = torch.zeros(len(x), dtype=torch.bool)
        for each in _turned(small):
            held |= (torch.cdist(self._flat(each), self._held) <= self._reach).any(1)
        trained = torch.cdist(self._flat(small), self._trained) <= self._rounding(self._trained)
        return held.tolist(), trained.any(1).tolist()
