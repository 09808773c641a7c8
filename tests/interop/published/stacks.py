"""Plain stacks of layers in the plane."""

from torch import nn


class Stack(nn.Module):
    """Runs `blocks` in turn, and classifies the spatial mean."""

    def finish(self, enn, blocks):
        self.wrap, self.image = enn.GeometricTensor, blocks[0].in_type
        self.blocks = nn.ModuleList(blocks)
        self.classifier = nn.Linear(blocks[-1].out_type.size, 10)

    def forward(self, x):
        x = self.wrap(x, self.image)
        for block in self.blocks:
            x = block(x)
        return self.classifier(x.tensor.flatten(2).mean(2))


# Weiler and Cesa's network for rotated digits, as (fields, kernel size, padding, pools after it).
DIGITS = [(16, 7, 1, 0), (24, 5, 2, 1), (32, 5, 2, 0), (32, 5, 2, 1), (48, 5, 2, 0), (64, 5, 1, 0)]


class Digits(Stack):
    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(8)
        source, blocks = enn.trivial(space, 1), []
        for count, size, padding, pools in DIGITS:
            target = enn.regular(space, width(count))
            conv = enn.conv(source, target, size, padding=padding, bias=False)
            layers = conv, enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True)
            blocks.append(enn.SequentialModule(*layers))
            if pools:
                blocks.append(enn.PointwiseAvgPoolAntialiased(target, sigma=0.66, stride=2))
            source = target
        self.finish(enn, [*blocks, enn.GroupPooling(source)])


class FourierDigits(Stack):
    """Fields of frequencies 0 to 3, with the ELU taken at 16 angles."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(-1)
        source, blocks = enn.trivial(space, 1), []
        for count, size, padding, pools in DIGITS:
            elu = enn.FourierELU(space, width(count), space.fibergroup.bl_irreps(3), N=16)
            conv = enn.conv(source, elu.in_type, size, padding=padding, bias=False)
            blocks.append(enn.SequentialModule(conv, enn.IIDBatchNorm2d(elu.in_type), elu))
            source = elu.out_type
            if pools:
                blocks.append(enn.PointwiseAvgPoolAntialiased(source, sigma=0.66, stride=2))
        self.finish(enn, [*blocks, enn.conv(source, enn.trivial(space, width(64)), 1)])


class GatedDigits(Stack):
    """Scalars under an ELU, and a gate for each field of frequency 1 to 3. Their norms end it."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(-1)
        source, blocks = enn.trivial(space, 1), []
        for count, size, padding, pools in DIGITS:
            scalars = enn.trivial(space, width(count))
            vectors = [space.irrep(m) for m in (1, 2, 3) for _ in scalars]
            gated = enn.trivial(space, len(vectors)) + enn.FieldType(space, vectors)
            target = scalars + gated
            labels = ["scalar"] * len(scalars) + ["gated"] * len(gated)
            branches = [(enn.ELU(scalars), "scalar"), (enn.GatedNonLinearity1(gated), "gated")]
            conv = enn.conv(source, target, size, padding=padding, bias=False)
            gate = enn.MultipleModule(target, labels, branches)
            blocks.append(enn.SequentialModule(conv, enn.IIDBatchNorm2d(target), gate))
            source = gate.out_type
            if pools:
                blocks.append(enn.PointwiseAvgPoolAntialiased(source, sigma=0.66, stride=2))
        self.finish(enn, [*blocks, enn.NormPool(source)])


class Galaxies(Stack):
    """After Pandya et al.'s classifier of galaxy shapes, with dropout and antialiased pools."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(16, mirrors=True)
        source, blocks = enn.trivial(space, 3), []
        for number, count in enumerate((4, 6, 8, 8, 12, 12)):
            target = enn.regular(space, width(count))
            conv = enn.conv(source, target, 3, padding=1, stride=1 if number else 2, bias=False)
            layers = conv, enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True)
            blocks.append(enn.SequentialModule(*layers))
            if number in (1, 3):
                blocks.append(enn.PointwiseMaxPoolAntialiased(target, 2))
                blocks.append(enn.PointwiseDropout(target, 0.1))
            source = target
        self.finish(enn, [*blocks, enn.GroupPooling(source)])


class RobotEncoder(Stack):
    """After Wang et al.'s encoder of depth images for reinforcement learning. It has no norms."""

    def __init__(self, enn, width):
        super().__init__()
        space = enn.plane(8)
        source, layers = enn.trivial(space, 2), []
        for count in (8, 16, 32, 64, 64):
            target = enn.regular(space, width(count))
            layers += [enn.conv(source, target, 3, padding=1), enn.ReLU(target, inplace=True)]
            layers.append(enn.PointwiseMaxPool(target, 2))
            source = target
        self.finish(enn, [enn.SequentialModule(*layers), enn.GroupPooling(source)])
