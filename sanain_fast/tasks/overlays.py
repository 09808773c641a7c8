"""Pictures of a sample under its true and its predicted mask."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.io.raster import Window
from sanain_fast.data.masks.legend import UNLABELLED
from sanain_fast.data.preprocess.whole import WholeSample, resized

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


def _view(interest: NDArray[np.bool_]) -> Window:
    """Choose the slice, and the part of it, that have the most of `interest`."""
    window: list[slice] = []
    for axis, side in enumerate(interest.shape):
        length = 1 if (axis, interest.ndim) == (0, 3) else min(side, _SIDE)
        others = tuple(each for each in range(interest.ndim) if each != axis)
        along = np.convolve(interest[tuple(window)].sum(others), np.ones(length), "valid")
        window.append(slice(start := int(along.argmax()), start + length))
    return tuple(window)


def _tinted(x: Tensor, where: NDArray[Any], colours: NDArray[Any], share: float) -> Tensor:
    tint = torch.from_numpy(np.broadcast_to(colours, (*where.shape, 3)) / 255).movedim(-1, 0)
    return x.lerp(tint.float(), share * torch.from_numpy(where).float())


def panels(
    sample: WholeSample, true: NDArray[np.uint8], said: NDArray[np.uint8], first: int
) -> dict[str, Tensor]:
    """Tint the classes from the number `first` on."""
    wrong = (true != said) & (true != UNLABELLED)
    objects = (true >= first) & (true != UNLABELLED)
    window = _view(wrong | objects if true.ndim == 3 else wrong)
    x = resized(sample.input(window), true[window].shape)
    x = x.reshape(len(x), *x.shape[-2:])
    true, said, wrong, objects = (
        a[window].reshape(x.shape[1:]) for a in (true, said, wrong, objects)
    )
    x = x if len(x) == 3 else x.mean(0, keepdim=True).expand(3, -1, -1)
    low, high = x.flatten().quantile(torch.tensor([0.002, 0.998]))
    x = ((x - low) / (high - low).clamp_min(1e-12)).clamp(0, 1)
    table = np.array(list(_COLOURS.values()))
    colours = [table[(each.astype(int) - first) % len(table)] for each in (true, said)]
    return {
        "true": _tinted(x, objects, colours[0], 0.45),
        "predicted": _tinted(x, said >= first, colours[1], 0.45),
        "errors, in red": _tinted(x, wrong, np.array(_WRONG), 0.9),
    }
