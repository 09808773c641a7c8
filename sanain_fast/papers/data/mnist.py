"""MNIST's IDX files, and the affNIST-style and SIM2MNIST-style sets generated from them."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import DRAWS, Data, Request, Transform
from sanain_fast.data.sources import distortions
from sanain_fast.papers.data import files
from sanain_fast.papers.data.files import Labelled

_NAMES = [
    f"{split}-{kind}-ubyte"
    for split in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]
_WANTED = f"{', '.join(_NAMES)} (gzipped or not)"
_CHUNK = 250


def read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    with files.reading(path, "an IDX file"):
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):  # browsers unzip a download and keep its name
            content = gzip.decompress(content)
        start = 4 + 4 * axes
        if len(content) < start or content[:4] != bytes([0, 0, 8, axes]):
            raise ValueError(f"its header is not that of {'images' if axes == 3 else 'labels'}")
        shape = struct.unpack(f">{axes}I", content[4:start])
        if (held := len(content) - start) != math.prod(shape):
            raise ValueError(f"its header promises {math.prod(shape):,} bytes, but {held:,} follow")
        return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _find(root: Path, name: str) -> Path | None:
    """Look where torchvision puts the file too, and for the name that some unzippers give it."""
    names = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    paths = (folder / each for folder in (root, root / "MNIST" / "raw") for each in names)
    return next((path for path in paths if path.is_file()), None)


def holds(root: Path) -> bool:
    return any(_find(root, name) for name in _NAMES)


def _read(request: Request) -> dict[str, Labelled]:
    root = request.path or files.cache_folder()
    if request.path is None and not all(_find(root, name) for name in _NAMES):
        files.download("MNIST", root, _WANTED)
    paths = []
    for name in _NAMES:
        if (path := _find(root, name)) is None:
            raise ValueError(f"{root}: {name} is missing; MNIST is a folder with {_WANTED}")
        paths.append(path)
    parts: dict[str, Labelled] = {}
    for split, (image_file, label_file) in (("train", paths[:2]), ("test", paths[2:])):
        images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
        with files.reading(label_file, f"the labels of {image_file.name}"):
            parts[split] = images, files.checked_labels(labels, len(images))
    return parts


def load(request: Request) -> Data:
    return files.in_memory(request, _read(request), files.DIGITS)


def sim2mnist_style(x: Tensor, draws: Tensor) -> Tensor:
    """Rotate by any angle, scale by 1 to 2.4, and place anywhere in 96×96."""
    linear = (1 + 1.4 * draws[:, 1, None, None]) * distortions.rotations(2 * math.pi * draws[:, 0])
    return distortions.place(x, linear, draws[:, 2:4], 96)


def generate(images: NDArray[np.uint8], style: Transform, seed: int) -> NDArray[np.uint8]:
    """Distort each image once. The same seed gives the same set."""
    draws = torch.from_numpy(np.random.default_rng(seed).random((len(images), DRAWS))).float()
    chunks = zip(torch.tensor(images)[:, None].split(_CHUNK), draws.split(_CHUNK), strict=True)
    return torch.cat([style(x.float(), u)[:, 0].round().byte() for x, u in chunks]).numpy()


def _generated(request: Request, name: str, style: Transform, ends: tuple[int, int, int]) -> Data:
    """Cut train, val and test from all the digits, ending at `ends` sixtieths of the training set.

    For MNIST itself, a sixtieth is a thousand digits.
    """
    source = _read(request)
    images, labels = map(np.concatenate, zip(*source.values(), strict=True))
    cuts = [end * len(source["train"][1]) // 60 for end in (0, *ends)]
    parts: dict[str, Labelled] = {}
    for seed, split in enumerate(("train", "val", "test")):
        members = slice(cuts[seed], cuts[seed + 1])
        if not len(labels[members]):
            raise ValueError(f"{request.path}: too few digits for a {split} split")
        parts[split] = generate(images[members], style, seed), labels[members]
    note = f"{name}-style digits generated from MNIST; results are not comparable with {name}'s"
    return files.in_memory(request, parts, files.DIGITS, note)


def load_affnist_style(request: Request) -> Data:
    return _generated(request, "affNIST", distortions.affnist_style, (50, 60, 70))


def load_sim2mnist_style(request: Request) -> Data:
    return _generated(request, "SIM2MNIST", sim2mnist_style, (10, 15, 65))
