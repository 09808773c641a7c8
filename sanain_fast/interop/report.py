"""What became of each layer."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from sanain_fast.fusion.graph import Graph, is_unwatched
from sanain_fast.fusion.joins import next_call
from sanain_fast.fusion.scopes import InTurn, opened
from sanain_fast.fusion.steps import Foreign
from sanain_fast.interop import peers
from sanain_fast.interop.copying import modules
from sanain_fast.interop.layers.branches import Branches
from sanain_fast.interop.layers.conv import Conv
from sanain_fast.interop.layers.layer import Layer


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


def _calls(sequence: nn.Module) -> Iterator[list[nn.Module]]:
    """Yield the layers of each call outside a chain. A convolution is reported by its route."""
    graph, owners = Graph(), [sequence]
    for layer in opened(sequence):
        fuses = isinstance(layer, Layer) and not isinstance(layer, Conv) and is_unwatched(layer)
        steps = layer._steps() if isinstance(layer, Layer) and fuses else None
        for step in [Foreign(layer)] if steps is None else steps:
            graph.append(step, len(owners) - 1)
            owners.append(layer)
    at = 1
    while at < len(owners):
        start, at = at, next_call("eager", graph, at, len(owners), {}).stop
        yield owners[start:at]


def report(model: nn.Module, layers: dict[str, nn.Module], left: dict[str, str]) -> Report:
    """Describe `layers`, given why those in `left` were not touched."""
    names = {id(module): name for name, module in modules(model)}
    notes: dict[int, str] = {}  # of the layers that share a call
    for _, module in modules(model):
        for joined in _calls(module) if isinstance(module, InTurn) else ():
            for layer in joined if len(joined) > 1 else ():
                notes.setdefault(id(layer), " + ".join(names[id(each)] for each in joined))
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
