"""What the averaged baselines share: the affine group's generators, its warp, and the average."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast._checks import one_of, whole_number
from sanain_fast.ops import checks

_SQUARINGS = 5
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


class BaselineOutput(NamedTuple):
    """`loss` is `cross_entropy` plus the method's own term."""

    loss: Tensor
    logits: Tensor
    cross_entropy: Tensor


def generators(ndim: int, traceless: bool) -> dict[str, Tensor]:
    """Return a named basis of the affine Lie algebra, as matrices on (x, y[, z], 1).

    The diagonal is spanned by a scale for each axis or, with `traceless`, by one isotropic scale
    and squeezes that keep the volume.
    """
    one_of("ndim", ndim, (2, 3))
    axes = "xyz"[:ndim]
    unit = torch.eye((ndim + 1) ** 2).view([ndim + 1] * 4)
    planes = {"": (0, 1)}
    if ndim == 3:
        planes = {f"_{axes[i]}{axes[j]}": (i, j) for i, j in combinations(range(3), 2)}
    scales = {f"scale_{axis}": unit[i, i] for i, axis in enumerate(axes)}
    if traceless:
        squeezes = {
            f"squeeze{p}": unit[i, i] - unit[j, j] for p, (i, j) in planes.items() if i == 0
        }
        scales = {"scale": torch.stack(list(scales.values())).sum(0), **squeezes}
    return {
        **{f"translation_{axis}": unit[i, ndim] for i, axis in enumerate(axes)},
        **{f"rotation{plane}": unit[j, i] - unit[i, j] for plane, (i, j) in planes.items()},
        **scales,
        **{f"shear{plane}": unit[i, j] + unit[j, i] for plane, (i, j) in planes.items()},
    }


def exponential(matrices: Tensor) -> Tensor:
    """Return the exponentials of a batch of matrices with norms up to about 10.

    Unlike `torch.linalg.matrix_exp`, this fixed scaling and squaring never waits for the GPU, and
    exports to ONNX. It carries exp - 1, which the squarings do not rob of precision.
    """
    small = excess = matrices / 2**_SQUARINGS
    for order in range(6, 1, -1):
        excess = torch.baddbmm(small, small, excess, alpha=1 / order)
    for _ in range(_SQUARINGS):
        excess = torch.baddbmm(excess, excess, excess, beta=2)
    return excess + torch.eye(matrices.shape[1], dtype=matrices.dtype, device=matrices.device)


def warp(x: Tensor, matrices: Tensor) -> Tensor:
    """Return x(matrix · p) for each sample, by linear interpolation with zeros outside.

    p = (x, y[, z], 1) runs from -1 to 1 along the longest side, so rotations stay rigid on an
    oblong image.
    """
    sizes = x.shape[:1:-1]
    if min(sizes) < max(sizes):
        extent = matrices.new_tensor([size / max(sizes) for size in sizes] + [1])
        matrices = matrices * extent / extent[:, None]
    with torch.autocast(x.device.type, enabled=False):  # half precision would blur the grid
        grid = F.affine_grid(matrices[:, :-1], list(x.shape), align_corners=False)
        return F.grid_sample(x.to(grid.dtype), grid, align_corners=False).to(x.dtype)


def warped_copies(x: Tensor, coefficients: Tensor, basis: Tensor) -> Tensor:
    """Warp by exp(Σ coefficient · generator), given as [copies, batch, generator], to one batch."""
    logarithms = (coefficients.flatten(0, 1)[..., None, None] * basis).sum(1)
    with torch.autocast(x.device.type, enabled=False):
        precise = torch.promote_types(logarithms.dtype, torch.float32)
        matrices = exponential(logarithms.to(precise))
    return warp(x.expand(coefficients.shape[0], *x.shape).flatten(0, 1), matrices)


class AffineAverage(nn.Module):
    """A backbone run on copies warped by exp(Σ ε·bound·generator), with each ε in [-1, 1]."""

    def __init__(
        self, backbone: nn.Module, basis: dict[str, Tensor], copies: int, eval_sampling: str
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone must be a torch.nn.Module, got {type(backbone).__name__}")
        one_of("eval_sampling", eval_sampling, ("midpoints", "random"))
        self.backbone = backbone
        self.copies = whole_number("copies", copies, 1)
        self.eval_sampling = eval_sampling
        self._names = list(basis)
        self._basis: Tensor = nn.Buffer(torch.stack(list(basis.values())), persistent=False)

    def _bounds(self) -> Tensor:
        raise NotImplementedError

    @property
    def ranges(self) -> dict[str, float]:
        """The largest coefficient of each generator. A rotation's is in radians."""
        return dict(zip(self._names, self._bounds().abs().tolist(), strict=True))

    def _draw(self, copies: int, batch: int) -> Tensor:
        """Return ε as [copies, batch, generator]."""
        count = len(self._names)
        if self.training or self.eval_sampling == "random":
            return self._basis.new_empty(copies, batch, count).uniform_(-1, 1)
        # A Latin hypercube: every generator takes every midpoint, each in its own fixed order.
        order = (np.outer(range(1, copies + 1), np.sqrt(_PRIMES[:count])) % 1).argsort(0)
        eps = torch.from_numpy((2 * order + 1) / copies - 1).to(self._basis, non_blocking=True)
        return eps[:, None].expand(-1, batch, -1)

    def _outputs(self, x: Tensor, bounds: Tensor, copies: int) -> Tensor:
        """Return the backbone's outputs as [copies, batch, outputs]."""
        checks.feature_map("x", x, self._basis.shape[1] - 1)
        checks.same_device("x", x, self._basis, "the model")
        warped = warped_copies(x, self._draw(copies, x.shape[0]) * bounds, self._basis)
        return self.backbone(warped).unflatten(0, (copies, -1))

    def extra_repr(self) -> str:
        return f"copies={self.copies}, eval_sampling={self.eval_sampling}"
