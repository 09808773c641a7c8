"""A pretrained network gets its pictures on the scale that it was trained on."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from sanain_fast.data.dataset import Data
from sanain_fast.data.preprocess import remarks
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.preprocess.statistics import Statistics, Units
from sanain_fast.data.sources import files
from sanain_fast.models import pretrained
from sanain_fast.runs import run_folder, transfer
from sanain_fast.runs.settings import Settings

_FILLED = 0.25  # of its full scale, that the values of a picture of over 8 bits must span


def _full_scale(read: Preprocessing) -> int | None:
    """Return the value of white, if the samples are pictures that have one."""
    if len(read.size) != 2 or read.channels not in (1, 3) or read.zoom or read.value_range:
        return None
    if (statistics := read.statistics) is None:  # the papers' data sets
        return 255
    full = statistics.units.full_scale
    if statistics.each or not full:
        return None
    # CT that is stored around 32768, or faint reflectances, only happen to lie in such a range.
    return full if full == 255 or statistics.high - statistics.low >= _FILLED * full else None


def _published(read: Preprocessing, mean: list[float], std: list[float]) -> Statistics | None:
    """Return the statistics that give (value / white - mean) / std."""
    if not (full := _full_scale(read)) or len(mean) not in (1, 3):
        return None
    if len(mean) != read.channels:
        mean, std = ([float(np.mean(values))] * read.channels for values in (mean, std))
    centre, spread = (tuple(full * value for value in values) for values in (mean, std))
    if read.statistics:
        return replace(read.statistics, centre=centre, spread=spread)
    anything = ((0.0, float(full)),) * read.channels
    return Statistics(
        Units("uint8", full, None), centre, spread, 0, full, anything, anything, False
    )


def _from_unit_range(read: Preprocessing, x: Tensor) -> Tensor:
    assert read.statistics
    centre, spread = x.new_tensor([read.statistics.centre, read.statistics.spread])[..., None, None]
    return read.with_margin((255 * x - centre) / spread)


def with_published_scale(data: Data, settings: Settings) -> Data:
    """Return a new run's complete data, scaled as its pretrained network expects.

    Data that is not made of pictures keeps its own standardisation. So does a run that starts from
    one that did.
    """
    if not settings.pretrained or not _full_scale(data.preprocessing):
        return data
    assert settings.backbone
    if not (scale := pretrained.scale(settings.backbone, transfer.architecture(settings))):
        return data
    if settings.init:
        earlier = run_folder.read_config(Path(settings.init)).preprocessing
        if not earlier.statistics or earlier.statistics != _published(earlier, *scale):
            return data
    if not (statistics := _published(data.preprocessing, *scale)):
        return data

    read = replace(data.preprocessing, statistics=statistics)
    note = f"{remarks.standardisation(read)}, as the pretrained network expects"
    if data.preprocessing.statistics is None:
        finish = partial(_from_unit_range, read)
        splits = {name: replace(split, finish=finish) for name, split in data.splits.items()}
        return replace(data, splits=splits, preprocessing=read, notes=(*data.notes, note))
    inner, old = replace(read, margin=0), remarks.standardisation(data.preprocessing)
    splits = {name: replace(s, read=inner, streams=data.keep) for name, s in data.splits.items()}
    data = replace(data, splits=splits, preprocessing=read)
    if data.keep:  # the inputs that were kept have the old scale
        data = replace(files.kept(data), notes=data.notes)
    return replace(data, notes=tuple(note if line == old else line for line in data.notes))
