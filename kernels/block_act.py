"""Gates, norm nonlinearities, lengths and maxima over blocks of channels, and their gradients.

Maps are [rows, channels] in memory, and `_runs` says how programs share them. A tile has one lane
for each channel of each block, in the plan's order, so neighbouring threads access neighbouring
channels. Sums and maxima run over groups of GROUP lanes, and a block that needs one starts a group.
`_block_lanes` lays the lanes out, and describes the table that says what each one does.

- `block_act_forward` writes the result.
- `block_act_backward` writes the gradient to each channel that one lane reads. Where several do,
  each writes its term to a slot of `terms`, which is [rows, slots].
- `block_act_collect` writes the gradient to the other channels: the sum of their slots, or zero.
"""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._block_lanes import EACH, GATE, LENGTH, MAX, NORM, Lanes
from ._common import ceil_div, empty_wide, inline, kernel, launch, wide
from ._fields import per_field
from ._functions import value_and_slope
from ._runs import Runs, my_share, place, store_sums
from ._scale_shift import Operands, columns_of, gather, hand_back, read, scatter
from .sum_runs import Sums, add_up, room_by_channel

_TILE = 1024  # elements
_THREADS = tl.constexpr(128)
_COLLECTED_LANES = 16
_TINY_SQUARE = tl.constexpr(1e-20)  # a vector with no larger a square has no direction
_PARAMETERS = ("scale", "shift", "offset")


@inline
def _over_groups(values: tl.tensor, HOW: tl.constexpr, GROUP: tl.constexpr) -> tl.tensor:
    """Give each lane the sum or the maximum of its group."""
    groups = tl.reshape(values, [values.shape[0], values.shape[1] // GROUP, GROUP])
    found = tl.sum(groups, 2, True) if HOW == "sum" else tl.max(groups, 2, keep_dims=True)
    return tl.reshape(tl.broadcast_to(found, groups.shape), values.shape)


@inline
def _length(z: tl.tensor, kind: tl.tensor, GROUP: tl.constexpr) -> tl.tuple:
    """Return where a vector is too short to have a direction, and its length elsewhere."""
    square = _over_groups(tl.where((kind == NORM) | (kind == LENGTH), z * z, 0), "sum", GROUP)
    tiny = square <= _TINY_SQUARE
    return tiny, tl.sqrt(tl.where(tiny, 1, square))


@inline
def _activate(z: tl.tensor, function: tl.tensor, FUNCTIONS: tl.constexpr) -> tl.tuple:
    """Return the value and the slope of each lane's function, of these `numbered` ones."""
    value, slope = value_and_slope(z, FUNCTIONS[0], FUNCTIONS[1])
    for index in tl.static_range(1, len(FUNCTIONS) // 2):
        other_value, other_slope = value_and_slope(
            z, FUNCTIONS[2 * index], FUNCTIONS[2 * index + 1]
        )
        value = tl.where(function == index, other_value, value)
        slope = tl.where(function == index, other_slope, slope)
    return value, slope


@inline
def _only(
    KIND: tl.constexpr, KINDS: tl.constexpr, kind: tl.tensor, mine: tl.tensor, other: tl.tensor
) -> tl.tensor:
    """Take `mine` in the lanes of one kind. A plan that has no other kind needs no choice."""
    return mine if KINDS == KIND else tl.where(kind == KIND, mine, other)


# fmt: off
@inline
def _my_lanes(
    table: tl.tensor, lane: tl.tensor, lanes: tl.tensor,
    scale: tl.tensor, shift: tl.tensor, offset: tl.tensor, gates: tl.tensor,
    channels: tl.tensor, gate_channels: tl.tensor, WIDE: tl.constexpr,
) -> tl.tuple:
    """Return the lanes' kinds, functions, offsets and output channels, and what they read."""
    kind, function = tl.load(table + lane), tl.load(table + lanes + lane)
    source, target = tl.load(table + 2 * lanes + lane), tl.load(table + 3 * lanes + lane)
    gate, block = tl.load(table + 4 * lanes + lane), tl.load(table + 5 * lanes + lane)
    own = columns_of(scale, shift, source, kind != 0, channels, WIDE)
    if gates is None:
        gating = columns_of(scale, shift, gate, kind == GATE, channels, WIDE)
    else:
        gating = columns_of(None, None, gate, kind == GATE, gate_channels, WIDE)
    offsets = per_field(offset, 0, block, kind != 0, WIDE)
    return kind, function[None, :], offsets[None, :], target, own, gating


@inline
def _read_gates(
    x: tl.tensor, residual: tl.tensor, gates: tl.tensor,
    row: tl.tensor, has_row: tl.tensor, gating: tl.tuple,
) -> tl.tuple:
    if gates is None:
        found = read(x, residual, row, has_row, gating)
    else:
        found = read(gates, None, row, has_row, gating)
    return found


@kernel(*_PARAMETERS)
def block_act_forward(
    y: tl.tensor,
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, residual: tl.tensor,
    offset: tl.tensor, gates: tl.tensor, table: tl.tensor, rows: tl.int32, run: tl.int32,
    lanes: tl.int32, channels: tl.int32, gate_channels: tl.int32, outputs: tl.int32,
    ROWS: tl.constexpr, LANES: tl.constexpr, GROUP: tl.constexpr,
    KINDS: tl.constexpr, FUNCTIONS: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    chunk, first, end = my_share(rows, run, lanes // LANES)
    lane = chunk * LANES + tl.arange(0, LANES)
    kinds, function, offsets, target, own, gating = _my_lanes(
        table, lane, lanes, scale, shift, offset, gates, channels, gate_channels, WIDE
    )
    kind = kinds[None, :]
    writes = tl.where((kinds == LENGTH) | (kinds == MAX), lane % GROUP == 0, kinds != 0)
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        z = read(x, residual, row, row < end, own)[1]
        argument = z
        if GATE & KINDS:
            gate = _read_gates(x, residual, gates, row, row < end, gating)[1]
            argument = _only(GATE, KINDS, kind, gate, argument)
        if (NORM | LENGTH) & KINDS:
            tiny, length = _length(z, kind, GROUP)
            argument = _only(NORM, KINDS, kind, length, argument)
        value = _activate(argument - offsets, function, FUNCTIONS)[0]

        result = value
        if GATE & KINDS:
            result = _only(GATE, KINDS, kind, z * value, result)
        if NORM & KINDS:
            result = _only(NORM, KINDS, kind, z * tl.where(tiny, 0, value / length), result)
        if LENGTH & KINDS:
            result = _only(LENGTH, KINDS, kind, tl.where(tiny, 0, length), result)
        if MAX & KINDS:  # the maximum passes over a NaN, so add that back
            numbers = tl.where((kind == MAX) & (z == z), z, -float("inf"))
            largest = _over_groups(numbers, "max", GROUP)
            largest += _over_groups(tl.where((kind == MAX) & (z != z), z, 0), "sum", GROUP)
            result = _only(MAX, KINDS, kind, largest, result)
        scatter(y + place(row, target, outputs), result, (row < end)[:, None] & writes[None, :])


@inline
def _wins(z: tl.tensor, kind: tl.tensor, lane: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Return which lane is the first of its block's largest. NaN counts as infinity."""
    key = tl.where(kind == MAX, tl.where(z == z, z, float("inf")), -float("inf"))
    rank = tl.where(key == _over_groups(key, "max", GROUP), GROUP - lane[None, :] % GROUP, 0)
    return rank == _over_groups(rank, "max", GROUP)


@inline
def _folded(tile: tl.tensor) -> tl.tensor:
    """Add up the rows that one thread holds, so that a running sum takes few registers."""
    kept: tl.constexpr = (_THREADS + tile.shape[1] - 1) // tile.shape[1]
    return tl.sum(tl.reshape(tile, [tile.shape[0] // kept, kept, tile.shape[1]]), 0)


@inline
def _deliver(
    to_z: tl.tensor, to_x: tl.tensor, to_residual: tl.tensor,
    terms: tl.tensor, slot: tl.tensor, slots: tl.tensor,
    row: tl.tensor, mask: tl.tensor, columns: tl.tuple,
) -> tl.tensor:
    """Write each lane's gradient to its slot or, without one, to its channel. Return the latter."""
    if terms is not None:
        scatter(terms + place(row, slot, slots), to_z, mask & (slot >= 0)[None, :])
        mask &= (slot < 0)[None, :]
    hand_back(to_z, to_x, to_residual, row, mask, columns)
    return tl.where(mask, to_z, 0)


@inline
def _store_parts(
    parts: tl.tensor, to_scale: tl.tensor, to_shift: tl.tensor, mask: tl.tensor,
    columns: tl.tuple, share: tl.tuple,
) -> None:
    channel, channels = columns[0], columns[2]
    store_sums(parts, channel, tl.sum(to_scale, 0), mask, share)
    store_sums(parts, channels + channel, tl.sum(to_shift, 0), mask, share)


@kernel(*_PARAMETERS)
def block_act_backward(
    grad: tl.tensor, to_x: tl.tensor, to_residual: tl.tensor, to_gates: tl.tensor,
    channel_parts: tl.tensor, lane_parts: tl.tensor, terms: tl.tensor, slots: tl.int32,
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, residual: tl.tensor,
    offset: tl.tensor, gates: tl.tensor, table: tl.tensor, rows: tl.int32, run: tl.int32,
    lanes: tl.int32, channels: tl.int32, gate_channels: tl.int32, outputs: tl.int32,
    ROWS: tl.constexpr, LANES: tl.constexpr, GROUP: tl.constexpr,
    KINDS: tl.constexpr, FUNCTIONS: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    chunk, first, end = my_share(rows, run, lanes // LANES)
    lane = chunk * LANES + tl.arange(0, LANES)
    kinds, function, offsets, target, own, gating = _my_lanes(
        table, lane, lanes, scale, shift, offset, gates, channels, gate_channels, WIDE
    )
    kind = kinds[None, :]
    slot, gate_slot = tl.load(table + 6 * lanes + lane), tl.load(table + 7 * lanes + lane)
    leads = (kinds == GATE) & (lane % GROUP == 0)  # and so writes the gradient to its gate

    zeros = _folded(tl.zeros([ROWS, LANES], WIDE))
    to_scale, to_shift, to_gate_scale, to_gate_shift, to_offset = zeros, zeros, zeros, zeros, zeros
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        mask = (row < end)[:, None] & (kind != 0)
        seed = gather(grad + place(row, target, outputs), mask, WIDE)
        given, z = read(x, residual, row, row < end, own)
        argument = z
        if GATE & KINDS:
            given_gate, gate = _read_gates(x, residual, gates, row, row < end, gating)
            argument = _only(GATE, KINDS, kind, gate, argument)
        if (NORM | LENGTH) & KINDS:
            tiny, length = _length(z, kind, GROUP)
            argument = _only(NORM, KINDS, kind, length, argument)
            inverse = tl.where(tiny, 0, 1 / length)
        value, slope = _activate(argument - offsets, function, FUNCTIONS)

        to_z = seed * slope
        to_argument = to_z  # or this lane's term of it
        if (GATE | NORM) & KINDS:
            product = tl.where(kind == EACH, 0, seed * z)
            along = _over_groups(product, "sum", GROUP)
        if GATE & KINDS:
            to_z = _only(GATE, KINDS, kind, seed * value, to_z)
            to_argument = _only(GATE, KINDS, kind, product * slope, to_argument)
        if NORM & KINDS:
            factor, rate = tl.where(tiny, 0, value * inverse), tl.where(tiny, 0, slope * inverse)
            bend = along * inverse * (rate - factor * inverse)
            to_z = _only(NORM, KINDS, kind, seed * factor + z * bend, to_z)
            to_argument = _only(NORM, KINDS, kind, product * rate, to_argument)
        if LENGTH & KINDS:
            to_z = _only(LENGTH, KINDS, kind, seed * z * inverse, to_z)
        if MAX & KINDS:
            to_z = _only(MAX, KINDS, kind, tl.where(_wins(z, kind, lane, GROUP), seed, 0), to_z)

        to_offset -= _folded(tl.where(mask & (kind != LENGTH) & (kind != MAX), to_argument, 0))
        to_z = _deliver(to_z, to_x, to_residual, terms, slot, slots, row, mask, own)
        to_scale += _folded(to_z * given)
        to_shift += _folded(to_z)
        if GATE & KINDS:
            to_gate, where = along * slope, (row, mask & leads[None, :], gating)
            if gates is None:
                to_gate = _deliver(to_gate, to_x, to_residual, terms, gate_slot, slots, *where)
                to_gate_scale += _folded(to_gate * given_gate)
                to_gate_shift += _folded(to_gate)
            elif to_gates is not None:
                _deliver(to_gate, to_gates, None, terms, gate_slot, slots, *where)

    share = (rows, run, first)
    if lane_parts is not None:
        store_sums(lane_parts, lane, tl.sum(to_offset, 0), lane < lanes, share)
    if channel_parts is not None:
        _store_parts(channel_parts, to_scale, to_shift, (kinds != 0) & (slot < 0), own, share)
        if gates is None and GATE & KINDS:
            direct = leads & (gate_slot < 0)
            _store_parts(channel_parts, to_gate_scale, to_gate_shift, direct, gating, share)


@kernel("scale", "table")
def block_act_collect(
    to_x: tl.tensor, to_residual: tl.tensor, channel_parts: tl.tensor,
    x: tl.tensor, scale: tl.tensor, terms: tl.tensor, slots: tl.int32, table: tl.tensor,
    rows: tl.int32, run: tl.int32, lanes: tl.int32, channels: tl.int32,
    ROWS: tl.constexpr, LANES: tl.constexpr, WIDE: tl.constexpr,
) -> None:
    """A lane takes one channel. `table` holds the channels, their first slots and their counts."""
    chunk, first, end = my_share(rows, run, tl.cdiv(lanes, LANES))
    lane = chunk * LANES + tl.arange(0, LANES)
    used = lane < lanes
    own = columns_of(scale, None, tl.load(table + lane, used, 0), used, channels, WIDE)
    slot, count = tl.load(table + lanes + lane, used, 0), tl.load(table + 2 * lanes + lane, used, 0)
    most = tl.max(count)

    to_scale, to_shift = tl.zeros([ROWS, LANES], WIDE), tl.zeros([ROWS, LANES], WIDE)
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        mask = (row < end)[:, None] & used[None, :]
        to_z = tl.zeros([ROWS, LANES], WIDE)
        if terms is not None:
            for index in range(most):
                at = terms + place(row, slot + index, slots)
                to_z += gather(at, mask & (index < count)[None, :], WIDE)
        hand_back(to_z, to_x, to_residual, row, mask, own)
        if channel_parts is not None:
            to_scale += to_z * read(x, None, row, row < end, own)[0]
            to_shift += to_z
    if channel_parts is not None:
        _store_parts(channel_parts, to_scale, to_shift, used, own, (rows, run, first))
# fmt: on


class Call(NamedTuple):
    """One call's operands, with the launches on them. `tables` are those of `lanes`."""

    operands: Operands
    offset: Tensor | None
    gates: Tensor | None
    lanes: Lanes
    tables: Tensor

    def _runs(self) -> Runs:
        return Runs.of(self.operands.x, self.lanes.chunks, _TILE // self.lanes.width)

    def _launch(self, function: object, runs: Runs, outputs: int, *own: object) -> None:
        x, lanes = self.operands.x, self.lanes
        gate_channels = 0 if self.gates is None else self.gates.shape[1]
        tensors = *self.operands, self.offset, self.gates, self.tables
        counts = *runs, lanes.total, x.shape[1], gate_channels, outputs
        tile = _TILE // lanes.width, lanes.width, lanes.group
        args = *own, *tensors, *counts, *tile, lanes.kinds, lanes.functions, wide(x)
        launch(function, runs.total * lanes.chunks, *args, maxnreg=255)

    def forward(self, y: Tensor) -> None:
        self._launch(block_act_forward, self._runs(), y.shape[1], y)

    def backward(
        self,
        grad: Tensor,
        to_x: Tensor | None,
        to_residual: Tensor | None,
        to_gates: Tensor | None,
        by_channel: bool,
        by_block: bool,
    ) -> Sums:
        """Fill the gradients to the maps. Return those to scale and shift, or offset, if asked."""
        x, lanes, runs = self.operands.x, self.lanes, self._runs()
        channel_parts = room_by_channel(x, runs) if by_channel else None
        lane_parts = empty_wide(x, lanes.total, runs.total) if by_block else None
        terms = empty_wide(x, runs.rows, lanes.slots) if lanes.slots else None
        results = to_x, to_residual, to_gates, channel_parts, lane_parts, terms, lanes.slots
        self._launch(block_act_backward, runs, grad.shape[1], grad, *results)

        def collect(table: slice, channels: int, *tensors: Tensor | None) -> None:
            if count := (table.stop - table.start) // 3:
                args = *tensors, terms, lanes.slots, self.tables[table], *runs, count, channels
                tile = _TILE // _COLLECTED_LANES, _COLLECTED_LANES
                programs = runs.total * ceil_div(count, _COLLECTED_LANES)
                launch(block_act_collect, programs, *args, *tile, wide(x), maxnreg=255)

        scale = self.operands.scale
        collect(lanes.other_channels, x.shape[1], to_x, to_residual, channel_parts, x, scale)
        if to_gates is not None:
            collect(lanes.other_gates, to_gates.shape[1], to_gates, None, None, None, None)
        first_lanes = self.tables[lanes.first_lanes] if by_block else None
        return add_up(channel_parts, lane_parts, first_lanes)
