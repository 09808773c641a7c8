"""What the averaged baselines share: the affine group's generators, its warp, and the average."""

from itertools import combinations
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast._checks import one_of, whole_number
from sanain_fast.ops import checks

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


def warp(x: Tensor, matrices: Tensor) -> Tensor:
    """Return x(matrix · p) for each sample, by linear interpolation with zeros outside.

    p = (x, y[, z], 1) runs from -1 to 1 along the longest side, so rotations stay rigid on an
    oblong image.
    """
    sizes = x.shape[:1:-1]
    extent = matrices.new_tensor([size / max(sizes) for size in sizes] + [1])
    matrices = (matrices * extent / extent[:, None])[:, :-1]
    with torch.autocast(x.device.type, enabled=False):  # half precision would blur the grid
        grid = F.affine_grid(matrices, list(x.shape), align_corners=False)
        return F.grid_sample(x.to(grid.dtype), grid, align_corners=False).to(x.dtype)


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
        steps = torch.tensor(_PRIMES[:count], dtype=torch.float64).sqrt()
        order = (torch.arange(1, copies + 1)[:, None] * steps).frac().argsort(0)
        return ((2 * order.to(self._basis) + 1) / copies - 1)[:, None].expand(-1, batch, -1)

    def _outputs(self, x: Tensor, bounds: Tensor, copies: int) -> Tensor:
        """Return the backbone's outputs as [copies, batch, outputs]."""
        checks.feature_map("x", x, self._basis.shape[1] - 1)
        checks.same_device("x", x, self._basis, "the model")
        coefficients = (self._draw(copies, len(x)) * bounds).flatten(0, 1)
        logarithms = (coefficients[..., None, None] * self._basis).sum(1)
        with torch.autocast(x.device.type, enabled=False):
            precise = torch.promote_types(logarithms.dtype, torch.float32)
            matrices = torch.linalg.matrix_exp(logarithms.to(precise))
        repeated = x.expand(copies, *x.shape).flatten(0, 1)
        return self.backbone(warp(repeated, matrices)).unflatten(0, (copies, len(x)))

    def extra_repr(self) -> str:
        return f"copies={self.copies}, eval_sampling={self.eval_sampling}"
