"""Calling a module of another library, which takes tensors wrapped in their field type."""

from importlib import import_module
from typing import Any

from torch import Tensor, nn


def _wrapped(x: Tensor, fields: Any) -> Any:
    """escnn's field types wrap a tensor. e2cnn's leave that to a class in the same package."""
    if callable(fields):
        return fields(x)
    return import_module(type(fields).__module__.rpartition(".")[0]).GeometricTensor(x, fields)


def call_on_tensor(module: nn.Module, x: Tensor, /, **further: object) -> Any:
    """Call a module on a plain tensor, wrapping and unwrapping it if the module needs that.

    Such a module is known by its interface: it has `evaluate_output_shape` and an `in_type`, and
    its wrapper holds the tensor as `tensor`.
    """
    first = module
    while isinstance(first, nn.Sequential) and len(first):
        first = first[0]
    fields = getattr(first, "in_type", None)
    typed = fields is not None and hasattr(first, "evaluate_output_shape")
    y = module(_wrapped(x, fields) if typed else x, **further)
    return y if isinstance(y, Tensor) else getattr(y, "tensor", y)
