"""From a user's image or volume to a model's input."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from sanain_fast.data.io.raster import FULL_SCALE, Raster, dimensions
from sanain_fast.data.io.reading import Reading
from sanain_fast.data.preprocess import canvas
from sanain_fast.data.preprocess.statistics import Statistics, in_unit_range, matched
from sanain_fast.data.preprocess.whole import WholeSample, resized

MAX_SIDE = {2: 1024, 3: 128}  # of a model's input, by its number of axes
_DEFAULT_SIDE = {2: 128, 3: 64}
MAX_CHANNELS = 64
MESH_SUFFIXES = {".obj", ".off", ".ply", ".stl"}
_VOXELS = "sanain_fast.papers.data.meshes:voxels"
_OTHER_UNIT = 100  # times the training files' voxel, or that small a part of it

Sample = str | os.PathLike[str] | Image.Image | NDArray[Any]


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Put `name` before an error's message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@dataclass(frozen=True)
class Preprocessing:
    """Scale the values, match the channels, fit within `size` and pad evenly with zeros.

    Attributes:
        channels: how many the model takes.
        size: a sample's height and width, after the depth for volumes.
        value_range: without `statistics`, the array values that become 0 and 1. Without either, and
            for pictures, the type decides: 255 or 65535 is 1, and floats must be in [0, 1] already.
        margin: zeros added on every side at the end, beyond `size`.
        statistics: standardise each channel.
        voxel: the side of the input's voxels in millimetres. With it, a volume is not enlarged to
            fill `size`.
        spacing: the voxel size of a volume that does not give its own.
        zoom: with it, a sample is not fitted into `size`, which is that of a training patch. It
            keeps its shape, and is scaled by this.
        reading: how files are read.
        scale: with it, every sample is resized by this one factor, and is not enlarged to fill
            `size`. One that is then too large loses its empty margins, and is shrunk if need be.
        keeps_scale: refuse a sample whose scale would be lost. With a `scale` or a `voxel`, that is
            one that would be shrunk. Without, it is one of another size than `stored_size`.
        stored_size: that of the training files, if they all have the same.
        voxel_shape: with a `zoom`, the sides of the input's voxels as multiples of `voxel`.
        mirrored: pad a sample to `size` with its mirror images, and not with zeros.
    """

    channels: int
    size: tuple[int, ...]
    value_range: tuple[float, float] | None = None
    margin: int = 0
    statistics: Statistics | None = None
    voxel: float | None = None
    spacing: tuple[float, ...] | None = None
    zoom: float | None = None
    reading: Reading = field(default_factory=Reading)
    scale: float | None = None
    keeps_scale: bool = False
    stored_size: tuple[int, ...] | None = None
    voxel_shape: tuple[float, ...] | None = None
    mirrored: bool = False

    def __post_init__(self) -> None:
        if len(self.size) not in MAX_SIDE or min(self.channels, *self.size, self.margin + 1) < 1:
            raise ValueError(f"an input of shape {list(self.shape)} is no image or volume")
        if max(self.size) > (limit := MAX_SIDE[len(self.size)]):
            raise ValueError(f"--size {max(self.size)} is over the limit of {limit}")
        if max(self.shape[1:]) > limit:
            raise ValueError(f"--margin {self.margin} takes the input over the limit of {limit}")
        if self.channels > MAX_CHANNELS:
            raise ValueError(f"{self.channels} channels are over the limit of {MAX_CHANNELS}")
        if self.statistics and len(self.statistics.centre) != self.channels:
            raise ValueError("the statistics must have one entry a channel")
        for name, factor in (("zoom", self.zoom), ("scale", self.scale)):
            if factor is not None and not 0 < factor < math.inf:
                raise ValueError(f"the {name} must be above 0, got {factor}")

    @classmethod
    def stored(cls, facts: Mapping[str, Any], reading: Reading) -> "Preprocessing":
        """Undo `asdict` and JSON. A missing key takes its default."""
        statistics, voxel = facts.get("statistics"), facts.get("voxel")
        return cls(
            int(facts["channels"]),
            tuple(map(int, facts["size"])),
            facts["value_range"] and tuple(facts["value_range"]),
            int(facts.get("margin", 0)),
            statistics and Statistics.stored(statistics),
            voxel and float(voxel),
            voxel and tuple(map(float, facts["spacing"])),
            facts.get("zoom"),
            reading,
            facts.get("scale"),
            bool(facts.get("keeps_scale")),
            tuple(facts.get("stored_size") or ()) or None,
            tuple(facts.get("voxel_shape") or ()) or None,
            bool(facts.get("mirrored")),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *(side + 2 * self.margin for side in self.size))

    def __call__(self, sample: Sample) -> Tensor:
        """Return float32 of `shape` for a file, a DICOM series' folder, an image or an array.

        An array is [*spatial], [*spatial, channels] or [channels, *spatial]. With a `zoom`, the
        result has the sample's own shape.
        """
        raster = self.raster(sample)
        with naming(sample) if isinstance(sample, str | os.PathLike) else nullcontext():
            return self.input(raster)

    def raster(self, sample: Sample) -> Raster:
        """Read a sample, and arrange it for the model."""
        axes = len(self.size)
        if isinstance(sample, np.ndarray):
            return Raster(sample).arranged(axes, self.channels)
        if isinstance(sample, Image.Image):
            raster = self.reading.from_pillow(sample)
        elif not isinstance(sample, str | os.PathLike):
            raise TypeError(f"sample must be a path, an image or an array, got {type(sample)}")
        elif axes == 3 and Path(sample).suffix.lower() in MESH_SUFFIXES:
            raster = Raster(resolve_name(_VOXELS)(sample, max(self.size)))
        else:
            raster = self.reading(sample)
        if self.value_range and raster.axes == 2 and raster.values.dtype.name in FULL_SCALE:
            shares = raster.values / FULL_SCALE[raster.values.dtype.name]
            raster = replace(raster, values=np.interp(shares, (0, 1), self.value_range))
        with naming(sample):
            return raster.arranged(axes, self.channels)

    def input(self, raster: Raster) -> Tensor:
        """Return the input of a sample from `raster`."""
        return self.whole(raster).input() if self.zoom else self.placed(raster)[0]

    def placed(self, raster: Raster) -> tuple[Tensor, canvas.Placement]:
        """Without a `zoom`, return the input, and where in the sample its pixels lie."""
        if self.statistics:
            values = self.statistics.standardised(
                self.statistics.units.values(raster, self.channels)
            )
        else:
            values = matched(self._unit_values(raster.values), self.channels)
        x = torch.from_numpy(np.ascontiguousarray(np.moveaxis(values, -1, 0)))
        x, placement = self._fit(x, raster.spacing or self.spacing)
        return self.with_margin(x), placement

    def whole(self, raster: Raster) -> WholeSample:
        """With a `zoom`, return a sample from `raster` that is to be cut into inputs."""
        assert self.statistics
        return WholeSample(raster, self.statistics, self.zooms(raster.spacing))

    def zooms(self, spacing: tuple[float, ...] | None) -> list[float]:
        """Return the model's pixels to one of a sample's, along each axis."""
        assert self.zoom
        if not (self.voxel and self.spacing):
            return [self.zoom] * len(self.size)
        self._check_unit(spacing := spacing or self.spacing)
        sides = self.voxel * np.array(self.voxel_shape or 1.0)
        return (self.zoom * np.array(spacing) / sides).tolist()

    def _check_unit(self, spacing: tuple[float, ...]) -> None:
        if self.spacing and not 1 / _OTHER_UNIT < min(spacing) / min(self.spacing) < _OTHER_UNIT:
            raise ValueError(
                f"its voxels are {dimensions(spacing)} mm, but the usual ones are "
                f"{dimensions(self.spacing)} mm; check the unit in its header"
            )

    def check_values(self, dtype: np.dtype[Any], low: float, high: float) -> None:
        if not (self.value_range or dtype.name in FULL_SCALE or in_unit_range(low, high)):
            raise ValueError(
                f"{dtype.name} values from {low:g} to {high:g} have no known scale; "
                "save them as 8-bit or 16-bit unsigned integers, or as floats in [0, 1]"
            )

    def _unit_values(self, array: NDArray[Any]) -> NDArray[np.float32]:
        if array.dtype.name not in FULL_SCALE:
            self.check_values(array.dtype, *span(array, "the sample"))
        low, high = self.value_range or (0, FULL_SCALE.get(array.dtype.name, 1))
        return (array.astype(np.float32) - np.float32(low)) / np.float32(high - low)

    def _factors(self, spacing: tuple[float, ...] | None) -> list[float] | None:
        """Return the input's pixels to one of a sample's along each axis, if that is fixed."""
        if self.voxel and self.spacing and spacing:
            self._check_unit(spacing)
            return [step / self.voxel for step in spacing]
        return [self.scale] * len(self.size) if self.scale else None

    def _fit(self, x: Tensor, spacing: tuple[float, ...] | None) -> tuple[Tensor, canvas.Placement]:
        own, factors = tuple(x.shape[1:]), self._factors(spacing)
        if self.keeps_scale and self.stored_size not in (None, own):
            raise ValueError(
                f"it is {dimensions(own)}, but the training files are all "
                f"{dimensions(self.stored_size or ())}, and the result may depend on the scale; "
                "crop it to that size, or resize it if it has another magnification"
            )
        part = [slice(0, side) for side in own]
        if factors and (self.scale or self.keeps_scale):
            part = canvas.kept_part(x, (np.array(self.size) // factors).astype(int).tolist())
            x = x[:, *part]
        sides = np.multiply(x.shape[1:], factors or 1.0)
        if factors is None or (sides.round() > self.size).any():
            if factors and self.keeps_scale:
                most = dimensions(np.array(self.size) // factors)
                raise ValueError(
                    f"it is {dimensions(own)}, but the model has room for {most}, and shrinking "
                    "it may change the result; crop it, or train with a file this large"
                )
            sides *= (self.size / sides).min()
        x = resized(x, [max(1, round(side)) for side in sides])
        padded = canvas.mirrored if self.mirrored else canvas.centred
        return padded(x, self.size), canvas.placement(part, x.shape[1:], self.size)

    def with_margin(self, x: Tensor) -> Tensor:
        return F.pad(x, [self.margin] * 2 * len(self.size)) if self.margin else x


def span(array: NDArray[Any], name: str) -> tuple[float, float]:
    """Return the least and the greatest value, which must be finite."""
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(high - low):
        raise ValueError(f"{name} holds NaN or infinite values")
    return low, high


def scaled(size: Sequence[int], longest: int | None) -> tuple[int, ...]:
    """Return `size` with its longest side made `longest`, or else at most the default limit."""
    ratio = (longest or min(max(size), _DEFAULT_SIDE[len(size)])) / max(size)
    return tuple(max(1, round(side * ratio)) for side in size)
