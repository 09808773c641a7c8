"""Calling a backbone that may be escnn's."""

import sys
from typing import Any

from torch import Tensor, nn


def call_on_tensor(module: nn.Module, x: Tensor) -> Any:
    """Call a module on a plain tensor, wrapping and unwrapping for one of escnn's."""
    escnn = sys.modules.get("escnn.nn")  # a model can only be escnn's if that is loaded
    if escnn is None:
        return module(x)
    first = module
    while isinstance(first, nn.Sequential) and len(first):
        first = first[0]
    wraps = isinstance(first, escnn.EquivariantModule) and first.in_type is not None
    y = module(escnn.GeometricTensor(x, first.in_type) if wraps else x)
    return y.tensor if isinstance(y, escnn.GeometricTensor) else y
