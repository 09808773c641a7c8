"""The invariance error ‖Ψ(g·x) - Ψ(x)‖ / ‖Ψ(x)‖, averaged over samples (equation 20)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sanain_fast._checks import whole_number
from sanain_fast.models.affine import generators, warp
from sanain_fast.ops.core import checks

_LOG_SCALE = math.log(1.25)
_SHEAR = 0.2
_SHIFT = 0.2  # of half the longest side


class InvarianceErrors(NamedTuple):
    """The mean error for each kind of random map, and for each angle of rotation, in degrees."""

    by_kind: dict[str, float]
    by_angle: dict[float, float]


def random_maps(count: int, ndim: int, rng: torch.Generator) -> dict[str, Tensor]:
    """Return `count` homogeneous matrices on (x, y[, z], 1) for each kind of transformation."""

    def uniform(limit: float, *shape: int) -> Tensor:
        return torch.empty(count, *shape).uniform_(-limit, limit, generator=rng)

    def rotations() -> Tensor:
        q, r = torch.linalg.qr(torch.randn(count, ndim, ndim, generator=rng))
        q = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]  # now uniform over O(n)
        q[:, 0] *= q.det().sign()[:, None]
        return maps((slice(ndim), slice(ndim)), q)

    def scalings(axes: int, draws: int) -> Tensor:
        return maps((list(range(axes)),) * 2, uniform(_LOG_SCALE, draws).exp())

    def translations() -> Tensor:
        return maps((slice(ndim), ndim), uniform(_SHIFT, ndim))

    def maps(entries: tuple[slice | int | list[int], ...], values: Tensor) -> Tensor:
        matrices = torch.eye(ndim + 1).repeat(count, 1, 1)
        matrices[:, *entries] = values
        return matrices

    return {
        "translation": translations(),
        "rotation": rotations(),
        "uniaxial scale": scalings(1, 1),
        "isotropic scale": scalings(ndim, 1),
        "shear": maps((0, 1), uniform(_SHEAR)),
        "affine": translations() @ rotations() @ scalings(ndim, ndim) @ rotations(),
    }


def _turns(angles: list[float], ndim: int) -> Tensor:
    basis = generators(ndim, traceless=False)
    generator = basis["rotation" if ndim == 2 else "rotation_xy"].double()
    return torch.linalg.matrix_exp(
        generator.new_tensor(angles).deg2rad()[:, None, None] * generator
    )


@torch.no_grad()
def invariance_errors(
    model: nn.Module, batches: Tensor | Iterable[Tensor], angles: int = 24, seed: int = 0
) -> InvarianceErrors:
    """Measure how far a model's outputs, in `eval()`, move when its inputs are transformed.

    Args:
        model: any module from images or volumes to [batch, outputs].
        batches: one batch of inputs on the model's device, or several.
        angles: how many equal steps of a full turn to try, in the plane of the last two axes.
        seed: of the random maps. Every sample gets its own map of each kind.
    """
    degrees = [360 * step / angles for step in range(whole_number("angles", angles, 1))]
    rng = torch.Generator().manual_seed(seed)
    modes = {module: module.training for module in model.modules()}
    errors, kinds = [], {}
    model.eval()
    try:
        for x in [batches] if isinstance(batches, Tensor) else batches:
            checks.feature_map("a batch", x, 2, 3)
            kinds = random_maps(len(x), x.ndim - 2, rng)
            turns = _turns(degrees, x.ndim - 2)[:, None].expand(-1, len(x), -1, -1)
            inverses = torch.cat([torch.stack(list(kinds.values())).double(), turns]).inverse()
            inverses = inverses.to(x.device, torch.promote_types(x.dtype, torch.float32))
            still = model(x).flatten(1).cpu().double()  # some GPUs lack float64
            moved = torch.stack([model(warp(x, inverse)).flatten(1) for inverse in inverses]).cpu()
            errors.append((moved - still).norm(dim=2) / still.norm(dim=1))
    finally:
        for module, training in modes.items():
            module.training = training
    if not errors:
        raise ValueError("batches is empty")
    means = torch.cat(errors, 1).mean(1).tolist()
    by_angle = dict(zip(degrees, means[len(kinds) :], strict=True))
    return InvarianceErrors(dict(zip(kinds, means, strict=False)), by_angle)
