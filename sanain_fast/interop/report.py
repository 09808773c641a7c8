"""What became of each layer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from sanain_fast.interop import peers
from sanain_fast.interop.copying import modules
from sanain_fast.interop.layers.branches import Branches
from sanain_fast.interop.layers.conv import Conv
from sanain_fast.interop.layers.layer import Layer
from sanain_fast.interop.layers.stage import Stage
from sanain_fast.nn import planner


class Row(NamedTuple):
    name: str
    layer: str
    route: str
    note: str


class Report(tuple[Row, ...]):
    """One row for each of the peer's layers. It prints as a table."""

    def __repr__(self) -> str:
        lines = [Row._fields, *self]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _passes(container: nn.Module) -> Iterator[list[Any]]:
    for layers in planner.passes(container._modules.values()):
        joined = layers[:1]
        for layer in layers[1:]:
            if isinstance(layer, Stage) and isinstance(joined[0], Stage) and layer._follows(joined):
                joined.append(layer)
            else:
                yield joined
                joined = [layer]
        yield joined


def report(model: nn.Module, layers: dict[str, nn.Module], left: dict[str, str]) -> Report:
    """Describe `layers`, given why those in `left` were not touched."""
    names = {id(module): name for name, module in modules(model)}
    notes: dict[int, str] = {}  # of the layers that share a pass
    for _, module in modules(model):
        for stages in _passes(module) if isinstance(module, planner.Container) else ():
            for stage in stages if len(stages) > 1 else ():
                notes.setdefault(id(stage), " + ".join(names[id(each)] for each in stages))
        if isinstance(module, Branches) and module._steps():
            for branch in module._merged:
                notes.setdefault(id(branch), notes.get(id(module), "one call for all the branches"))

    def route(name: str, layer: nn.Module) -> tuple[str, str]:
        if not isinstance(layer, Layer):
            return peers.name_of(layer), left.get(name, "")
        if layer._obstacle is not None:
            return "dense" if isinstance(layer, Conv) else peers.name_of(layer), layer._obstacle
        return ("fused", notes[id(layer)]) if id(layer) in notes else layer._route()

    return Report(Row(name, type(m).__name__, *route(name, m)) for name, m in layers.items())
