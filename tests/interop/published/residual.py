"""Residual networks in the plane, whose blocks call their layers one by one."""

from torch import nn

from tests.interop.published.stacks import Stack


def stem(enn, target, size):
    conv = enn.conv(enn.trivial(target.gspace, 3), target, size, stride=2, padding=size // 2)
    return enn.SequentialModule(conv, enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True))


class Bottleneck(nn.Module):
    def __init__(self, enn, source, count, stride):
        super().__init__()
        inner, target = (enn.regular(source.gspace, n) for n in (count, 4 * count))
        self.in_type, self.out_type = source, target
        self.conv1 = enn.conv(source, inner, 1, bias=False)
        self.conv2 = enn.conv(inner, inner, 3, padding=1, stride=stride, bias=False)
        self.conv3 = enn.conv(inner, target, 1, bias=False)
        self.bn1, self.bn2, self.bn3 = map(enn.InnerBatchNorm, (inner, inner, target))
        self.relu, self.last_relu = enn.ReLU(inner, inplace=True), enn.ReLU(target, inplace=True)
        self.downsample = None
        if stride != 1 or source != target:
            conv = enn.conv(source, target, 1, stride=stride, bias=False)
            self.downsample = enn.SequentialModule(conv, enn.InnerBatchNorm(target))

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.relu(self.bn2(self.conv2(out)))
        out = self.bn3(self.conv3(out))
        out += x if self.downsample is None else self.downsample(x)
        return self.last_relu(out)


class ResNet50(Stack):
    """On C8, with the channels of the plain network, as in Han et al.'s detector ReDet."""

    def __init__(self, enn, width):
        super().__init__()
        first = enn.regular(enn.plane(8), width(8))
        blocks = [stem(enn, first, 7), enn.PointwiseMaxPool(first, 3, stride=2, padding=1)]
        for stage, depth in enumerate((3, 4, 6, 3)):
            for number in range(depth):
                stride = 2 if stage and not number else 1
                blocks.append(Bottleneck(enn, blocks[-1].out_type, width(8 << stage), stride))
        self.finish(enn, [*blocks, enn.GroupPooling(blocks[-1].out_type)])


class WideBlock(nn.Module):
    def __init__(self, enn, source, target, size, stride):
        super().__init__()
        self.in_type, self.out_type = source, target
        options = dict(bias=False, frequencies_cutoff=lambda radius: 3 * radius)
        self.bn1, self.relu1 = enn.InnerBatchNorm(source), enn.ReLU(source, inplace=True)
        self.conv1 = enn.conv(source, target, size, padding=size // 2, **options)
        self.bn2, self.relu2 = enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True)
        self.dropout = enn.PointwiseDropout(target, 0.3)
        self.conv2 = enn.conv(target, target, size, padding=size // 2, stride=stride, **options)
        self.shortcut = None
        if stride != 1 or source != target:
            self.shortcut = enn.conv(source, target, 1, stride=stride, **options)

    def forward(self, x):
        activated = self.relu1(self.bn1(x))
        out = self.relu2(self.bn2(self.conv1(activated)))
        out = self.conv2(self.dropout(out))
        out += x if self.shortcut is None else self.shortcut(activated)
        return out


class WideResNet(Stack):
    """Weiler and Cesa's WRN-16-2 on D8, D4 and then D1, with about the plain one's parameters."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(8, mirrors=True)
        blocks = [enn.conv(enn.trivial(space, 3), enn.regular(space, width(5)), 5, padding=2)]
        for count, size, subgroup in [(10, 5, None), (28, 3, (0, 4)), (110, 3, (0, 1))]:
            if subgroup:
                restriction = enn.RestrictionModule(blocks[-1].out_type, subgroup)
                split = enn.DisentangleModule(restriction.out_type)
                blocks.append(enn.SequentialModule(restriction, split))
            source = blocks[-1].out_type
            target = enn.regular(source.gspace, width(count))
            blocks.append(WideBlock(enn, source, target, size, 2 if subgroup else 1))
            blocks.append(WideBlock(enn, target, target, size, 1))
        last = enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True), enn.GroupPooling(target)
        self.finish(enn, [*blocks, *last])


class InvertedBlock(nn.Module):
    def __init__(self, enn, source, target, stride):
        super().__init__()
        self.in_type, self.out_type = source, target
        self.skips = stride == 1 and source == target
        wide = enn.regular(source.gspace, 6 * len(source))
        self.layers = enn.SequentialModule(
            enn.conv(source, wide, 1, bias=False),
            enn.InnerBatchNorm(wide),
            enn.ReLU(wide, inplace=True),
            enn.conv(wide, wide, 3, padding=1, stride=stride, groups=len(wide), bias=False),
            enn.InnerBatchNorm(wide),
            enn.ReLU(wide, inplace=True),
            enn.conv(wide, target, 1, bias=False),
            enn.InnerBatchNorm(target),
        )

    def forward(self, x):
        return x + self.layers(x) if self.skips else self.layers(x)


class MobileNet(Stack):
    """Depthwise layers on C4, after Mohamed et al.'s MobileNetV2 for histology."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(4)
        blocks = [stem(enn, enn.regular(space, width(4)), 3)]
        for count, stride in [(6, 2), (6, 1), (8, 2), (8, 1), (16, 2), (16, 1), (24, 1), (24, 1)]:
            target = enn.regular(space, width(count))
            blocks.append(InvertedBlock(enn, blocks[-1].out_type, target, stride))
        self.finish(enn, [*blocks, enn.GroupPooling(target)])
