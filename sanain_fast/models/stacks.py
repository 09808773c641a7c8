"""Backbones that are a plain stack of convolution, norm and activation."""

from collections.abc import Collection, Sequence

from torch import nn

from sanain_fast.nn import FieldBatchNorm, FieldType, InvariantPool, SteerableConv
from sanain_fast.nn.backbone import Backbone


def same_conv(source: FieldType, target: FieldType, kernel_size: int) -> SteerableConv:
    """Return a convolution that keeps the size, without the bias that a norm would remove."""
    return SteerableConv(source, target, kernel_size, padding=kernel_size // 2, bias=False)


def _stack(
    in_channels: int,
    types: Sequence[FieldType],
    kernel_sizes: Sequence[int],
    activation: str,
    pooled: Collection[int],
    num_classes: int,
    halve: bool = False,
) -> Backbone:
    """Build one layer for each type. `pooled` counts the layers from 1."""
    source = FieldType(types[0].group, in_channels, "trivial")
    layers: list[nn.Module] = []
    for number, (target, kernel_size) in enumerate(zip(types, kernel_sizes, strict=True), 1):
        pool = "avg" if number in pooled else None
        layers.append(same_conv(source, target, kernel_size))
        layers.append(FieldBatchNorm(target, activation=activation, pool=pool))
        source = target
    if source.kind != "trivial":
        layers.append(InvariantPool(source))
    stem, *body = layers
    assert isinstance(stem, SteerableConv)
    return Backbone(stem, body, source.count, num_classes, halve)


def small(num_classes: int, in_channels: int) -> Backbone:
    types = [FieldType("C8", count) for count in (6, 8, 12, 12, 16, 24)]
    types.append(FieldType("C8", 64, "trivial"))
    return _stack(in_channels, types, [5] * 6 + [1], "relu", (1, 3, 5), num_classes)


def affnist(num_classes: int, in_channels: int) -> Backbone:
    types = [FieldType("SO2", count, max_frequency=3) for count in (16, 16, 24, 24, 32, 32, 48)]
    types.append(FieldType("SO2", 64, "trivial"))
    return _stack(in_channels, types, [5] * 7 + [1], "elu", (2, 4, 6), num_classes)


def sim2mnist(num_classes: int, in_channels: int) -> Backbone:
    types = [FieldType("C8", count) for count in (8, 8, 12, 12, 16, 16, 20, 20, 24, 32)]
    return _stack(in_channels, types, [3] * 10, "relu", (2, 4, 6, 8), num_classes)


def shrec17(num_classes: int, in_channels: int) -> Backbone:
    types = [FieldType("O", count) for count in (4, 4, 6, 6, 8, 10, 10)]
    types.append(FieldType("O", 512, "trivial"))
    return _stack(in_channels, types, [3] * 8, "relu", (3, 5), num_classes, halve=True)
