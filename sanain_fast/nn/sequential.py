"""The sequence of layers that fuses its neighbours, and with SANAIN's first and last steps."""

from itertools import pairwise
from typing import Any, NamedTuple

from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.fusion import kinds
from sanain_fast.fusion.graph import Graph, children, flattened, is_open, is_unwatched
from sanain_fast.fusion.guard import remembered
from sanain_fast.fusion.plan import Block, Plan
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import same_channels


class Sequential(Block, nn.Sequential):
    """`torch.nn.Sequential`, in which neighbouring steerable layers share one kernel.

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
        for before, after in pairwise(flattened(self)):
            if not (isinstance(before, SteerableLayer) and isinstance(after, SteerableLayer)):
                continue
            if not same_channels(before.out_type, after.in_type):
                raise ValueError(
                    f"{type(after).__name__} takes {after.in_type}, but the "
                    f"{type(before).__name__} before it gives {before.out_type}"
                )

    def _wire(self, graph: Graph, x: int) -> int:
        return graph.call_in_turn(children(self), x)


def starts_chain(layer: nn.Module, x: Tensor) -> bool:
    """Tell whether a first layer gains more in a chain than by fusing with SANAIN's stretch."""
    return kinds.takes(x) and is_unwatched(layer)


def logits_by_pixel(linear: nn.Module, features: Tensor) -> Tensor:
    """Return [batch, outputs, pixels]. A linear map commutes with the mean that will follow."""
    return linear(features.flatten(2).transpose(1, 2)).transpose(1, 2)


def _head(layers: list[Any], ndim: int) -> list[Any]:
    """Return the last layers if they are a spatial mean, and perhaps a linear map of it."""
    mean = nn.AdaptiveAvgPool2d if ndim == 2 else nn.AdaptiveAvgPool3d
    for classes in ([mean, nn.Flatten, nn.Linear], [mean, nn.Flatten]):
        tail = layers[-len(classes) :]
        if [type(layer) for layer in tail] == classes and all(map(is_unwatched, tail)):
            pool, flatten = tail[:2]
            whole = pool.output_size in (1, (1,) * ndim)
            return tail if whole and (flatten.start_dim, flatten.end_dim) == (1, -1) else []
    return []


def fuses_with_copies(module: nn.Module) -> bool:
    return isinstance(module, Sequential) and is_open(module) and len(module) > 0


class _Parts(NamedTuple):
    stem: SteerableConv | None  # a first layer that stretches its input itself
    body: Plan
    head: list[nn.Module]


def _parts(module: nn.Module, ndim: int, with_stem: bool) -> _Parts:
    layers, stem = flattened([module]), None
    if with_stem and layers and type(layers[0]) is SteerableConv and is_unwatched(layers[0]):
        stem, layers = layers[0], layers[1:]
    head = _head(layers, ndim)
    return _Parts(stem, Plan.of_layers(layers[: len(layers) - len(head)]), head)


def run_on_copies(module: nn.Module, x: Tensor, scale: Tensor, fill: str) -> tuple[Any, bool]:
    """Return the outputs for the stretched copies, and whether they await a mean over pixels."""
    stem, body, head = remembered(module, _parts, x.ndim - 2, not kinds.takes(x))
    copies = ops.warp_copies(x, scale, fill).flatten(0, 1) if stem is None else stem(x, scale, fill)
    y = body(copies)
    if head and _head(head, x.ndim - 2) == head and y.ndim == x.ndim:  # its options may be edited
        return (logits_by_pixel(head[2], y) if len(head) == 3 else y), True
    for layer in head:
        y = layer(y)
    return y, False
