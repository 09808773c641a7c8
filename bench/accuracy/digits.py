"""The sets of distorted digits, generated from MNIST with fixed seeds."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sanain_fast.data.sources import catalogue

Arrays = dict[str, NDArray[Any]]
Images = NDArray[np.uint8]

_SIDE = 28
_SCRAPS, _SCRAP_SIDE = 15, 6  # as dense as the six in 60×60 of Jaderberg et al., 2015
_SMALLEST_SCALE = 0.3


def _read(name: str, originals: Path) -> Arrays:
    splits = catalogue.read(f"{name}:{originals / 'mnist'}").splits
    images = {f"x_{part}": np.asarray(split.items) for part, split in splits.items()}
    return images | {f"y_{part}": np.asarray(split.labels) for part, split in splits.items()}


def _cut(x: Images, y: NDArray[Any], **counts: int) -> Arrays:
    """Cut splits of these sizes, one after another."""
    arrays, start = {}, 0
    for part, count in counts.items():
        arrays |= {f"x_{part}": x[start : start + count], f"y_{part}": y[start : start + count]}
        start += count
    return arrays


def first(name: str, originals: Path, **counts: int) -> Arrays:
    """Take the start of each split of one of the package's sets."""
    whole = _read(name, originals)
    return {key: values[: counts[key[2:]]] for key, values in whole.items()}


def upright(originals: Path) -> Arrays:
    """Centre MNIST's training digits in 40×40. Only the test split is affNIST-style."""
    whole = _read("mnist", originals)
    padded = np.pad(whole["x_train"], [(0, 0), (6, 6), (6, 6)])
    known = _cut(padded, whole["y_train"], train=50_000, val=10_000)
    return _read("affnist-style", originals) | known


def sim2mnist(originals: Path, cluttered: bool) -> Arrays:
    """Clutter is scraps from anywhere in the training digits, laid anywhere in the frame."""
    arrays, rng = _read("sim2mnist-style", originals), np.random.default_rng(0)
    if not cluttered:
        return arrays
    sources = _read("mnist", originals)["x_train"][: len(arrays["x_train"])]
    offsets = np.arange(_SCRAP_SIDE)

    def squares(count: int, side: int) -> tuple[NDArray[Any], NDArray[Any]]:
        top, left = rng.integers(side - _SCRAP_SIDE + 1, size=(2, count, 1, 1))
        return top + offsets[:, None], left + offsets

    for x in (arrays["x_train"], arrays["x_val"], arrays["x_test"]):
        for _ in range(_SCRAPS):
            scraps = sources[
                rng.integers(len(sources), size=(len(x), 1, 1)), *squares(len(x), _SIDE)
            ]
            where = np.arange(len(x))[:, None, None], *squares(len(x), x.shape[1])
            x[where] = np.maximum(x[where], scraps)
    return arrays


def _moved(digit: Images, angle: float, scale: float, side: int, by_mass: bool) -> Images:
    """Turn and shrink a digit as the published scripts do: bicubic, and with no antialiasing."""
    middle = pivot = np.full(2, _SIDE / 2)
    if by_mass:
        pivot = np.stack([digit.sum(0), digit.sum(1)]) @ (np.arange(_SIDE) + 0.5) / digit.sum()
    cos, sin = math.cos(angle) / scale, math.sin(angle) / scale
    inverse = np.array([[cos, sin], [-sin, cos]])
    matrix = np.column_stack([inverse, pivot - inverse @ middle]).ravel().tolist()
    image = Image.fromarray(digit).transform(
        (_SIDE, _SIDE), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC
    )
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def shrunk(originals: Path, train: int, side: int, turned: bool, by_mass: bool = False) -> Arrays:
    """MNIST-scale (Sosnovik et al., 2020) or, when `turned`, RS-MNIST (Gao et al., 2022).

    Those move a digit about the image's middle. Its centre of mass lies half a pixel from there,
    and so gives the angle away. `by_mass` puts the centre of mass in the middle first.
    """
    whole, rng = _read("mnist", originals), np.random.default_rng(0)
    x, y = (np.concatenate([whole[f"{key}_train"], whole[f"{key}_test"]]) for key in "xy")
    counts = {"train": train, "val": 2000, "test": 50_000}
    chosen = rng.permutation(len(x))[: sum(counts.values())]
    angles = rng.uniform(0, 2 * math.pi if turned else 0, len(chosen))
    scales = rng.uniform(_SMALLEST_SCALE, 1, len(chosen))
    moved = [_moved(*each, side, by_mass) for each in zip(x[chosen], angles, scales, strict=True)]
    return _cut(np.stack(moved), y[chosen], **counts)
