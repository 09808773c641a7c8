"""An image or volume of any size, whose parts become a model's inputs one at a time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.io.raster import Raster, Window
from sanain_fast.data.preprocess.statistics import Statistics


def resized(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resample [channels, *spatial], averaging where it shrinks."""
    if len(size) == 3:  # an axis may shrink while another grows
        shrunk = list(map(min, size, x.shape[1:]))
        if shrunk != list(x.shape[1:]):
            x = F.interpolate(x[None], shrunk, mode="area")[0]
    if list(size) != list(x.shape[1:]):
        mode = "bilinear" if len(size) == 2 else "trilinear"
        x = F.interpolate(x[None], list(size), mode=mode, antialias=len(size) == 2)[0]
    return x


class WholeSample:
    """The values stay in the file's own type. `zooms` enlarges each axis for the model."""

    def __init__(self, raster: Raster, statistics: Statistics, zooms: Sequence[float]) -> None:
        self.raster, self.zooms, self.channels = raster, zooms, len(statistics.centre)
        self.shape = raster.values.shape[:-1]
        units, some = statistics.units, raster.thinned()
        self._factor = units.factor_of(some)
        self._statistics = statistics
        if statistics.each:
            self._statistics = statistics.of_one(units.values(some, self.channels))

    def input(self, window: Window = ()) -> Tensor:
        """Return a part, or all of it, standardised and resampled."""
        part = self.raster.part(window)
        values = self._statistics.units.values(part, self.channels, self._factor)
        values = np.moveaxis(self._statistics.standardised(values), -1, 0)
        x = torch.from_numpy(np.ascontiguousarray(values))
        sides = zip(x.shape[1:], self.zooms, strict=True)
        return resized(x, [max(1, math.floor(side * zoom + 0.5)) for side, zoom in sides])
