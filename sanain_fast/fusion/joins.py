"""Which steps share one call of a kernel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.steps import (
    Activation,
    Add,
    BatchNorm,
    Conv,
    Fields,
    Norm,
    Pool,
    ScaleShift,
    Step,
)


class Fieldwise(NamedTuple):
    """Steps that treat each field alone, in the order in which every kernel takes them."""

    norm: Norm | None = None
    add: Add | None = None
    activation: Activation | None = None
    pool: Pool | None = None

    def fields(self) -> list[Fields]:
        """Return the fields of each step that names any."""
        steps = self.norm, self.activation, self.pool
        return [step.fields for step in steps if step is not None and step.fields is not None]


class Call(NamedTuple):
    """Steps that run together. It makes the value `stop - 1`, and none of those before it."""

    before: Fieldwise  # without a main step, this is the whole call
    main: Step | None
    after: Fieldwise
    inputs: tuple[int, ...]  # the second is a residual or a skip
    stop: int


Sizes = Mapping[int, Sequence[int]]  # in space, of the values whose size is known
Condition = Callable[[Call, Sizes], bool]


def _agree(fields: Sequence[Fields]) -> bool:
    """Steps that expect different inputs stay apart, so that the right one raises."""
    return all((f.channels, f.ndim) == (fields[0].channels, fields[0].ndim) for f in fields)


def _one_kind_of_field(call: Call, sizes: Sizes) -> bool:
    norm, _, activation, pool = call.before
    if not _agree(call.before.fields()):
        return False
    if norm is None or activation is None:
        return True
    if isinstance(norm, ScaleShift):
        has_own_kernel = activation.after_any_scale is not None and pool is None
        return not activation.samples or norm.by_field or has_own_kernel
    if activation.samples:
        return norm.fields == activation.fields
    return norm.fields is not None and norm.fields.permutes


def _by_channel(steps: Fieldwise, fields: Fields) -> bool:
    """Tell whether a convolution can apply the steps to each channel of these fields alone."""
    norm, _, activation, _ = steps
    if norm is not None:
        if not isinstance(norm, BatchNorm):
            return False
        if not norm.fields.permutes or norm.fields.size != fields.size:
            return False
    return _agree([fields, *steps.fields()]) and (activation is None or not activation.samples)


def _norm_conv(call: Call, sizes: Sizes) -> bool:
    conv = call.main
    assert isinstance(conv, Conv)
    plain = conv.groups == 1 and isinstance(conv.window.kernel_size, int)
    return plain and conv.source.permutes and _by_channel(call.before, conv.source)


def _conv_in_a_chain(call: Call, sizes: Sizes) -> bool:
    conv = call.main
    assert isinstance(conv, Conv)
    if call.after.pool is not None:
        # The kernel pools each piece of its output alone, and a window of 3 would span two.
        pooled = sizes[call.stop - 2]
        if call.after.add is not None or any(n > 1 and n % 2 for n in pooled):
            return False
    return _by_channel(call.before, conv.source) and _by_channel(call.after, conv.target)


def _scaled_kernel(call: Call, sizes: Sizes) -> bool:
    return call.before.norm is None or isinstance(call.before.norm, ScaleShift)


_EXECUTORS = "eager", "chain", "training"
# The roles of the steps that join, where "?" marks one that may be absent; what else must hold;
# and the executors that have such a kernel.
JOINS: list[tuple[str, Condition, tuple[str, ...]]] = [
    ("norm? add? activation? pool?", _one_kind_of_field, _EXECUTORS),
    ("norm? add? kernel", _scaled_kernel, ("eager",)),
    ("norm activation? conv", _norm_conv, ("eager",)),
    ("norm? activation? conv norm? add? activation? pool?", _conv_in_a_chain, ("chain",)),
    ("norm? activation? conv add?", _conv_in_a_chain, ("training",)),
]


def _spelled_out(executor: str) -> dict[tuple[str, ...], Condition]:
    found: dict[tuple[str, ...], Condition] = {}
    for pattern, condition, executors in JOINS:
        options = [(word[:-1], "") if "?" in word else (word,) for word in pattern.split()]
        if executor in executors:
            found |= {tuple(filter(None, roles)): condition for roles in product(*options)}
    return found


_CONDITIONS = {executor: _spelled_out(executor) for executor in _EXECUTORS}
# The roles with which some join begins. No call is extended past them.
_BEGINNINGS = {
    executor: {roles[:count]: True for roles in joins for count in range(len(roles) + 1)}
    for executor, joins in _CONDITIONS.items()
}


def next_call(executor: str, graph: Graph, start: int, end: int, sizes: Sizes) -> Call:
    """Return the longest call that begins with the node `start`, and stops by `end`."""
    steps: list[Step] = []
    roles: tuple[str, ...] = ()
    inputs = []  # of each step, without the value that the one before it makes
    for number in range(start, end):
        step, read = graph.nodes[number]
        assert step is not None
        if steps:
            joinable = read[:1] if isinstance(step, Add) and step.strict else read
            follows = number - 1 in joinable and graph.readers[number - 1] == 1
            if not follows or (*roles, step.role) not in _BEGINNINGS[executor]:
                break
            read = read[1:] if read[0] == number - 1 else read[:1]
        steps.append(step)
        roles += (step.role,)
        inputs.append(read)
    for count in range(len(steps), 1, -1):
        if (condition := _CONDITIONS[executor].get(roles[:count])) is not None:
            call = _call(steps[:count], inputs[:count], start + count)
            if condition(call, sizes):
                return call
    return _call(steps[:1], inputs[:1], start + 1)


def all_calls(executor: str, graph: Graph, nodes: range, sizes: Sizes) -> Iterator[Call]:
    at = nodes.start
    while at < nodes.stop:
        yield (call := next_call(executor, graph, at, nodes.stop, sizes))
        at = call.stop


def _call(steps: Sequence[Step], inputs: Sequence[Sequence[int]], stop: int) -> Call:
    before: dict[str, Step] = {}
    after: dict[str, Step] = {}
    main = None
    for step in steps:
        if step.role in ("norm", "add", "activation", "pool"):
            (before if main is None else after)[step.role] = step
        else:
            main = step
    read = tuple([number for numbers in inputs for number in numbers])
    return Call(Fieldwise(**before), main, Fieldwise(**after), read, stop)  # type: ignore[arg-type]
