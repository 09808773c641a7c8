"""U-Nets: a class for each pixel, exactly equivariant to the grid's turns at any size.

A skip connection is a sum, which the upsampling makes as it writes. What is summed is a
convolution's raw output, so each norm and activation still runs inside the layer that reads it.
At full size the decoder holds invariant channels, which cost a fraction of regular fields and let
even a network one field wide tell many classes apart.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.plan import Block
from sanain_fast.models.choices import Choices
from sanain_fast.models.stacks import same_conv
from sanain_fast.nn import FieldBatchNorm, FieldType, Sequential, SteerableConv
from sanain_fast.nn.sample_norms import FieldGroupNorm, FieldInstanceNorm
from sanain_fast.nn.upsample import Upsample

NORMS = ("batch", "instance", "group")
_GROUPS = 4  # at most, in a group norm
_INVARIANTS = 8  # at least


class UNet(Sequential):
    """Tiles give the whole image's result if their sizes and origins, and its size, are multiples
    of `multiple`, they overlap by `reach` pixels on each side, and the norm is "batch"."""

    multiple: int
    reach: int


class Level(Block):
    """Adds what `lower` finds at half the size to what `skip` makes of the input."""

    def __init__(self, lower: list[nn.Module], skip: list[nn.Module], fields: FieldType) -> None:
        super().__init__()
        self.lower = Sequential(*lower)
        self.skip = Sequential(*skip)
        self.upsample = Upsample(fields)

    def _wire(self, graph: Graph, x: int) -> int:
        return graph.call(self.upsample, graph.call(self.lower, x), graph.call(self.skip, x))


class PoseBias(nn.Module):
    """A bias for every channel. It is equivariant at zero, and can learn which way is up."""

    def __init__(self, fields: FieldType) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(fields.channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias.to(x.dtype).view(-1, *[1] * (x.ndim - 2))


def _norm(choices: Choices, fields: FieldType, pool: str | None = None) -> nn.Module:
    if choices.norm == "batch":
        return FieldBatchNorm(fields, activation="relu", pool=pool)
    if choices.norm == "instance":
        return FieldInstanceNorm(fields, activation="relu", pool=pool)
    return FieldGroupNorm(fields, math.gcd(fields.count, _GROUPS), activation="relu", pool=pool)


def _step(choices: Choices, source: FieldType, target: FieldType) -> list[nn.Module]:
    return [_norm(choices, source), same_conv(source, target, 3)]


def _lower(
    choices: Choices, source: FieldType, levels: Sequence[FieldType], target: FieldType
) -> list[nn.Module]:
    """Return the layers that halve `source`, go through all of `levels`, and give `target`."""
    own, *deeper = levels
    layers = [_norm(choices, source, "avg"), same_conv(source, own, 3)]
    if choices.learns_pose:
        layers.append(PoseBias(own))
    layers += _step(choices, own, own)
    if deeper:
        layers.append(Level(_lower(choices, own, deeper, own), [], own))
    return layers + _step(choices, own, target)


def _unet(choices: Choices, counts: Sequence[int], invariants: int, first_steps: int) -> UNet:
    """`counts` gives the regular fields at each size, from the full one down."""
    top, *levels = map(choices.regular, counts)
    least = max(_INVARIANTS, choices.num_classes)
    joined = FieldType(choices.group, max(choices.invariant(invariants).count, least), "trivial")
    classes = FieldType(choices.group, choices.num_classes, "trivial")
    net = UNet(
        same_conv(choices.image, top, 3),
        *(layer for _ in range(first_steps) for layer in _step(choices, top, top)),
        Level(_lower(choices, top, levels, joined), _step(choices, top, joined), joined),
        _norm(choices, joined),
        SteerableConv(joined, classes, 3, padding=1),
    )
    net.multiple = 2 ** len(levels)
    # A level has three convolutions and an upsampling, each of which reaches one of its pixels.
    reach = 2 + first_steps + 4 * (2 * net.multiple - 2)
    net.reach = -(-reach // net.multiple) * net.multiple
    return net


def unet(choices: Choices) -> UNet:
    return _unet(choices, (4, 8, 12, 16), invariants=16, first_steps=1)


def unet3d(choices: Choices) -> UNet:
    return _unet(choices, (2, 4, 6, 8), invariants=16, first_steps=0)
