"""Everything the package knows about escnn, which it never imports."""

import sys
from typing import Any

from torch import Tensor, nn


def call_on_tensor(module: nn.Module, x: Tensor) -> Any:
    """Call a module on a plain tensor, wrapping and unwrapping for one of escnn's."""
    escnn = sys.modules.get("escnn.nn")  # a model can only be escnn's if that is loaded
    if escnn is None:
        return module(x)
    wraps = isinstance(module, escnn.EquivariantModule)
    y = module(escnn.GeometricTensor(x, module.in_type) if wraps else x)
    return y.tensor if isinstance(y, escnn.GeometricTensor) else y
