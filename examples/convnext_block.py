"""A ConvNeXt block that commutes with turns and mirror images, timed against its plain form."""

import torch
from timing import compare

import sanain_fast as sf
from sanain_fast import nn


def convnext_block(fields):
    """A 1×1 `SteerableConv` is a `Linear` that can share a kernel with the GELU."""
    wide = nn.FieldType(fields.group, 4 * fields.count)
    branch = nn.Sequential(
        nn.SteerableConv(fields, fields, 7, padding="same", groups=fields.count),
        nn.FieldLayerNorm(fields, eps=1e-6),
        nn.SteerableConv(fields, wide, 1),
        nn.FieldActivation(wide, "gelu"),
        nn.SteerableConv(wide, fields, 1),
    )
    return nn.Residual(branch)


class PlainBlock(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.depthwise = torch.nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.by_pixel = torch.nn.Sequential(
            torch.nn.LayerNorm(channels, eps=1e-6),
            torch.nn.Linear(channels, 4 * channels),
            torch.nn.GELU(),
            torch.nn.Linear(4 * channels, channels),
        )

    def forward(self, x):
        return x + self.by_pixel(self.depthwise(x).movedim(1, -1)).movedim(-1, 1)


def on_images(fields):
    """The block behind ConvNeXt's stem, which makes a pixel of each 4×4 patch."""
    stem = nn.PatchEmbedding(nn.FieldType(fields.group, 3, "trivial"), fields, 4)
    return nn.Sequential(stem, convnext_block(fields))


if __name__ == "__main__":
    torch.manual_seed(0)
    fields = nn.FieldType("D4", 48)  # 384 channels, as in the third stage of ConvNeXt-T
    errors = sf.check_equivariance(on_images(fields), torch.randn(1, 3, 32, 32))
    print(f"largest equivariance error {max(errors.values()):.0e}")
    blocks = {"D4": convnext_block(fields), "plain": PlainBlock(fields.channels)}
    compare(blocks, torch.randn(8, fields.channels, 14, 14))
