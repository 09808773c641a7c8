"""A ResNet-18 of the kind that the package `equivision` publishes for ImageNet.

It is laid out as torchvision's: a 7×7 stem, a padded max pool, and four stages of two basic blocks
in `torch.nn.Sequential`s. A mean over pixels and a maximum over the group come before the logits.
"""

from torch import nn

# The published groups, each with the fields of its first stage.
WIDTHS = {"D1": 55, "C4": 39, "D4": 28, "C8": 28}


class Block(nn.Module):
    def __init__(self, enn, source, target, stride):
        super().__init__()
        self.conv1 = enn.conv(source, target, 3, padding=1, stride=stride, bias=False)
        self.conv2 = enn.conv(target, target, 3, padding=1, bias=False)
        self.bn1, self.bn2 = enn.InnerBatchNorm(target), enn.InnerBatchNorm(target)
        self.relu, self.downsample = enn.ReLU(target, True), None
        if stride > 1:
            conv = enn.conv(source, target, 1, stride=stride, bias=False)
            self.downsample = enn.SequentialModule(conv, enn.InnerBatchNorm(target))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


class ResNet18(nn.Module):
    def __init__(self, enn, group, width):
        super().__init__()
        space = enn.plane(int(group[1:]), mirrors=group[0] == "D")
        self.in_type, source = enn.trivial(space, 3), enn.regular(space, width)
        self.conv1 = enn.conv(self.in_type, source, 7, padding=3, stride=2, bias=False)
        self.bn1, self.relu = enn.InnerBatchNorm(source), enn.ReLU(source, True)
        self.maxpool = enn.PointwiseMaxPool(source, kernel_size=3, stride=2, padding=1)
        self.stages = nn.ModuleList()
        for stage in range(4):
            target = enn.regular(space, width << stage)
            first = Block(enn, source, target, 2 if stage else 1)
            self.stages.append(nn.Sequential(first, Block(enn, target, target, 1)))
            source = target
        self.avgpool = enn.PointwiseAdaptiveAvgPool(source, (1, 1))
        self.gpool, self.fc = enn.GroupPooling(source), nn.Linear(len(source), 1000)

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(self.in_type(x)))))
        for stage in self.stages:
            x = stage(x)
        return self.fc(self.gpool(self.avgpool(x)).tensor.flatten(1))
