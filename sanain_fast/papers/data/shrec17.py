"""SHREC'17's perturbed meshes with their CSV labels. Each mesh is voxelised once, into a cache."""

import csv
import gzip
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from sanain_fast.data.dataset import Data, Request, Split
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.papers.data import files, meshes
from sanain_fast.papers.retrieval import retrieval_metrics

_FOLDERS = {split: f"{split}_perturbed" for split in ("train", "val", "test")}
_TABLES = ("all.csv", "all.csv.gz", "train.csv", "val.csv", "test.csv")
_WANTED = "all.csv and {train,val,test}_perturbed/ID.obj"
_MESHES_A_WORKER = 50  # fewer do not repay its start


def holds(root: Path) -> bool:
    return any((root / folder).is_dir() for folder in _FOLDERS.values())


def _synsets(root: Path) -> dict[str, str]:
    """Map ids to synsets. The leading zeros that a spreadsheet drops are put back."""
    synsets: dict[str, str] = {}
    for path in filter(Path.is_file, (root / name for name in _TABLES)):
        opener = gzip.open if path.suffix == ".gz" else open
        with files.reading(path, "SHREC'17 labels"), opener(path, "rt", encoding="utf-8-sig") as f:
            table = csv.DictReader(f, skipinitialspace=True)
            if not {"id", "synsetId"} <= set(table.fieldnames or ()):
                raise ValueError("line 1 must name the columns id and synsetId, between commas")
            for row in filter(lambda row: any(row.values()), table):
                shape, synset = row["id"], row["synsetId"]
                if None in row.values() or not (shape.isdigit() and synset.isdigit()):
                    raise ValueError(f"line {table.line_num} is cut short or lacks an id")
                if synsets.setdefault(shape.zfill(6), synset.zfill(8)) != synset.zfill(8):
                    raise ValueError(f"line {table.line_num} gives {shape} a second synset")
    if not synsets:
        raise ValueError(f"{root}: there are no labels; SHREC'17 is a folder with {_WANTED}")
    return synsets


@dataclass(frozen=True)
class _Cache:
    """Reads a mesh as a model's input. An empty mesh is cached as an empty file."""

    folder: Path
    preprocessing: Preprocessing

    def entry(self, mesh: Path) -> Path:
        stat = mesh.stat()
        key = ascii((str(mesh), stat.st_size, stat.st_mtime_ns, self.preprocessing.size))
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"

    def fill(self, mesh: Path) -> None:
        entry = self.entry(mesh)
        partial = entry.with_suffix(f".{os.getpid()}.partial")
        try:
            volume = meshes.voxels(mesh, max(self.preprocessing.size))
        except meshes.EmptyMesh:
            entry.touch()
            return
        with partial.open("wb") as file:
            np.savez_compressed(file, voxels=volume)
        partial.replace(entry)

    def __call__(self, mesh: Path) -> Tensor:
        entry = self.entry(mesh)
        with (
            files.reading(entry, f"the cached voxels of {mesh}, so delete it"),
            np.load(entry) as f,
        ):
            volume = f["voxels"]
        return self.preprocessing(volume)


@dataclass(frozen=True)
class _Filling(Dataset[Any]):
    cache: _Cache
    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Exception | None:
        try:
            self.cache.fill(self.paths[index])
        except (ValueError, OSError) as error:
            return error  # raised in a worker, it would gain a traceback in its message
        return None


def _fill(cache: _Cache, paths: list[Path]) -> None:
    if missing := [path for path in paths if not cache.entry(path).exists()]:
        cache.folder.mkdir(parents=True, exist_ok=True)
        workers = min(os.cpu_count() or 1, len(missing) // _MESHES_A_WORKER)
        loader = DataLoader(_Filling(cache, missing), batch_size=None, num_workers=workers)
        for error in tqdm(loader, "voxelising", unit="mesh", disable=None, leave=False):
            if error is not None:
                raise error


def load(request: Request) -> Data:
    root = files.folder_of(request, "shrec17", _WANTED)
    synsets = _synsets(root)
    classes = {synset: label for label, synset in enumerate(sorted(set(synsets.values())))}
    found = {split: sorted((root / name).glob("[!.]*.obj")) for split, name in _FOLDERS.items()}
    everything = [path for paths in found.values() for path in paths]
    if unlabelled := [path for path in everything if path.stem not in synsets]:
        raise ValueError(f"{unlabelled[0]}: no CSV in {root} has a row for this id")
    preprocessing = request.preprocessing or Preprocessing(1, (request.size or 64,) * 3)
    if len(preprocessing.size) != 3:
        raise ValueError(f"{root}: these are meshes, but the model takes images")
    cache = _Cache(files.cache_folder() / "voxels", preprocessing)
    _fill(cache, everything)

    empty = {path for path in everything if not cache.entry(path).stat().st_size}
    notes = [f"skipped {path}: the mesh is empty" for path in sorted(empty)]
    if absent := len(synsets.keys() - {path.stem for path in everything}):
        notes.append(f"{absent:,} of the {len(synsets):,} labelled shapes have no mesh")
    splits = {}
    for split, paths in found.items():
        if paths := [path for path in paths if path not in empty]:
            labels = np.array([classes[synsets[path.stem]] for path in paths], np.int64)
            names = [path.relative_to(root).as_posix() for path in paths]
            splits[split] = Split(
                paths, labels, cache, names=names, streams=True, contests=retrieval_metrics
            )
    if not splits:
        raise ValueError(f"{root}: there are no meshes; SHREC'17 is a folder with {_WANTED}")
    return Data(splits, tuple(classes), preprocessing, tuple(notes))
