"""A U-Net on C8, with a padded max pool on the way down and bilinear upsampling on the way up."""

from itertools import pairwise

from torch import nn


class DoubleConv(nn.Module):
    def __init__(self, enn, source, target):
        super().__init__()
        self.conv1 = enn.conv(source, target, 3, padding=1, bias=False)
        self.conv2 = enn.conv(target, target, 3, padding=1, bias=False)
        self.bn1, self.bn2 = enn.InnerBatchNorm(target), enn.InnerBatchNorm(target)
        self.relu = enn.ReLU(target, inplace=True)

    def forward(self, x):
        return self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class UNet(nn.Module):
    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(8)
        self.wrap, self.join = enn.GeometricTensor, enn.tensor_directsum
        self.image = enn.trivial(space, 3)
        levels = [enn.regular(space, width(count)) for count in (8, 16, 32, 64)]
        self.first = DoubleConv(enn, self.image, levels[0])
        self.pools, self.down, self.upsample, self.up = (nn.ModuleList() for _ in range(4))
        for fine, coarse in pairwise(levels):
            self.pools.append(enn.PointwiseMaxPool(fine, 3, stride=2, padding=1))
            self.down.append(DoubleConv(enn, fine, coarse))
            self.upsample.insert(0, enn.R2Upsampling(coarse, 2))
            self.up.insert(0, DoubleConv(enn, fine + coarse, fine))
        self.invariant, self.last = enn.GroupPooling(levels[0]), nn.Conv2d(len(levels[0]), 2, 1)

    def forward(self, x):
        x, skips = self.first(self.wrap(x, self.image)), []
        for pool, block in zip(self.pools, self.down, strict=True):
            skips.append(x)
            x = block(pool(x))
        for upsample, block in zip(self.upsample, self.up, strict=True):
            x = block(self.join([skips.pop(), upsample(x)]))
        return self.last(self.invariant(x).tensor)
