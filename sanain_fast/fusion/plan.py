"""A graph, with the calls and chains that have been made of it."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from torch import nn

from sanain_fast.fusion import eager, kinds
from sanain_fast.fusion.chain import Chain
from sanain_fast.fusion.graph import Fusable, Graph, Wired
from sanain_fast.fusion.guard import Memo, remembered
from sanain_fast.fusion.joins import Call, next_call
from sanain_fast.fusion.steps import Step
from sanain_fast.fusion.training_chain import TrainingChain

_MOST_CHAINS = 64  # of one plan. Each new size of input makes some.


class Plan:
    """Runs a graph from node to node: by a chain where one can take over, and else by a call.

    What a foreign module gives is known only once it has run, so each chain is made when it is
    first needed, for the shapes and types that it then meets.
    """

    def __init__(self, graph: Graph, results: Sequence[int]) -> None:
        self._graph, self._results = graph, results
        end = len(graph.nodes)
        self._last_read = [0] * end
        for number, node in enumerate(graph.nodes):
            for read in node.inputs:
                self._last_read[read] = number
        for result in results:
            self._last_read[result] = end
            graph.readers[result] += 1
        self._calls: dict[int, Call] = {}  # by their first node
        self._chains: dict[Hashable, Chain | TrainingChain | None] = {}

    @classmethod
    def of_layers(cls, layers: Iterable[nn.Module]) -> "Plan":
        graph = Graph()
        return cls(graph, [graph.call_in_turn(layers, 0)])

    @classmethod
    def of_steps(cls, steps: Iterable[Step], inputs: int = 1) -> "Plan":
        graph = Graph(inputs)
        return cls(graph, [graph.extend(steps, *range(inputs))])

    def __call__(self, *inputs: Any) -> Any:
        return self.run(inputs, kinds.setting())[0]

    def run(self, inputs: Sequence[Any], setting: kinds.Setting | None) -> list[Any]:
        """Return the results. Without a setting, no chain is made."""
        values = dict(enumerate(inputs))
        at, end = len(inputs), len(self._graph.nodes)
        while at < end:
            found = None if setting is None else self._chain(at, values, setting)
            if found is not None:
                found.run(values)
                at = found.stop
            else:
                if at not in self._calls:
                    self._calls[at] = next_call("eager", self._graph, at, end, {})
                call = self._calls[at]
                at = call.stop
                values[at - 1] = eager.run(call, *[values[number] for number in call.inputs])
            values = {n: value for n, value in values.items() if self._last_read[n] >= at}
        return [values[number] for number in self._results]

    def _chain(
        self, at: int, values: dict[int, Any], setting: kinds.Setting
    ) -> Chain | TrainingChain | None:
        if not isinstance(self._graph.nodes[at].step, kinds.STEPS):
            return None
        met = [*map(kinds.kind_of, values.values())]
        key = at, setting, *values, *met
        found = self._chains.get(key)
        if not (key in self._chains if found is None else found.is_current()):
            if len(self._chains) >= _MOST_CHAINS:
                self._chains.clear()
            given = dict(zip(values, met, strict=True))
            span = kinds.longest(self._graph, at, given, self._last_read, setting)
            executor = TrainingChain if setting.gradients else Chain
            found = self._chains[key] = span and executor(self._graph, span, setting)
        return found


class Block(Wired):
    """A module whose `forward` is the plan of its `_wire`."""

    def __init__(self, *children: Any) -> None:
        super().__init__(*children)
        self._memo = Memo()

    def forward(self, input: Any) -> Any:
        return remembered(self, _plan_of_block)(input)


def _plan_of_block(block: Block) -> Plan:
    graph = Graph()
    return Plan(graph, [block._wire(graph, 0)])


def run_steps(layer: Fusable, *inputs: Any) -> Any:
    """The `forward` of a layer that always has steps."""
    return remembered(layer, _plan_of_layer, len(inputs))(*inputs)


def _plan_of_layer(layer: Fusable, inputs: int) -> Plan:
    steps = layer._steps(inputs > 1)
    assert steps is not None
    return Plan.of_steps(steps, inputs)
