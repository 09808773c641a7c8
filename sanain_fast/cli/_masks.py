"""What `predict` does with a model that answers at every pixel."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io import channel_files, formats, outlines
from sanain_fast.data.io.maps import Writer, left_behind, writer
from sanain_fast.data.io.raster import Map, for_tiles
from sanain_fast.data.sources import pairs
from sanain_fast.data.sources.unlabelled import Found, Inputs
from sanain_fast.runs import storage
from sanain_fast.runs.outputs import Output
from sanain_fast.runs.predicting import Predictor
from sanain_fast.runs.run_folder import Config
from sanain_fast.tasks.segment import Segment


def _check(args: argparse.Namespace) -> None:
    if args.out is None or args.out.suffix.lower() == ".csv" or args.out.is_file():
        raise ValueError(f"{args.run} makes masks; give --out FOLDER for them")
    for path in args.paths:
        if args.out.resolve().is_relative_to(path.resolve()):
            raise ValueError(
                f"--out {args.out} is inside {path}, where masks would be taken for images"
            )


def _training_masks(config: Config) -> list[Path]:
    """Return the folders of the masks that the run was trained on, if they are still there."""
    kind, _, root = config.settings.data.partition(":")
    with suppress(ValueError, OSError):
        if kind == "folder":
            return [masks.resolve() for _, masks in pairs.folders(Path(root)).values()]
    return []


def _masks_in(folder: Path) -> dict[str, Path]:
    """Return the masks in a folder, by their samples' names."""
    files = list(folder.glob("*"))
    stems = {path: pairs.drawing_stem(path) for path in files if outlines.is_drawing(path)}
    stems |= {path: formats.stem(path) for path in files if formats.by_name(path)}
    return {pairs.sample_name(stem): path for path, stem in stems.items()}


class _Place(NamedTuple):
    """Where one map of a sample is to go."""

    output: Output
    suffix: str
    write: Writer
    found: Found

    def save(
        self,
        values: NDArray[Any],
        palette: NDArray[np.uint8] | None = None,
        no_data: int | None = None,
    ) -> Path:
        source = self.found.file if self.found.whole_file else None
        path = Output(self.output.path, self.output.overwrite).path  # a file may have come since
        path.parent.mkdir(parents=True, exist_ok=True)
        with storage.replacing(path, self.suffix) as partial:
            self.write(partial, Map(values, self.found.raster, source, palette, no_data))
        return path


class _Folder:
    """Names each map after its sample, and keeps the subfolders that the sample lay in."""

    def __init__(self, args: argparse.Namespace, config: Config) -> None:
        self.root, self.overwrite = args.out, args.overwrite
        self.reading = config.preprocessing.reading
        self.inputs = [path.resolve() for path in args.paths]
        self.taken = dict.fromkeys(self.inputs, "an input")
        self.training_masks, self.masks_in = _training_masks(config), cache(_masks_in)

    def _stem(self, found: Found) -> str:
        if not found.whole_file:  # as in data.npz:x_test[3]
            within = found.name.removeprefix(str(found.file))
            return found.file.stem + within.translate(str.maketrans(":[/\\", "____", "]"))
        stem = formats.stem(found.file.resolve() if found.file.is_dir() else found.file)
        return channel_files.parted(stem)[0] if self.reading.channel_files > 1 else stem

    def _check(self, path: Path) -> None:
        real = path.resolve()
        if other := self.taken.get(real):
            raise ValueError(f"{path} is already {other}; rename one, or give another --out")
        if not {*real.parents}.isdisjoint(self.inputs):
            raise ValueError(f"{path} would lie among the inputs; give another --out")
        if not {*real.parents}.isdisjoint(self.training_masks):
            stem, labels = formats.stem(path), self.masks_in(real.parent)
            label = labels.get(stem) or labels.get(stem.removesuffix("_0000"))
            if label and label != real:
                raise ValueError(
                    f"{path} would be a second mask beside the training mask {label}; "
                    "give another --out"
                )

    def claim(self, found: Found, ending: str) -> Output:
        """Claim a name before the work is done."""
        folder = self.root / found.file.relative_to(found.root).parent
        self._check(path := folder / f"{self._stem(found)}{ending}")
        output = Output(path, self.overwrite)
        self.taken[path.resolve()] = f"that of {found.name}"
        return output

    def place(self, found: Found, ending: str, dtype: np.dtype[Any]) -> _Place:
        source = found.file if found.whole_file else None
        suffix, write = writer(source, found.raster.values.ndim - 1, dtype)
        return _Place(self.claim(found, ending + suffix), suffix, write, found)


def rows(
    args: argparse.Namespace, predict: Predictor, inputs: Inputs, text: Callable[[str], str]
) -> Iterator[list[str]]:
    """Write the maps, and yield the table that lists them."""
    _check(args)
    task, folder = predict.config.task, _Folder(args, predict.config)
    assert isinstance(task, Segment)
    beside = task.beside_mask(len(predict.config.preprocessing.size))

    def row(found: Found) -> list[str]:
        mask = folder.place(found, "", task.mask_type)
        others = [folder.claim(found, file.suffix) for file in beside.values()]
        variance = args.variance and folder.place(found, "_variance", np.dtype(np.float32))
        said = predict.mask(found)
        if said.mask.dtype != task.mask_type:  # which may need another format
            del folder.taken[mask.output.path.resolve()]
            mask = folder.place(found, "", said.mask.dtype)
        paths = [mask.save(said.mask, said.palette, said.no_data)]
        for output, file in zip(others, beside.values(), strict=True):
            output.write(file.content(said))
            paths.append(output.path)
        inputs.left_behind += left_behind(found.file)
        (totals,) = task.rows(said.totals[None], text)
        del said
        if variance:
            paths.append(variance.save(predict.variance_map(found)))
        return [text(found.name), *(text(str(path)) for path in paths), *totals]

    yield ["path", "mask", *beside, *["variance"] * args.variance, *task.columns]
    with for_tiles():
        yield from inputs.map(row)
