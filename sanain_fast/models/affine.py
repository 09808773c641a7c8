"""The affine group's generators, and its warp."""

from itertools import combinations

import torch
from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.affine_warp import affine_warp, from_xyz
from sanain_fast.reference._tensors import split_axis, wide

_SQUARINGS = 5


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


def warp(x: Tensor, matrices: Tensor, fill: str = "zeros") -> Tensor:
    """Return x(matrix · p) for each sample, by linear interpolation.

    Around x lie "zeros" or, with the fill "reflect", its mirror images.

    p = (x, y[, z], 1) runs from -1 to 1 along the longest side, so rotations stay rigid on an
    oblong image.
    """
    return affine_warp(x, _in_pixels(matrices, x)[None], padding=fill)


def _in_pixels(matrices: Tensor, x: Tensor) -> Tensor:
    rows = matrices[:, :-1].to(wide(x.dtype))
    return from_xyz(rows[..., :-1], rows[..., -1] * (max(x.shape[2:]) / 2))


def warped_copies(x: Tensor, coefficients: Tensor, basis: Tensor) -> Tensor:
    """Warp by exp(Σ coefficient · generator), given as [copies, batch, generator], to one batch."""
    logarithms = (coefficients.flatten(0, 1)[..., None, None] * basis).sum(1)
    with torch.autocast(x.device.type, enabled=False):
        precise = torch.promote_types(logarithms.dtype, torch.float32)
        matrices = exponential(logarithms.to(precise))
    return affine_warp(x, split_axis(_in_pixels(matrices, x), 0, coefficients.shape[:2]))
