"""A span of steps without its tensors. Spans with equal blueprints share their recorded passes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.kinds import Kind, Setting, Span
from sanain_fast.fusion.steps import Activation, BatchNorm, Conv, Step, Upsample, Window
from sanain_fast.ops.upsample import upsample

RUNNING = "running_mean", "running_variance", "batches"  # the tensors that a forward pass moves


class Operand(NamedTuple):
    """One of a step's tensors."""

    node: int
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


class BareNode(NamedTuple):
    step: type[Step]
    options: tuple[object, ...]  # from which that class makes the step, with None for each tensor
    inputs: tuple[int, ...]


class Blueprint(NamedTuple):
    """Its values are numbered from 0, the inputs first."""

    kinds: tuple[Kind, ...]  # of each value
    nodes: tuple[BareNode, ...]
    results: tuple[int, ...]
    operands: tuple[Operand, ...]
    running: tuple[Operand, ...]
    momenta: tuple[float | None, ...]  # of each norm that has running statistics
    setting: Setting

    @property
    def inputs(self) -> int:
        return len(self.kinds) - len(self.nodes)

    def graph(self, operands: Sequence[Tensor] | None = None) -> Graph:
        """Return its steps, with these tensors or with none. They move no running statistics."""
        given: dict[int, dict[str, Any]] = {}
        for operand, tensor in zip(self.operands, operands or (), strict=operands is not None):
            given.setdefault(operand.node, {})[operand.name] = tensor
        graph = Graph(self.inputs)
        for number, (kind, options, inputs) in enumerate(self.nodes, self.inputs):
            step: Any = kind(*options)
            graph.append(replace(step, **given.get(number, {})), *inputs)
        for result in self.results:
            graph.readers[result] += 1
        return graph


def _upsample(x: Tensor, skip: Tensor) -> Tensor:
    return upsample(x, skip.shape[2:], "centred", skip)


def _options(step: Step) -> tuple[object, ...]:
    if isinstance(step, Conv):
        size, stride, padding, dilation, rings = step.window
        size = size if isinstance(size, int) else tuple(size)
        window = Window(size, tuple(stride), tuple(padding), dilation, tuple(rings))
        return step.source, step.target, window, step.groups, None, None
    if isinstance(step, BatchNorm):
        return step.fields, None, None, None, None, step.eps, None
    if isinstance(step, Activation):
        return step.fields, step.function, step.samples
    return (_upsample, step.fields) if isinstance(step, Upsample) else tuple(vars(step).values())


def take_apart(
    graph: Graph, span: Span, setting: Setting
) -> tuple[Blueprint, list[Tensor], list[Tensor]]:
    """Return the blueprint, the tensors of its operands, and those of its running statistics."""
    values = [*span.inputs, *span.nodes]
    renumbered = {old: new for new, old in enumerate(values)}.__getitem__
    nodes, momenta = [], []
    operands: dict[Operand, Tensor] = {}
    running: dict[Operand, Tensor] = {}
    for number in span.nodes:
        step, inputs = graph.nodes[number]
        assert step is not None
        nodes.append(BareNode(type(step), _options(step), tuple(map(renumbered, inputs))))
        operands |= _described(renumbered(number), vars(step))
        if isinstance(step, BatchNorm) and step.running is not None:
            running |= _described(
                renumbered(number), dict(zip(RUNNING, step.running, strict=False))
            )
            momenta.append(step.running.momentum)
    dtype = span.kinds[span.nodes.start][1]  # to which the inputs are converted
    blueprint = Blueprint(
        tuple([(tuple(span.kinds[number][0]), dtype) for number in values]),
        tuple(nodes),
        tuple(map(renumbered, span.results)),
        tuple(operands),
        tuple(running),
        tuple(momenta),
        setting,
    )
    return blueprint, [*operands.values()], [*running.values()]


def _described(node: int, attributes: Mapping[str, object]) -> dict[Operand, Tensor]:
    return {
        Operand(node, name, each.shape, each.dtype): each
        for name, each in attributes.items()
        if isinstance(each, Tensor)
    }
