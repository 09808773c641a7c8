"""The module that resamples each input into its object's own frame."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import number, one_of, whole_number
from sanain_fast.nn.erasing import erased
from sanain_fast.nn.frame import locating, matrices, turns
from sanain_fast.nn.frame.locating import sides_of
from sanain_fast.nn.pose_head import PoseHead
from sanain_fast.ops.core import checks
from sanain_fast.reference._tensors import constant, wide

SHARES = {"size": 0.0, "affine": 1.0}
REACH = {2: 3.2, 3: 2.4}  # deviations from the centre to the grid's edge, by the number of axes
_TURN = math.radians(22.5)  # of a copy, at most. With a backbone of eight turns, that leaves none.
_TILT = math.radians(12)  # in its place for a learned pose, and about each axis in 3D
_HIDDEN = 32
_USUAL_SIZE = 8  # a deviation in pixels


class Measured(NamedTuple):
    """The main object of each input, in pixels and in the order of the tensor's axes.

    Attributes:
        x: the input without its background.
        centre: [batch, axes, 1], as an offset from the input's centre.
        root: the symmetric root of the covariance, [batch, axes, axes].
        turn: [batch, axes, axes], by which the frame is turned.
    """

    x: Tensor
    centre: Tensor
    root: Tensor
    turn: Tensor

    def packed(self) -> Tensor:
        """Return all but x, as [batch, axes, 1 + 2 · axes]."""
        return torch.cat([self.centre, self.root, self.turn], 2)


def size_of(root: Tensor) -> Tensor:
    """Return the root mean square of the deviations along the axes, as [batch, 1, 1]."""
    return (root.square().sum((1, 2), keepdim=True) / root.shape[1]).sqrt()


class ShapeHead(nn.Module):
    """What an object's size and elongation add to the outputs. It starts at nothing."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.hidden, self.last = nn.Linear(3, _HIDDEN), nn.Linear(_HIDDEN, outputs, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, root: Tensor) -> Tensor:
        size = size_of(root)
        shape = root / size  # two numbers describe it, whichever way it is turned
        facts = [
            size / _USUAL_SIZE,
            matrices.trace(shape) / root.shape[1],
            matrices.adjugate(shape)[1],
        ]
        logs = torch.cat(facts, 1).flatten(1).log().to(self.last.weight.dtype)
        return self.last(F.elu(self.hidden(logs)))


class Frame(nn.Module):
    """Show the main object of each image or volume in the middle of a grid, at one size.

    The object is what differs from the background, which is read off the corners and becomes 0.
    Give a `Frame` to `SANAIN`, or put it before any network. It returns [batch, channels, *grid].

    Args:
        share: how much of the object's stretch is taken out too, from 0 to 1. With 1, all its
            affine images look alike but for a turn.
        side: that of the grid in pixels. By default the grid has the input's size.
        pose: "any" also turns the object, so that only a quarter turn is left for the network to
            ignore. "learned" keeps it upright.
        jitter: in `train()`, scale, shear and move the frame at random by about this share.
        erase: in `train()`, blank a random box with this share of each side.
        mirrors: in `train()`, show the mirror image half of the time.
        outputs: `SANAIN` then adds a small network on the object's size and elongation to its
            backbone's outputs, which are this many. That gives up the invariance to those two.
        reach: from the centre to the grid's edge, in the object's standard deviations. It is 3.2
            by default, or 2.4 in 3D. Thin limbs need more.
    """

    _known: Tensor | None = None

    def __init__(
        self,
        share: float = 1.0,
        side: int | None = None,
        pose: str = "any",
        jitter: float = 0.0,
        erase: float = 0.0,
        mirrors: bool = False,
        outputs: int | None = None,
        reach: float | None = None,
    ) -> None:
        super().__init__()
        one_of("pose", pose, ("any", "learned"))
        for name, value in (("share", share), ("jitter", jitter), ("erase", erase)):
            if number(name, value, 0) > 1:
                raise ValueError(f"{name} must be at most 1, got {value}")
        self.share, self.jitter, self.erase = float(share), float(jitter), float(erase)
        self.side = None if side is None else whole_number("side", side, 1)
        self.outputs = None if outputs is None else whole_number("outputs", outputs, 1)
        self.reach = None if reach is None else float(number("reach", reach, 1))
        self.pose, self.mirrors = pose, bool(mirrors)
        self.head = ShapeHead(self.outputs) if self.outputs else None

    def arguments(self) -> dict[str, Any]:
        """Return what builds such a frame again."""
        names = "share", "side", "pose", "jitter", "erase", "mirrors", "outputs", "reach"
        return {name: getattr(self, name) for name in names}

    def forward(self, x: Tensor) -> Tensor:
        checks.feature_map("x", x, 2, 3)
        found = self.measured(x)
        unstretched = torch.ones_like(found.centre[None, :, :, 0])
        return self.erased(self.warp(found.x, self.maps(found, unstretched, self.training)))

    @contextmanager
    def knowing(self, packed: Tensor) -> Iterator[None]:
        """For a while, take an earlier measurement of the same batch in place of a new one."""
        self._known = packed
        try:
            yield
        finally:
            self._known = None

    def measured(self, x: Tensor) -> Measured:
        with torch.autocast(x.device.type, enabled=False):
            x = locating.without_background(x)
            if self._known is not None:
                return Measured(x, *self._known.tensor_split([1, x.ndim - 1], 2))
            found = locating.located(x.to(wide(x.dtype)))
            root = matrices.root(found.covariance)
            if self.pose == "any":
                points = constant(root, locating.points, *sides_of(found.weights, 1))
                offsets = matrices.inverse(root) @ (points - found.centre)
                turn = turns.squaring(offsets.detach(), found.weights.detach().flatten(1))
            else:
                turn = matrices.identity(root).expand_as(root)
            return Measured(x, found.centre * found.cell, root * found.cell, turn)

    def maps(self, found: Measured, scale: Tensor, at_random: bool) -> Tensor:
        """Return the matrices of `ops.affine_warp`, for copies that are stretched by `scale`.

        That is [copies, batch, axes]. The copies are turned `at_random`, or else by even steps.
        """
        (copies, batch), root, ndim = scale.shape[:2], found.root, found.x.ndim - 2
        side, reach = min(self._grid(found.x)), self.reach or REACH[ndim]
        angle = _TURN if self.pose == "any" and ndim == 2 else _TILT
        with torch.autocast(root.device.type, enabled=False):
            axes = torch.lerp(size_of(root) * matrices.identity(root), root, self.share)
            if at_random:
                exact = self.training and self.pose == "any", self.training and self.mirrors
                drawn = constant(root, turns.to_draw_from, ndim, angle, *exact)
                turned = drawn[torch.randint(len(drawn), (copies, batch), device=root.device)]
            else:
                turned = constant(root, turns.spread, ndim, angle, int(copies))[:, None]
            linear = axes @ found.turn @ (turned * (2 * reach / side / scale[:, :, None]))
            maps = torch.cat([linear, found.centre.expand(copies, -1, -1, -1)], 3)
            if self.training and self.jitter:
                noise = torch.empty_like(maps).uniform_(-self.jitter, self.jitter)
                maps = maps + linear @ (noise * constant(root, _jitter_sizes, ndim, side))
            return maps

    def warp(self, x: Tensor, maps: Tensor, fill: str = "zeros") -> Tensor:
        """In 3D, the wide filter of an export would take thousands of voxels for each result."""
        return ops.affine_warp(x, maps, self._grid(x), antialias=x.ndim == 4, padding=fill)

    def erased(self, views: Tensor) -> Tensor:
        return erased(views, self.erase) if self.training and self.erase else views

    def _grid(self, x: Tensor) -> list[int]:
        return [self.side] * (x.ndim - 2) if self.side else sides_of(x, 2)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.arguments().items())


def _jitter_sizes(ndim: int, side: int) -> turns.Matrices:
    """Weigh the noise on each entry of a map: a scale along an axis, a shear, or a shift."""
    return np.column_stack([0.7 + 0.5 * np.eye(ndim), np.full(ndim, side / 2)])


def frame_for(backbone: nn.Module, frame: object) -> Frame | None:
    """Return the `Frame` that SANAIN's argument names. A learned pose needs its objects upright."""
    if frame is None or isinstance(frame, Frame):
        return frame
    if not isinstance(frame, str) or frame not in SHARES:
        raise ValueError(f"frame must be None, 'size', 'affine' or an nn.Frame, got {frame!r}")
    heads = [each for each in backbone.modules() if isinstance(each, PoseHead)]
    upright = any(isinstance(head.raw_prior, nn.Parameter) for head in heads)
    return Frame(SHARES[frame], pose="learned" if upright else "any")
