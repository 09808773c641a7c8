"""The sequence of layers that fuses its neighbours, and with SANAIN's first and last steps."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.nn import planner
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import summands
from sanain_fast.ops.native import chain
from sanain_fast.steerable.fields import FieldType


class Sequential(planner.Container, nn.Sequential):
    """`torch.nn.Sequential`, in which neighbouring steerable layers share one pass.

    It takes any modules, and has the same results and `state_dict`. A `FieldBatchNorm`, a
    `FieldActivation` and a `Downsample` become one kernel or, without the last, part of the next
    `SteerableConv`. On other fields, a `FieldBatchNorm` becomes part of the `FieldActivation`,
    `GatedActivation`, `NormActivation` or `NormPool` after it. A layer with a hook runs by itself.

    As the backbone of `SANAIN`, a first `SteerableConv` is fused with the stretch. A last
    `AdaptiveAvgPool2d(1)` or `AdaptiveAvgPool3d(1)`, `Flatten()` and perhaps `Linear` are fused
    with the mean and variance over the copies.
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        for before, after in pairwise(planner.flattened(self)):
            typed = isinstance(before, SteerableLayer) and isinstance(after, SteerableLayer)
            if typed and not _alike(before.out_type, after.in_type):
                raise ValueError(
                    f"{type(after).__name__} takes {after.in_type}, but the "
                    f"{type(before).__name__} before it gives {before.out_type}"
                )


def _alike(given: FieldType, taken: FieldType) -> bool:
    """Channels that do not change are the same under any group."""
    scalars = given.count == given.channels == taken.count == taken.channels
    return scalars or given == taken or summands(given) == summands(taken)


def logits_by_pixel(linear: nn.Module, features: Tensor) -> Tensor:
    """Return [batch, outputs, pixels]. A linear map commutes with the mean that will follow."""
    return linear(features.flatten(2).transpose(1, 2)).transpose(1, 2)


def _head(layers: list[Any], ndim: int) -> list[Any]:
    """Return the last layers if they are a spatial mean, and perhaps a linear map of it."""
    mean = nn.AdaptiveAvgPool2d if ndim == 2 else nn.AdaptiveAvgPool3d
    for kinds in ([mean, nn.Flatten, nn.Linear], [mean, nn.Flatten]):
        tail = layers[-len(kinds) :]
        if [type(layer) for layer in tail] == kinds and all(map(planner.is_unwatched, tail)):
            pool, flatten = tail[:2]
            whole = pool.output_size in (1, (1,) * ndim)
            return tail if whole and (flatten.start_dim, flatten.end_dim) == (1, -1) else []
    return []


def fuses_with_copies(module: nn.Module) -> bool:
    as_built = isinstance(module, Sequential) and type(module).forward is planner.Container.forward
    return as_built and planner.is_unwatched(module) and len(module._modules) > 0


def run_on_copies(module: nn.Module, x: Tensor, scale: Tensor, fill: str) -> tuple[Any, bool]:
    """Return the outputs for the stretched copies, and whether they await a mean over pixels."""
    layers = planner.flattened([module])
    first = type(layers[0]) is SteerableConv and planner.is_unwatched(layers[0])
    if first and not chain.takes(x):
        x, layers = layers[0](x, scale, fill), layers[1:]
    else:
        x = ops.warp_copies(x, scale, fill).flatten(0, 1)
    head = _head(layers, x.ndim - 2)
    y = planner.run(layers[: len(layers) - len(head)], x)
    if not head or y.ndim != x.ndim:
        return planner.run(head, y), False
    return (logits_by_pixel(head[2], y) if len(head) == 3 else y), True
