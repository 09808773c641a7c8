"""A transformer block that commutes with turns and mirror images, timed against its plain form.

The group only reorders the channels of a regular field. Each head holds whole fields, so the
product of a query and a key does not change, and torch's own attention and GELU are equivariant.
"""

from functools import partial

import torch
import torch.nn.functional as F
from timing import compare

import sanain_fast as sf
from sanain_fast import nn


class Block(torch.nn.Module):
    """Takes [batch, tokens, channels]. `width` counts fields, or channels in the plain form."""

    def __init__(self, width, heads, linear=torch.nn.Linear, norm=torch.nn.LayerNorm):
        super().__init__()
        if width % heads:
            raise ValueError(f"heads must divide the width {width}, got {heads}")
        self.heads = heads
        self.before = torch.nn.Sequential(norm(width), linear(width, 3 * width))
        self.after = linear(width, width)
        self.mlp = torch.nn.Sequential(
            norm(width), linear(width, 4 * width), torch.nn.GELU(), linear(4 * width, width)
        )

    def forward(self, x):
        query, key, value = self.before(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value)
        x = x + self.after(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def attention_block(fields, heads):
    regular = partial(nn.FieldType, fields.group)
    return Block(
        fields.count,
        heads,
        linear=lambda inputs, outputs: nn.Linear(regular(inputs), regular(outputs)),
        norm=lambda count: nn.FieldLayerNorm(regular(count)),
    )


class OnImages(torch.nn.Module):
    """The block on an image's patches. A learned table of positions would not turn with them, so
    a depthwise convolution tells each token of its neighbours."""

    def __init__(self, fields, heads):
        super().__init__()
        self.stem = nn.PatchEmbedding(nn.FieldType(fields.group, 3, "trivial"), fields, 16)
        self.positions = nn.SteerableConv(fields, fields, 3, padding="same", groups=fields.count)
        self.block = attention_block(fields, heads)

    def forward(self, image):
        x = self.stem(image)
        tokens = (x + self.positions(x)).flatten(2).transpose(1, 2)
        return self.block(tokens).transpose(1, 2).reshape(x.shape)


if __name__ == "__main__":
    torch.manual_seed(0)
    fields, heads = nn.FieldType("D4", 48), 6  # 384 channels, as in ViT-S
    errors = sf.check_equivariance(OnImages(fields, heads), torch.randn(1, 3, 64, 64))
    print(f"largest equivariance error {max(errors.values()):.0e}")
    blocks = {"D4": attention_block(fields, heads), "plain": Block(fields.channels, heads)}
    compare(blocks, torch.randn(8, 196, fields.channels))
