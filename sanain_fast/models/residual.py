"""Residual backbones over C8.

Where the originals use a stride, these pool and then convolve. That costs the same, and keeps
quarter turns exact at every size.
"""

from dataclasses import replace

from torch import Tensor, nn

from sanain_fast.models.choices import Choices
from sanain_fast.models.stacks import same_conv
from sanain_fast.nn import Downsample, FieldBatchNorm, FieldType, Sequential, planner
from sanain_fast.nn.backbone import Backbone
from sanain_fast.ops.native.chain import Chain, Map


class WideBlock(nn.Module):
    """Two 3×3 convolutions, each after its norm and activation."""

    def __init__(self, source: FieldType, target: FieldType, halve: bool) -> None:
        super().__init__()
        self.entry = FieldBatchNorm(source, activation="relu", pool="avg" if halve else None)
        self.branch = Sequential(
            same_conv(source, target, 3),
            FieldBatchNorm(target, activation="relu"),
            same_conv(target, target, 3),
        )
        self.shortcut = same_conv(source, target, 1) if halve or source != target else None

    def forward(self, x: Tensor) -> Tensor:
        if self.shortcut is None:
            return planner.run([self.entry, self.branch], x) + x
        entered = self.entry(x)
        return self.branch(entered) + self.shortcut(entered)

    def _record(self, chain: Chain, x: Map) -> Map:
        entered = planner.record(self.entry, chain, x)
        if self.shortcut is not None:
            x = planner.record(self.shortcut, chain, entered)
        return chain.sum(planner.record_inside(self.branch, chain, entered), x)


class Bottleneck(nn.Module):
    """1×1, 3×3 and 1×1 convolutions, a quarter as wide in the middle."""

    def __init__(self, source: FieldType, target: FieldType, halve: bool) -> None:
        super().__init__()
        narrow = replace(target, count=max(target.count // 4, 1))
        self.branch = Sequential(
            same_conv(source, narrow, 1),
            FieldBatchNorm(narrow, activation="relu", pool="avg" if halve else None),
            same_conv(narrow, narrow, 3),
            FieldBatchNorm(narrow, activation="relu"),
            same_conv(narrow, target, 1),
        )
        self.shortcut = nn.Sequential(*([Downsample(source)] if halve else []))
        if source != target:
            self.shortcut.append(same_conv(source, target, 1)).append(FieldBatchNorm(target))
        self.exit = FieldBatchNorm(target, activation="relu")

    def forward(self, x: Tensor) -> Tensor:
        return self.exit(self.branch(x), self.shortcut(x))

    def _record(self, chain: Chain, x: Map) -> Map:
        # The branch comes last, so that the exit can join its last convolution.
        shortcut = planner.record_inside(self.shortcut, chain, x)
        branch = planner.record_inside(self.branch, chain, x)
        return planner.record(self.exit, chain, branch, shortcut)


def _stages(
    choices: Choices, block: type[WideBlock | Bottleneck], source: FieldType, stages: dict[int, int]
) -> tuple[list[nn.Module], FieldType]:
    """Return the blocks of stages given as {fields: blocks}, and the last one's type."""
    blocks: list[nn.Module] = []
    for stage, (count, repeats) in enumerate(stages.items()):
        for index in range(repeats):
            target = choices.regular(count)
            blocks.append(block(source, target, halve=stage > 0 and index == 0))
            source = target
    return blocks, source


def wide_resnet16(choices: Choices) -> Backbone:
    first = choices.regular(8)
    stem = same_conv(choices.image, first, 3)
    blocks, last = _stages(choices, WideBlock, first, {18: 2, 36: 2, 72: 2})
    return choices.backbone([stem, *blocks, FieldBatchNorm(last, activation="relu")], last)


def resnet50(choices: Choices) -> Backbone:
    first = choices.regular(24)
    stem = same_conv(choices.image, first, 7)
    pool = Downsample(first, "avg" if first.max_frequency else "max")
    entry = [stem, FieldBatchNorm(first, activation="relu", pool="avg"), pool]
    blocks, last = _stages(choices, Bottleneck, first, {96: 3, 192: 4, 384: 6, 768: 3})
    return choices.backbone([*entry, *blocks], last)
