"""A data set of labelled files, however they were listed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sanain_fast.data import scratch
from sanain_fast.data.dataset import Data, Request, Split
from sanain_fast.data.io import formats
from sanain_fast.data.preprocess import fitting
from sanain_fast.data.preprocess.preprocessing import Preprocessing, naming, scaled
from sanain_fast.data.preprocess.survey import Survey, agreed, survey
from sanain_fast.data.threads import each

KEPT_BYTES = 2**33  # a set with more is decoded anew each epoch


class Entry(NamedTuple):
    path: Path
    name: str
    label: str
    group: str | None = None


def _survey(path: Path, request: Request) -> Survey:
    raster = formats.read(path)
    with naming(path):
        raster = raster.arranged(request.axes)
        *size, bands = raster.values.shape
        # A sample over a limit is refused now, before all the others are read.
        Preprocessing(bands, scaled(size, request.size))
        return survey(raster, request.hints.no_data)


def gathered(
    request: Request, listed: Mapping[str, Sequence[Entry]], classes: tuple[str, ...]
) -> Data:
    """For a new run, decode every file, so that a bad one shows before training."""
    paths = [entry.path for entries in listed.values() for entry in entries]
    preprocessing, surveys = request.preprocessing, {}
    if preprocessing is None:
        found = list(each(lambda path: _survey(path, request), paths, "checking files"))
        surveys = dict(zip(paths, agreed(found), strict=True))
        with naming(request.path):
            preprocessing = fitting.geometry(list(surveys.items()), request.size)
    kind = "images" if len(preprocessing.size) == 2 else "volumes"
    indices = {name: index for index, name in enumerate(classes)}
    splits = {}
    for name in sorted(listed):
        items, names, labels, groups = zip(*listed[name], strict=True)
        splits[name] = Split(
            items,
            np.array([indices[label] for label in labels], np.int64),
            preprocessing,
            names=names,
            streams=True,
            groups=None if groups[0] is None else np.array(groups),
            surveys=[surveys[path] for path in items] if surveys else None,
        )
    return Data(splits, classes, preprocessing, (f"{len(paths):,} {kind}",), keep=True)


@dataclass(frozen=True)
class _Kept:
    """Reads inputs that were made once. A process that was not forked decodes them again."""

    read: Preprocessing
    rows: Mapping[Path, int]
    inputs: scratch.Scratch

    def __call__(self, path: Path) -> Tensor:
        return torch.from_numpy(self.inputs[self.rows[path]])

    def __reduce__(self) -> tuple[Any, ...]:
        return replace, (self.read,)


def kept(data: Data) -> Data:
    """Preprocess each file once, into a scratch file, if there is room."""
    read = replace(data.preprocessing, margin=0)
    paths = list(dict.fromkeys(path for split in data.splits.values() for path in split.items))
    shape = (len(paths), *read.shape)
    if 4 * math.prod(shape) > min(KEPT_BYTES, scratch.free_bytes() // 2):
        return replace(data, notes=(*data.notes, "the files are decoded anew each epoch"))
    inputs = scratch.Scratch(np.dtype(np.float32), shape)
    for x in each(read, paths, "reading files"):
        inputs.file.write(x.numpy().tobytes())
    inputs.file.flush()
    stored = _Kept(read, {path: row for row, path in enumerate(paths)}, inputs)
    splits = {name: replace(s, read=stored, streams=False) for name, s in data.splits.items()}
    return replace(data, splits=splits)
