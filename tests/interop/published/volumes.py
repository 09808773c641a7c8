"""Networks on volumes, which only escnn has."""

from torch import nn

from tests.interop.published.stacks import Stack


class CubeBlock(nn.Module):
    def __init__(self, enn, source, target, stride):
        super().__init__()
        self.in_type, self.out_type = source, target
        self.conv1 = enn.conv(source, target, 3, padding=1, stride=stride, bias=False)
        self.conv2 = enn.conv(target, target, 3, padding=1, bias=False)
        self.bn1, self.bn2 = enn.InnerBatchNorm(target), enn.InnerBatchNorm(target)
        self.relu = enn.ReLU(target, inplace=True)
        self.shortcut = enn.IdentityModule(source)
        if stride != 1 or source != target:
            conv = enn.conv(source, target, 1, stride=stride, bias=False)
            self.shortcut = enn.SequentialModule(conv, enn.InnerBatchNorm(target))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(out + self.shortcut(x))


class CubeResNet(Stack):
    """Basic blocks on regular fields of the cube's 24 rotations."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.gspaces.octaOnR3()
        first = enn.regular(space, width(4))
        conv = enn.conv(enn.trivial(space, 1), first, 5, padding=2, stride=2, bias=False)
        blocks = [enn.SequentialModule(conv, enn.InnerBatchNorm(first), enn.ReLU(first))]
        for count, stride in [(4, 1), (8, 2), (16, 2)]:
            target = enn.regular(space, width(count))
            blocks.append(CubeBlock(enn, blocks[-1].out_type, target, stride))
        self.finish(enn, [*blocks, enn.GroupPooling(target)])


class SphereBlock(nn.Module):
    def __init__(self, enn, source, hidden, target, stride):
        super().__init__()
        self.in_type, self.out_type = source, target
        space = source.gspace
        elu = enn.FourierELU(space, hidden, space.fibergroup.bl_irreps(2), type="thomson_cube", N=2)
        self.branch = enn.SequentialModule(
            enn.conv(source, elu.in_type, 3, padding=1, bias=False),
            enn.IIDBatchNorm3d(elu.in_type),
            elu,
            enn.conv(elu.out_type, target, 3, padding=1, stride=stride, bias=False),
        )
        skip = [enn.PointwiseAvgPoolAntialiased3D(source, 0.33, 2, 1)] if stride > 1 else []
        skip += [enn.conv(source, target, 1, bias=False)] if source != target else []
        self.skip = enn.SequentialModule(*skip) if skip else enn.IdentityModule(source)

    def forward(self, x):
        return self.skip(x) + self.branch(x)


class SphereResNet(Stack):
    """After Cesa et al.'s network for shapes: tensors of rank 0 to 2 between the blocks, and inside
    them functions on SO(3) up to frequency 2, with the ELU taken at 48 rotations."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.gspaces.rot3dOnR3()
        vector = space.fibergroup.standard_representation()
        powers = space.trivial_repr + vector + vector.tensor(vector)

        def tensors(count):
            return enn.FieldType(space, [powers] * width(count))

        blocks = [enn.conv(enn.trivial(space, 1), tensors(6), 5, padding=2, stride=2, bias=False)]
        for hidden, count, stride in [(6, 12, 2), (12, 12, 1), (12, 24, 2)]:
            source = blocks[-1].out_type
            blocks.append(SphereBlock(enn, source, width(hidden), tensors(count), stride))
        last = enn.conv(blocks[-1].out_type, enn.trivial(space, width(64)), 3, padding=1)
        self.finish(enn, [*blocks, last])


class AxialNet(Stack):
    """For scans and videos, which turn by eighths about one axis."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.gspaces.rot2dOnR3(8)
        source, blocks = enn.trivial(space, 1), []
        for number, count in enumerate((8, 8, 16, 16, 32, 32)):
            target = enn.regular(space, width(count))
            conv = enn.conv(source, target, 3, padding=1, bias=False)
            layers = [conv, enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True)]
            layers += [enn.PointwiseMaxPool3D(target, 2)] if number in (1, 3) else []
            blocks.append(enn.SequentialModule(*layers))
            source = target
        self.finish(enn, [*blocks, enn.GroupPooling(source)])
