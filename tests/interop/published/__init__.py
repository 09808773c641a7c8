"""Models of the kinds that are published with escnn and e2cnn, written as their users write them.

Each takes the library, and a number that divides its widths so that a test can afford it.
"""

from typing import Any, NamedTuple

from tests.interop.peers import E2CNN, ESCNN, Peer
from tests.interop.published import residual, stacks, unet, volumes


class Case(NamedTuple):
    kind: Any
    peer: Peer
    shape: tuple[int, ...]  # of a batch in the benchmark
    small: tuple[int, ...]  # and in the tests

    def build(self, thinner=1, peer=None):
        return self.kind(peer or self.peer, lambda count: -(-count // thinner))


MODELS = {
    "C8 stack": Case(stacks.Digits, ESCNN, (16, 1, 29, 29), (2, 1, 29, 29)),
    "SO(2) Fourier stack": Case(stacks.FourierDigits, ESCNN, (16, 1, 29, 29), (2, 1, 29, 29)),
    "gated SO(2) stack": Case(stacks.GatedDigits, ESCNN, (16, 1, 29, 29), (2, 1, 29, 29)),
    "D16 classifier": Case(stacks.Galaxies, ESCNN, (4, 3, 64, 64), (2, 3, 24, 24)),
    "C8 robot encoder": Case(stacks.RobotEncoder, ESCNN, (8, 2, 128, 128), (1, 2, 32, 32)),
    "MobileNet": Case(residual.MobileNet, ESCNN, (8, 3, 96, 96), (2, 3, 33, 33)),
    "octahedral ResNet": Case(volumes.CubeResNet, ESCNN, (2, 1, 32, 32, 32), (2, 1, 9, 9, 9)),
    "SO(3) ResNet": Case(volumes.SphereResNet, ESCNN, (2, 1, 33, 33, 33), (2, 1, 9, 9, 9)),
    "C8 about one axis": Case(volumes.AxialNet, ESCNN, (2, 1, 16, 32, 32), (2, 1, 4, 8, 8)),
}
for peer in (ESCNN, E2CNN):
    MODELS |= {
        f"U-Net, {peer}": Case(unet.UNet, peer, (2, 3, 128, 128), (2, 3, 16, 16)),
        f"ResNet-50, {peer}": Case(residual.ResNet50, peer, (4, 3, 224, 224), (2, 3, 65, 65)),
        f"WideResNet, {peer}": Case(residual.WideResNet, peer, (8, 3, 32, 32), (2, 3, 12, 12)),
    }
