"""Pictures of a sample under its true and its predicted mask."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.io.raster import Window
from sanain_fast.data.masks.legend import UNLABELLED
from sanain_fast.data.masks.objects import Numbers
from sanain_fast.data.masks.pieces import neighbours
from sanain_fast.data.preprocess.whole import WholeSample, resized

_CROP, _ACROSS = (32, 256), 5  # the side of a crop of objects, and how many fit along it
_SHOWN = 256  # pixels, at least, along that side once it is enlarged
_SIDE = 384  # of the part of a large image that is shown
_COLOURS = {
    "orange": (230, 159, 0),
    "blue": (86, 180, 233),
    "green": (0, 158, 115),
    "pink": (204, 121, 167),
    "yellow": (240, 228, 66),
    "navy": (0, 84, 168),
}
_WRONG = (255, 40, 40)


def colour_name(number: int) -> str:
    """Name the colour of a class, where the first that is no background has the number 0."""
    return list(_COLOURS)[number % len(_COLOURS)]


def _view(interest: NDArray[Any], most: int = _SIDE) -> Window:
    """Choose the slice, and the part of it, that have the most of `interest`."""
    window: list[slice] = []
    for axis, side in enumerate(interest.shape):
        length = 1 if (axis, interest.ndim) == (0, 3) else min(side, most)
        others = tuple(each for each in range(interest.ndim) if each != axis)
        along = np.convolve(interest[tuple(window)].sum(others), np.ones(length), "valid")
        best = np.flatnonzero(along == along.max())
        window.append(slice(start := int(best[len(best) // 2]), start + length))
    return tuple(window)


def _tinted(x: Tensor, where: NDArray[Any], colours: NDArray[Any], share: float) -> Tensor:
    tint = torch.from_numpy(np.broadcast_to(colours, (*where.shape, 3)) / 255).movedim(-1, 0)
    return x.lerp(tint.float(), share * torch.from_numpy(where).float())


def _picture(sample: WholeSample, window: Window) -> Tensor:
    """Return a part or a slice as [3, height, width], from 0 to 1."""
    x = resized(sample.input(window), [each.stop - each.start for each in window])
    x = x.reshape(len(x), *x.shape[-2:])
    x = x if len(x) == 3 else x.mean(0, keepdim=True).expand(3, -1, -1)
    low, high = x.flatten().quantile(torch.tensor([0.002, 0.998]))
    return ((x - low) / (high - low).clamp_min(1e-12)).clamp(0, 1)


def _edges(numbers: Numbers, between_objects: bool = False) -> NDArray[np.bool_]:
    """Mark the pixels of objects that lie beside another value."""
    found = np.zeros(numbers.shape, bool)
    for one, other in neighbours(numbers.ndim):
        differ = numbers[one] != numbers[other]
        if between_objects:
            differ &= (numbers[one] > 0) & (numbers[other] > 0)
        found[one] |= differ
        found[other] |= differ
    return found & (numbers > 0)


def outlined(
    sample: WholeSample,
    true: Numbers,
    said: Numbers,
    unmatched: tuple[Numbers, Numbers],
    across: float,
    seek_mistakes: bool,
) -> dict[str, Tensor]:
    """Show the part where most is wrong, or most objects touch. A usual one is so many `across`."""
    wrong = np.isin(true, unmatched[0]) | np.isin(said, unmatched[1])
    wishes = [wrong & seek_mistakes, _edges(true, between_objects=True), true > 0]
    interest = next((each for each in wishes if each.any()), said > 0)
    window = _view(interest, int(np.clip(_ACROSS * across, *_CROP)))
    x = _picture(sample, window)
    sides, zoom = x.shape[1:], math.ceil(_SHOWN / max(x.shape[1:]))
    pictures = {"image": (x := x.repeat_interleave(zoom, 1).repeat_interleave(zoom, 2))}
    for title, numbers, lone in zip(("true", "predicted"), (true, said), unmatched, strict=True):
        shown = numbers[window].reshape(sides).repeat(zoom, 0).repeat(zoom, 1)
        colours = np.where(np.isin(shown, lone)[..., None], _WRONG, _COLOURS["blue"])
        pictures[title] = _tinted(x, _edges(shown), colours, 1)
    return pictures


def panels(
    sample: WholeSample, true: NDArray[np.uint8], said: NDArray[np.uint8], first: int
) -> dict[str, Tensor]:
    """Tint the classes from the number `first` on."""
    wrong = (true != said) & (true != UNLABELLED)
    objects = (true >= first) & (true != UNLABELLED)
    window = _view(wrong | objects if true.ndim == 3 else wrong)
    x = _picture(sample, window)
    true, said, wrong, objects = (
        a[window].reshape(x.shape[1:]) for a in (true, said, wrong, objects)
    )
    table = np.array(list(_COLOURS.values()))
    colours = [table[(each.astype(int) - first) % len(table)] for each in (true, said)]
    return {
        "true": _tinted(x, objects, colours[0], 0.45),
        "predicted": _tinted(x, said >= first, colours[1], 0.45),
        "errors, in red": _tinted(x, wrong, np.array(_WRONG), 0.9),
    }
