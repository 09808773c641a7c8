"""Any network, made exactly invariant to the grid's turns or mirror by averaging over them."""

from itertools import permutations, product

import numpy as np
import torch
from torch import Tensor, nn

Motion = tuple[tuple[int, ...], tuple[int, ...]]  # an order of the axes, then those to flip


def grid_motions(ndim: int, turns: bool, mirrors: bool) -> list[Motion]:
    """List the identity, and then the other motions that map the grid onto itself."""
    axes = tuple(range(2, ndim + 2))
    if not turns:
        return [(axes, ()), (axes, axes[-1:])][: 1 + mirrors]
    motions = []
    for order, signs in product(permutations(range(ndim)), product((1, -1), repeat=ndim)):
        if mirrors or np.linalg.det(np.eye(ndim)[list(order)] * signs) > 0:
            flips = tuple(axis for axis, sign in zip(axes, signs, strict=True) if sign < 0)
            motions.append((tuple(axes[i] for i in order), flips))
    return motions


def moved(x: Tensor, motion: Motion) -> Tensor:
    order, flips = motion
    return x.permute(0, 1, *order).flip(flips)


def moved_back(x: Tensor, motion: Motion) -> Tensor:
    order, flips = motion
    return x.flip(flips).permute(0, 1, *(2 + order.index(axis) for axis in sorted(order)))


class GridAverage(nn.Module):
    """In `eval()`, the mean of a network's outputs over the turns of its input, the mirror or both.

    In `train()` it is the network alone, at a fraction of the cost, so give it inputs that are
    turned and mirrored at random. With `dense`, each output is a map, and is moved back first.
    """

    def __init__(
        self, network: nn.Module, ndim: int, turns: bool, mirrors: bool, dense: bool = False
    ) -> None:
        super().__init__()
        self.dense = dense
        self.network = network
        self.motions = grid_motions(ndim, turns, mirrors)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.network(x)
        if self.dense:
            maps = (moved_back(self.network(moved(x, each)), each) for each in self.motions)
            return sum(maps, next(maps)) / len(self.motions)
        return torch.stack([self.network(moved(x, motion)) for motion in self.motions]).mean(0)

    def extra_repr(self) -> str:
        return f"{len(self.motions)} motions"
