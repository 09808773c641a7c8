"""Affine-invariant classifiers on fast steerable convolutions.

The names load on first use, so that the command line can answer without importing torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sanain_fast import evaluation, models, nn
    from sanain_fast.fusion.graphs import graphed
    from sanain_fast.interop.convert import accelerate
    from sanain_fast.nn import SANAIN
    from sanain_fast.nn.equivariance import check_equivariance
    from sanain_fast.ops.core.backends import use_backend
    from sanain_fast.runs.predicting import Prediction
    from sanain_fast.runs.saving import load, save

__version__ = "0.2.0"
__all__ = [
    "SANAIN",
    "Prediction",
    "accelerate",
    "check_equivariance",
    "evaluation",
    "graphed",
    "load",
    "models",
    "nn",
    "save",
    "use_backend",
]

_HOMES = {
    "SANAIN": "nn",
    "Prediction": "runs.predicting",
    "accelerate": "interop.convert",
    "check_equivariance": "nn.equivariance",
    "graphed": "fusion.graphs",
    "load": "runs.saving",
    "save": "runs.saving",
    "use_backend": "ops.core.backends",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__ or name == "ops":
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if "torch" in sys.modules:  # then `torch.ops.sanain_fast` should work, as after any extension
    import_module(f"{__name__}.ops")
