"""The two ways of `escnn.nn.init` to draw a layer's weights."""

import torch
from torch import Tensor

from sanain_fast.escnn._lacking import missing_names
from sanain_fast.escnn.nn.basis_expansion import BasisExpansion

__all__ = ["deltaorthonormal_init", "generalized_he_init"]
__getattr__ = missing_names(__name__)


def _check(tensor: Tensor, basismanager: BasisExpansion) -> None:
    if tensor.shape != (basismanager.dimension(),):
        raise ValueError(
            f"tensor must be the layer's {basismanager.dimension()} weights, "
            f"got shape {list(tensor.shape)}"
        )


@torch.no_grad()
def generalized_he_init(tensor: Tensor, basismanager: BasisExpansion, cache: bool = False) -> None:
    """Draw weights that keep the variance of white noise, in every irrep.

    Call it as `generalized_he_init(layer.weights.data, layer.basisexpansion)`. It is quick, so
    `cache` has no effect.
    """
    _check(tensor, basismanager)
    tensor.normal_().mul_(tensor.new_tensor(basismanager.deviations()))


@torch.no_grad()
def deltaorthonormal_init(tensor: Tensor, basismanager: BasisExpansion) -> None:
    """Make the filter an orthogonal matrix at its centre, and zero around it."""
    _check(tensor, basismanager)
    tensor.zero_()
    for places in basismanager.centres:
        outputs, inputs, maps = places.shape
        matrix = torch.nn.init.orthogonal_(torch.empty(outputs, inputs, dtype=torch.float32))
        turns = torch.nn.functional.normalize(torch.randn(outputs, 1, maps), dim=2)
        tensor[torch.from_numpy(places)] = (matrix[..., None] * turns).to(tensor)
