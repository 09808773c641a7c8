"""Random maps of a training batch that suit its pose and its background.

They are drawn and applied on the batch's device, and never wait for it.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.preprocess.canvas import ink_level
from sanain_fast.data.sources.distortions import rotations, shifted
from sanain_fast.nn.erasing import erased
from sanain_fast.ops.affine_warp import affine_warp, from_xyz
from sanain_fast.runs.methods import method_named, zoom_of
from sanain_fast.runs.settings import Settings
from sanain_fast.steerable.groups import group_named
from sanain_fast.tasks.task import Task

# At a strength of 1:
_TILT = math.radians(12)  # of a sample whose pose is learned
_LOG_SCALE = 0.1
_SHIFT = 0.06  # of a side, where an object leaves no more room than that
_ZOOMED_LIGHT = 0.25  # a picture from another distance has another exposure too
_RESAMPLED = 0.5  # the share that is turned and scaled. The rest stay as sharp as test samples.


def _uniform(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(len(x), *shape).uniform_(-1, 1)


def _from_quaternions(q: Tensor) -> Tensor:
    w, x, y, z = F.normalize(q, dim=1).unbind(1)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return torch.stack([torch.stack(row, 1) for row in rows], 1)


def _turns(x: Tensor, tilt: float | None) -> Tensor:
    """Return a rotation for each sample: by up to `tilt` about each axis, or any at all."""
    if x.ndim == 4:
        return rotations(_uniform(x) * (math.pi if tilt is None else tilt))
    if tilt is None:
        return _from_quaternions(x.new_empty(len(x), 4).normal_())
    return _from_quaternions(F.pad(_uniform(x, 3) * tilt / 2, (1, 0), value=1))


def _ink(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre and half sides of the box around each sample's content, on (x, y, z)."""
    size, axes = x.abs(), range(1, x.ndim)
    profiles = [size.amax([other for other in axes if other != axis]) for axis in axes[:0:-1]]
    level = ink_level(profiles[0].amax(1, keepdim=True))
    low, high = [], []
    for profile in profiles:
        line = (profile >= level).to(x.dtype)
        low.append(line.argmax(1) - line.shape[1] / 2)
        high.append(line.shape[1] / 2 - line.flip(1).argmax(1))
    lows, highs = torch.stack(low, 1).to(x.dtype), torch.stack(high, 1).to(x.dtype)
    return (highs + lows) / 2, (highs - lows) / 2


class Augmentation:
    """Turns, scales and moves each sample, cuts out `crop` of each side, and perhaps mirrors it.

    An object on an empty background goes anywhere that it fits in the frame.
    """

    def __init__(self, settings: Settings, shape: tuple[int, ...], device: torch.device) -> None:
        self.settings, self.zoom = settings, zoom_of(settings)
        self.output = [max(round(side * settings.crop), 1) for side in shape[1:]]
        self.sides, self.cropped = (
            torch.tensor(sides[::-1], dtype=torch.float32, device=device)
            for sides in (shape[1:], self.output)
        )
        # The maps that keep a sample sharp. A network that is not steerable must see every turn.
        turns, _ = group_named("C4" if len(shape) == 3 else "O").quadrature()
        turned = settings.pose == "any" and (settings.pretrained or settings.method != "sanain")
        turned = turned and (settings.pretrained or len(set(shape[1:])) == 1)
        self.exact = self.sides.new_tensor(turns.round() if turned else turns[:1].round())

    def __call__(self, x: Tensor, target: Tensor, task: Task) -> tuple[Tensor, Tensor]:
        settings = self.settings
        if settings.framed:  # the frame would undo these maps, so it draws its own
            return x, target
        if most := settings.max_shift:
            offsets = torch.randint(-most, most + 1, (len(x), x.ndim - 2), device=x.device)
            x, target = shifted(x, offsets), task.moved(target, partial(shifted, offsets=offsets))
        mirrors = settings.mirrors and "mirrors" in method_named(settings.method).uses
        if settings.augment or mirrors or settings.crop < 1 or self.zoom > 1:
            move = self._draw(x, mirrors, task.rescales)
            x, target = move(x), task.moved(target, move)
        if settings.erase:
            x = erased(x, settings.erase)
        relighting = _ZOOMED_LIGHT if self.zoom > 1 else task.relighting
        if light := settings.augment * relighting:
            gain, offset = light * _uniform(x, 2, *[1] * (x.ndim - 1)).transpose(0, 1)
            x = torch.addcmul(offset, x, gain.exp())
        return x, target

    def _draw(self, x: Tensor, mirrors: bool, rescales: bool) -> Callable[[Tensor], Tensor]:
        settings, ndim = self.settings, x.ndim - 2
        linear = torch.eye(ndim, dtype=x.dtype, device=x.device).repeat(len(x), 1, 1)
        if settings.augment:
            tilt = None if settings.pose == "any" else settings.augment * _TILT * rescales
            scale = (_uniform(x, 1, 1) * settings.augment * _LOG_SCALE * rescales).exp()
            resampled = _uniform(x, 1, 1).abs() < _RESAMPLED
            if len(self.exact) > 1:
                linear = self.exact[torch.randint(len(self.exact), (len(x),), device=x.device)]
            linear = torch.where(resampled, _turns(x, tilt) * scale, linear)
        if mirrors:
            linear[:, :, 0] *= _uniform(x, 1).sign()
        covered = self.cropped  # of the sample, in its own pixels
        if self.zoom > 1:
            factors = self.zoom ** _uniform(x, 1)
            linear, covered = linear / factors[..., None], covered / factors

        least = settings.augment * _SHIFT * self.sides
        if settings.augment and settings.fill == "zeros":
            centre, half = _ink(x)
            place = _uniform(x, ndim) * torch.maximum((self.cropped / 2 - half).abs(), least)
            shift = centre - (linear @ place[..., None])[..., 0]
        else:
            shift = _uniform(x, ndim) * torch.maximum((self.sides - covered) / 2, least)
        spare = (self.sides - self.cropped) / 2
        shift = (shift + spare).round() - spare  # from pixel centres to pixel centres
        matrices, antialias = from_xyz(linear, shift)[None], self.zoom > 1
        return partial(
            affine_warp,
            matrices=matrices,
            size=self.output,
            antialias=antialias,
            padding=settings.fill,
        )
