"""How far a module is from commuting with its group."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.nn.layer import SteerableLayer, field_type
from sanain_fast.nn.typed_tensors import call_on_tensor
from sanain_fast.ops.core import checks
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.group import Array, in_array_axes, motion_label
from sanain_fast.steerable.representation import Representation, representation, restricted


@torch.no_grad()
def check_equivariance(
    module: nn.Module,
    x: Tensor,
    in_type: FieldType | None = None,
    out_type: FieldType | None = None,
) -> dict[str, float]:
    """Return |module(g·x) - g·module(x)| / |module(x)| for each element g of the group.

    The keys name the elements, such as "90°" or "mirror, then 45°". The module runs in `eval()`
    mode, and gets its own mode back. An input or output without spatial axes, such as logits, is
    checked too. Of an infinite group, a fixed sample of elements is tried. A module that restricts
    its fields is checked on the subgroup.

    An element that maps the grid onto itself is applied exactly, and should leave only rounding
    error. Any other is interpolated, and judged within the central disc, ball or cylinder. Its
    error is then mostly that of the pixels, so give a smooth x.

    Args:
        in_type: by default, that of the module's first steerable layer.
        out_type: by default that of its last one, or invariants if the output has other channels.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    layers = [layer for layer in module.modules() if isinstance(layer, SteerableLayer)]
    if in_type is None and not layers:
        raise ValueError(f"{type(module).__name__} has no steerable layer, so give its in_type")
    in_type = layers[0].in_type if in_type is None else field_type("in_type", in_type)
    source = representation(in_type.field)
    checks.tensor("x", x)
    if x.ndim != 2:
        checks.feature_map("x", x, source.group.ndim)
    if x.shape[1] != in_type.channels:
        raise ValueError(f"x must have {in_type.channels} channels, got shape {list(x.shape)}")

    modes = {each: each.training for each in module.modules()}
    try:
        y = call_on_tensor(module.eval(), x)
        checks.tensor("the module's output", y)
        target = _output_field(y, x, in_type, out_type, layers)
        group = min(
            source.group, target.group, key=lambda g: (not g.finite, len(g.quadrature()[0]))
        )
        source, target = restricted(source, group), restricted(target, group)
        return dict(_error(module, x, y, source, target, g) for g in group.probes())
    finally:
        for each, training in modes.items():  # parents come first
            each.train(training)


def _output_field(
    y: Tensor, x: Tensor, source: FieldType, given: FieldType | None, layers: list[SteerableLayer]
) -> Representation:
    if y.ndim not in (2, x.ndim):
        raise ValueError(
            f"the output must be [batch, channels], or have the input's axes, got {list(y.shape)}"
        )
    if given is not None:
        if field_type("out_type", given).channels != y.shape[1]:
            raise ValueError(f"out_type {given} does not fit {y.shape[1]} channels")
        return representation(given.field)
    last = layers[-1].out_type if layers else FieldType(source.group, 1, "trivial")
    return representation(last.field if last.channels == y.shape[1] else f"{last.group}.trivial")


def _error(
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    source: Representation,
    target: Representation,
    motion: Array,
) -> tuple[str, float]:
    exact = x.ndim == 2 or np.allclose(motion, motion.round())
    if not exact:  # the corners would leave the frame
        y = call_on_tensor(module, x := x * _disc(x, motion))
    found = call_on_tensor(module, moved(x, source, motion))
    expected = moved(y, target, motion)
    if found.shape != expected.shape:
        return motion_label(motion), math.inf
    if not exact and y.ndim > 2:
        found, expected = found * _disc(y, motion), expected * _disc(y, motion)
    gap, size = (
        torch.linalg.vector_norm(t, dtype=wide(t.dtype)) for t in (found - expected, expected)
    )
    return motion_label(motion), float(gap / size) if gap else 0.0


def _positions(x: Tensor) -> Tensor:
    """Return [*spatial, axis]: each pixel's offset from the centre, in the tensor's axes."""
    lines = [
        torch.arange(n, dtype=wide(x.dtype), device=x.device) - (n - 1) / 2 for n in x.shape[2:]
    ]
    return torch.stack(torch.meshgrid(lines, indexing="ij"), -1)


def _disc(x: Tensor, motion: Array) -> Tensor:
    """Return which pixels stay in the frame. An axis that the motion keeps does not bound them."""
    axes = np.flatnonzero(~np.isclose(np.abs(in_array_axes(motion).diagonal()), 1)).tolist()
    return _positions(x)[..., axes].norm(dim=-1) <= (min(x.shape[2 + a] for a in axes) - 1) / 2


def moved(x: Tensor, field: Representation, motion: Array) -> Tensor:
    """Return the feature map p -> ρ(g) x(g⁻¹p)."""
    mixing = x.new_tensor(field.matrices(motion[None])[0].round(14))
    x = torch.einsum("ab,nfb...->nfa...", mixing, x.unflatten(1, (-1, field.size))).flatten(1, 2)
    if x.ndim == 2:
        return x
    turn = in_array_axes(motion)
    if np.allclose(turn, turn.round()):
        x = x.permute(0, 1, *(2 + np.abs(turn).argmax(1)).tolist())
        return x.flip((2 + np.flatnonzero(turn.sum(1) < 0)).tolist())
    return ops.affine_warp(x, F.pad(x.new_tensor(turn.T, dtype=wide(x.dtype)), (0, 1))[None, None])
