"""What the nonlinearities share: a batch norm and a residual sum before them, and the functions."""

import re
from collections.abc import Callable, Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.reference._tensors import wide

# In the order of `Function` in csrc/api/common.h.
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda values: values,
    "relu": F.relu,
    "elu": F.elu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "softplus": lambda values: F.softplus(values, threshold=40),
    "squash": lambda values: values / (1 + values),
    "gelu": F.gelu,
    "leaky_relu": F.leaky_relu,
}
Numbered = tuple[int, float]  # a function's place among those, and its slope below 0
_NUMBERS = {name: number for number, name in enumerate(FUNCTIONS)}
_WITH_A_LEAK = re.compile(r"leaky_relu\(-?([0-9]{1,9}\.?|[0-9]{0,9}\.[0-9]+)(e-[0-9]+)?\)")


def check_function(argument: str, function: object, choices: Collection[object]) -> None:
    """A leaky ReLU may be written with its slope below 0, as in "leaky_relu(0.2)"."""
    if not (isinstance(function, str) and function.startswith("leaky_relu(")):
        one_of(argument, function, choices)
    elif not (torch.compiler.is_compiling() or _WITH_A_LEAK.fullmatch(function)):
        raise ValueError(f"{argument} must be written like 'leaky_relu(0.2)', got {function!r}")


def name_and_leak(function: str) -> tuple[str, float]:
    """Return a function's key in `FUNCTIONS`, and its slope below 0 if it is a leaky ReLU."""
    name, bracket, rest = function.partition("(")
    if name != "leaky_relu":
        return name, 0.0
    return name, float(rest[:-1]) if bracket else 0.01


def numbered(function: str) -> Numbered:
    """Return a function as the kernels take it."""
    name, leak = name_and_leak(function)
    return _NUMBERS[name], leak


def has_kink(function: str) -> bool:
    return name_and_leak(function)[0] in ("relu", "leaky_relu")


def apply_function(function: str, values: Tensor) -> Tensor:
    name, leak = name_and_leak(function)
    return F.leaky_relu(values, leak) if name == "leaky_relu" else FUNCTIONS[name](values)


def by_pixel(x: Tensor) -> Tensor:
    """Return [batch, channels, pixels] in float32 or wider, from any number of spatial axes."""
    return (x.flatten(2) if x.ndim > 2 else x[..., None]).to(wide(x.dtype))


def shaped_as(y: Tensor, x: Tensor) -> Tensor:
    """Undo `by_pixel`, for any number of channels."""
    return y.reshape(*y.shape[:2], *x.shape[2:]).to(x.dtype)


def scale_shift(
    x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
) -> Tensor:
    """Return x · scale + shift + residual, `by_pixel`."""
    z = by_pixel(x)
    if scale is not None:
        z = z * scale[:, None]
    if shift is not None:
        z = z + shift[:, None]
    return z if residual is None else z + by_pixel(residual)
