"""The experiments' data sets, cut or distorted from the originals with fixed seeds."""

import itertools
import re
import shutil
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from bench.accuracy import digits
from bench.accuracy.digits import Arrays
from sanain_fast.evaluation.invariance import random_maps
from sanain_fast.models.affine import warp
from tests.tasks.shapes import balls


def _posed(voxels: NDArray[Any], rng: torch.Generator) -> NDArray[np.uint8]:
    """Stretch each shape along three random axes and turn it, in 48³, then average to 32³."""
    posed = []
    for x in torch.from_numpy(voxels).split(50):
        maps = random_maps(len(x), 3, rng)["affine"]
        maps[:, :3, 3] = 0
        moved = warp(F.pad(x[:, None].float(), (9,) * 6), maps.inverse())
        posed.append((255 * F.adaptive_avg_pool3d(moved, 32)[:, 0]).round().byte())
    return torch.cat(posed).numpy()


def _modelnet10(originals: Path) -> Arrays:
    arrays, rng = dict(np.load(originals / "modelnet10/modelnet10.npz")), torch.Generator()
    rng.manual_seed(0)
    return arrays | {key: _posed(arrays[key], rng) for key in ("X_train", "X_test")}


_MAKERS: dict[str, Callable[[Path], Arrays]] = {
    "affnist-2k": partial(digits.first, "affnist-style", train=2000, val=500, test=2000),
    "sim2mnist": partial(digits.sim2mnist, cluttered=False),
    "sim2mnist-clutter": partial(digits.sim2mnist, cluttered=True),
    "rs-mnist": partial(digits.shrunk, train=5000, side=56, turned=True),
    "rs-mnist-centred": partial(digits.shrunk, train=5000, side=56, turned=True, by_mass=True),
    "mnist-scale": partial(digits.shrunk, train=10_000, side=28, turned=False),
    "upright": digits.upright,
    "modelnet10": _modelnet10,
}


_ARCHIVES = {"eurosat-1k": "eurosat"} | {name: name for name in ("plankton", "textures", "bbbc039")}
_ARCHIVES["plankton-10"] = "plankton"
_BALLS = {"train": (8, 48), "val": (2, 48), "test": (4, 96)}  # volumes, and their side


def _write_balls(root: Path) -> None:
    """The test volumes are larger than a tile."""
    unfinished, seeds = root.with_suffix(".part"), itertools.count()
    for split, (count, side) in _BALLS.items():
        for seed in itertools.islice(seeds, count):
            pair = balls(seed, (side,) * 3, (4, 7), tries=side**3 // 400)
            for kind, values in zip(("images", "masks"), pair, strict=True):
                (folder := unfinished / split / kind).mkdir(parents=True, exist_ok=True)
                np.save(folder / f"{seed}.npy", values)
    unfinished.rename(root)


def _keep_ten_labels(root: Path) -> None:
    """Keep each class's first ten training files by name. A run cuts its validation from those."""
    shutil.rmtree(root / "val")
    for folder in (root / "train").iterdir():
        for path in sorted(folder.iterdir())[10:]:
            path.unlink()


def _unpack(name: str, originals: Path, root: Path) -> None:
    """EuroSAT-1k leaves out the training files that are numbered above 100."""

    def wanted(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        number = re.search(r"eurosat/train/.*_(\d+)\.jpg", member.name)
        return None if number and int(number[1]) > 100 else tarfile.data_filter(member, path)

    with tarfile.open(originals / f"{_ARCHIVES[name]}.tar.gz") as archive:
        archive.extractall(unfinished := root.with_suffix(".part"), filter=wanted)
    if name == "plankton-10":
        _keep_ten_labels(unfinished / "plankton")
    unfinished.rename(root)


def source(name: str, originals: Path, folder: Path) -> str:
    """Return the value of `--data` for a set, which is written into `folder` on first use."""
    ready = {
        "digits": "digits",
        "affnist": f"affnist-style:{originals / 'mnist'}",
        "vessels": str(originals / "vesselmnist3d.npz"),
        "solar": str(originals / "solar.npz"),
    }
    if name in ready:
        return ready[name]
    if name == "balls":
        if not (folder / name).exists():
            _write_balls(folder / name)
        return str(folder / name)
    if name in _ARCHIVES:
        if not (folder / name).exists():
            _unpack(name, originals, folder / name)
        return str(folder / name / _ARCHIVES[name])
    path = folder / f"{name}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(unfinished := path.with_suffix(".part.npz"), **_MAKERS[name](originals))
        unfinished.rename(path)
    return f"npz-plain:{path}"
