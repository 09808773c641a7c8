"""Which lane of `block_act`'s tiles reads which channel of which block."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

from sanain_fast.reference._scale_shift import numbered

from ._common import ceil_div, least_padding

# One bit each, so that a sum of them is a set. A lane of kind 0 does nothing.
EACH, GATE, NORM, LENGTH, MAX = (tl.constexpr(1 << bit) for bit in range(5))
_KINDS = {"each": EACH, "gate": GATE, "norm": NORM, "length": LENGTH, "max": MAX}

Block = tuple[str, int, int, str, int]  # kind, source, size, function, gate


class _Lane(NamedTuple):
    """The table has one row for each of these, and one column a lane."""

    kind: int = 0
    function: int = 0  # its place among the plan's functions
    source: int = 0  # the channel that it reads
    target: int = 0  # its channel of the result
    gate: int = 0
    block: int = 0
    slot: int = -1  # for its term of the gradient to `source`, unless that is the only term
    gate_slot: int = -1  # likewise for `gate`, in a block's first lane


class Lanes(NamedTuple):
    """`tables` starts with the table of the lanes, and the slices lead to three more."""

    tables: NDArray[np.int32]
    width: int  # lanes in a tile
    chunks: int  # tiles side by side
    group: int
    kinds: int
    functions: tuple[float, ...]  # each one's number, and then its leak
    slots: int
    first_lanes: slice  # of each block, and then the end of the last
    other_channels: slice  # those that no lane or several read: channels, first slots, counts
    other_gates: slice  # likewise, where the gates are a tensor of their own

    @property
    def total(self) -> int:
        return self.width * self.chunks

    @property
    def nbytes(self) -> int:
        return self.tables.nbytes


class _Slots:
    """Hands out a run of slots to each channel of a tensor that is read more than once."""

    def __init__(self, read: Sequence[int], channels: int, first: int) -> None:
        readers = Counter(read)
        others = [channel for channel in range(channels) if readers[channel] != 1]
        counts = [readers[channel] for channel in others]
        *starts, self.end = accumulate(counts, initial=first)
        self.table = [*others, *starts, *counts]
        self._next = dict(zip(others, starts, strict=True))

    def take(self, channel: int) -> int:
        if channel not in self._next:
            return -1
        self._next[channel] += 1
        return self._next[channel] - 1


def lay_out(blocks: Sequence[Block], channels: int, gate_channels: int, backward: bool) -> Lanes:
    """`gate_channels` is 0 if the gates are among the channels."""
    pointwise = ("each",) if backward else ("each", "gate")
    largest = max((size for kind, _, size, _, _ in blocks if kind not in pointwise), default=1)
    group = 1 << (largest - 1).bit_length()
    applied = {function for kind, _, _, function, _ in blocks if kind not in ("length", "max")}
    functions = tuple(sorted(applied or {"none"}))

    sources = [source + index for _, source, size, _, _ in blocks for index in range(size)]
    gates = [gate for kind, _, _, _, gate in blocks if kind == "gate"]
    slots = _Slots(sources if gate_channels else sources + gates, channels, 0)
    own_gates = _Slots(gates, gate_channels, slots.end)
    gate_slots = own_gates if gate_channels else slots

    lanes: list[_Lane] = []
    first_lanes, target = [], 0
    for number, (kind, source, size, function, gate) in enumerate(blocks):
        if kind not in pointwise:
            lanes += [_Lane()] * (-len(lanes) % group)
        first_lanes.append(len(lanes))
        code = _KINDS[kind].value, functions.index(function) if function in functions else 0
        invariant = kind in ("length", "max")
        for index in range(size):
            channel, output = source + index, target if invariant else target + index
            gate_slot = gate_slots.take(gate) if kind == "gate" and index == 0 else -1
            lanes.append(
                _Lane(*code, channel, output, gate, number, slots.take(channel), gate_slot)
            )
        target += 1 if invariant else size
    first_lanes.append(len(lanes))

    width = max(group, least_padding(len(lanes), 128, 64, 32, 16))
    chunks = ceil_div(len(lanes), width)
    lanes += [_Lane()] * (chunks * width - len(lanes))
    parts = np.array(lanes).T.flatten().tolist(), first_lanes, slots.table, own_gates.table
    ends = list(accumulate(map(len, parts)))
    tables = np.array([number for part in parts for number in part], np.int32)
    kinds = sum({lane.kind for lane in lanes})
    numbers = tuple(number for function in functions for number in numbered(function))
    places = map(slice, ends[:-1], ends[1:])
    return Lanes(tables, width, chunks, group, kinds, numbers, own_gates.end, *places)
