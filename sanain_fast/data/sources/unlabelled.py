"""The files that a user wants predictions for."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from sanain_fast.data.io import arrays, formats
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.walking import by_type, files_under
from sanain_fast.data.preprocess.preprocessing import MESH_SUFFIXES, Preprocessing, Sample, naming
from sanain_fast.data.preprocess.remarks import Tally
from sanain_fast.data.preprocess.survey import survey
from sanain_fast.data.sources import npz, table

Result = TypeVar("Result")
Given = Path | NDArray[Any] | Image.Image


def _several(shape: tuple[int, ...], preprocessing: Preprocessing, expected: bool) -> bool:
    """Say whether an array's first axis runs over samples, as is `expected` in an .npz."""
    size, channels = preprocessing.size, preprocessing.channels
    if len(shape) != len(size) + 1:
        return len(shape) == len(size) + 2
    if shape[1:] != size and (shape[-1] in (1, 3, channels) or 2 * shape[-1] < shape[-2]):
        return False  # the channels are last
    return expected or channels == 1 < shape[0]


class Found(NamedTuple):
    """An arranged sample: all of `file`, or an array in it. `root` is the user's path to it.

    Both paths are empty for a sample that was given in memory.
    """

    name: str
    raster: Raster
    file: Path
    root: Path
    whole_file: bool


class Inputs:
    """Yields each sample's name and input. A bad one goes to `report`, and the rest go on.

    A table among the paths stands for the files in the first of `columns` that it has.
    """

    def __init__(
        self,
        samples: Iterable[Sample],
        read: Preprocessing,
        report: Callable[[Exception], None],
        columns: Sequence[str] = ("path",),
    ) -> None:
        self.read, self.report = read, report
        self._roots: dict[Path, Path] = {}  # of a listed file: the folder with all of its table's
        self._given: list[tuple[int, Given]] = []  # each after its place among the samples
        for place, sample in enumerate(samples):
            if isinstance(sample, str | os.PathLike):
                self._given += [(place, file) for file in self._listed(Path(sample), columns)]
            elif isinstance(sample, np.ndarray | Image.Image):
                self._given.append((place, sample))
            else:
                kind = type(sample).__name__
                raise TypeError(f"an input must be a path, an image or a NumPy array, got {kind}")
        self.paths = [each for _, each in self._given if isinstance(each, Path)]
        self.tally = Tally(read)
        self.skipped: list[Path] = []
        self.unused: list[str] = []
        self.left_behind: list[Path] = []  # files that place a sample, but not its written map

    def _listed(self, path: Path, columns: Sequence[str]) -> list[Path]:
        if path.suffix.lower() not in table.SUFFIXES or path.is_dir():
            return [path]
        try:
            listed = table.files(path, columns, self.report)
        except (ValueError, OSError) as error:
            self.report(error)
            return []
        if listed:
            root = os.path.commonpath([os.path.abspath(file.parent) for file in listed])
            self._roots |= dict.fromkeys(listed, Path(root))
        return listed

    def notes(self) -> list[str]:
        return [*self.tally.notes(), *self.unused]

    def warnings(self) -> list[str]:
        lines = []
        if self.skipped:
            lines.append(f"files skipped, of kinds not read: {by_type(self.skipped)}")
        if self.left_behind:
            lines.append(
                "the masks lack the coordinates that these files give their inputs: "
                + by_type(self.left_behind)
            )
        return lines + self.tally.warnings()

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return self.map(lambda found: (found.name, self.read.input(found.raster)))

    def map(self, function: Callable[[Found], Result]) -> Iterator[Result]:
        """Yield the result for each sample, whose values are let go before the next is read."""
        joined: set[Path] = set()  # the first files of the samples that have several
        for place, path in self._given:
            if not isinstance(path, Path):
                yield from self._in_memory(function, f"#{place}", path)
                continue
            for file in self._files(path) if path.is_dir() else [path]:
                try:
                    first, *others = self.read.reading.files(file)
                    if first in joined:
                        continue
                    if others:
                        joined.add(first)
                    root = first if file == path else path
                    for name, sample in self._samples(first):
                        yield from self._result(function, name, sample, first, root)
                except (ValueError, OSError) as error:
                    self.report(error)

    def _in_memory(
        self, function: Callable[[Found], Result], name: str, given: NDArray[Any] | Image.Image
    ) -> Iterator[Result]:
        samples = [(name, given)]
        if isinstance(given, np.ndarray) and _several(given.shape, self.read, expected=False):
            samples = [(f"{name}[{index}]", x) for index, x in enumerate(given)]
        for own, sample in samples:
            try:
                yield from self._result(function, own, sample, Path(), Path())
            except ValueError as error:
                self.report(error)

    def _files(self, folder: Path) -> list[Path]:
        found: list[Path] = []
        skipped: list[Path] = []
        for path in files_under(folder, len(self.read.size), self.report):
            try:
                known = path.suffix.lower() in (".npz", *MESH_SUFFIXES) or formats.of(path)
                (found if known or path.is_dir() else skipped).append(path)
            except OSError as error:
                self.report(error)
        if found:
            self.skipped += skipped
        else:
            unread = f"; not read: {by_type(skipped)}" if skipped else ""
            self.report(ValueError(f"{folder}: the folder holds no samples{unread}"))
        return found

    def _samples(self, file: Path) -> Iterator[tuple[str, Path | NDArray[Any]]]:
        suffix = file.suffix.lower()
        if suffix == ".npz":
            keys = npz.keys_by_split(file, "samples").values()
            for key in keys:
                if _several(arrays.shape(file, key), self.read, expected=True):
                    stack = enumerate(arrays.stack(file, key))
                    yield from ((f"{file}:{key}[{index}]", sample) for index, sample in stack)
                else:
                    yield f"{file}:{key}", arrays.whole(file, key)
            others = [key for key in arrays.keys(file) if key not in keys]
            if unused := [key for key in others if len(arrays.shape(file, key)) > 2]:
                self.unused.append(f"{file}: arrays not used: {', '.join(unused)}")
        elif suffix == ".npy" and _several(arrays.shape(file), self.read, expected=False):
            yield from ((f"{file}[{index}]", x) for index, x in enumerate(arrays.stack(file)))
        else:
            yield str(file), file

    def _result(
        self,
        function: Callable[[Found], Result],
        name: str,
        sample: Given,
        file: Path,
        root: Path,
    ) -> Iterator[Result]:
        """A sample without data is reported alone. Any other fault is its whole file's."""
        with nullcontext() if isinstance(sample, Path) else naming(name):
            raster = self.read.raster(sample)
        try:
            found = survey(raster.thinned() if self.read.zoom else raster, self.tally.no_data)
        except ValueError as error:
            self.report(ValueError(f"{name}: {error}"))
            return
        if isinstance(sample, Path) and root in self._roots:  # so its mask keeps the subfolders
            file, root = Path(os.path.abspath(file)), self._roots[root]
        with naming(name):
            result = function(Found(name, raster, file, root, isinstance(sample, Path)))
        self.tally.add(name, found)
        yield result
