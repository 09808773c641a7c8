"""Residual backbones over C8.

Where the originals use a stride, these pool and then convolve. That costs the same, and keeps
quarter turns exact at every size.
"""

from collections.abc import Callable
from dataclasses import replace

from torch import nn

from sanain_fast.models.choices import Choices
from sanain_fast.models.stacks import same_conv
from sanain_fast.nn import Downsample, FieldBatchNorm, FieldType, Residual, Sequential
from sanain_fast.nn.backbone import Backbone

MakeBlock = Callable[[FieldType, FieldType, bool], Residual]  # its source, target and halving


def wide_block(source: FieldType, target: FieldType, halve: bool) -> Residual:
    """Two 3×3 convolutions, each after its norm and activation."""
    entry = FieldBatchNorm(source, activation="relu", pool="avg" if halve else None)
    branch = Sequential(
        same_conv(source, target, 3),
        FieldBatchNorm(target, activation="relu"),
        same_conv(target, target, 3),
    )
    shortcut = same_conv(source, target, 1) if halve or source != target else None
    return Residual(branch, shortcut, entry=entry)


def bottleneck(source: FieldType, target: FieldType, halve: bool) -> Residual:
    """1×1, 3×3 and 1×1 convolutions, a quarter as wide in the middle."""
    narrow = replace(target, count=max(target.count // 4, 1))
    branch = Sequential(
        same_conv(source, narrow, 1),
        FieldBatchNorm(narrow, activation="relu", pool="avg" if halve else None),
        same_conv(narrow, narrow, 3),
        FieldBatchNorm(narrow, activation="relu"),
        same_conv(narrow, target, 1),
    )
    shortcut = nn.Sequential(*([Downsample(source)] if halve else []))
    if source != target:
        shortcut.append(same_conv(source, target, 1)).append(FieldBatchNorm(target))
    return Residual(branch, shortcut, exit=FieldBatchNorm(target, activation="relu"))


def _stages(
    choices: Choices, block: MakeBlock, source: FieldType, stages: dict[int, int]
) -> tuple[list[nn.Module], FieldType]:
    """Return the blocks of stages given as {fields: blocks}, and the last one's type."""
    blocks: list[nn.Module] = []
    for stage, (count, repeats) in enumerate(stages.items()):
        for index in range(repeats):
            target = choices.regular(count)
            blocks.append(block(source, target, stage > 0 and index == 0))
            source = target
    return blocks, source


def wide_resnet16(choices: Choices) -> Backbone:
    first = choices.regular(8)
    stem = same_conv(choices.image, first, 3)
    blocks, last = _stages(choices, wide_block, first, {18: 2, 36: 2, 72: 2})
    return choices.backbone([stem, *blocks, FieldBatchNorm(last, activation="relu")], last)


def resnet50(choices: Choices) -> Backbone:
    first = choices.regular(24)
    stem = same_conv(choices.image, first, 7)
    pool = Downsample(first, "avg" if first.max_frequency else "max")
    entry = [stem, FieldBatchNorm(first, activation="relu", pool="avg"), pool]
    blocks, last = _stages(choices, bottleneck, first, {96: 3, 192: 4, 384: 6, 768: 3})
    return choices.backbone([*entry, *blocks], last)
