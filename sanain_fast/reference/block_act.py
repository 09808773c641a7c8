"""Nonlinearities and invariants that treat a block of consecutive channels as one vector."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.reference._scale_shift import (
    apply_function,
    by_pixel,
    name_and_leak,
    scale_shift,
    shaped_as,
)
from sanain_fast.reference._tensors import constant, split_axis

KINDS = ("each", "gate", "norm", "length", "max")  # as `Kind` in csrc/api/block_act.h
TINY_SQUARE = 1e-20  # a vector whose squared length is at most this has no direction


class Block(NamedTuple):
    """Reads z, the `size` channels from `source` on. With f its function and o its offset:

    | kind | result |
    | "each" | f(z - o) |
    | "gate" | z · f(g - o), where g is the channel `gate` |
    | "norm" | z · f(|z| - o) / |z| |
    | "length" | |z| |
    | "max" | the largest channel of z |
    """

    kind: str
    source: int
    size: int
    function: str = "none"
    gate: int = -1

    @property
    def outputs(self) -> int:
        return 1 if self.kind in ("length", "max") else self.size


@dataclass(frozen=True, eq=False)
class Plan:
    name: str  # stands for it in the arguments of an op
    blocks: tuple[Block, ...]

    @property
    def nbytes(self) -> int:
        return 200 * len(self.blocks)

    @cached_property
    def outputs(self) -> int:
        return sum(block.outputs for block in self.blocks)

    @cached_property
    def inputs(self) -> int:
        return max(block.source + block.size for block in self.blocks)

    @cached_property
    def gates(self) -> int:
        return max(block.gate + 1 for block in self.blocks)

    @cached_property
    def leaks(self) -> list[float]:
        """Each block's slope below 0, or nothing if none is a leaky ReLU."""
        leaks = [name_and_leak(block.function)[1] for block in self.blocks]
        return leaks if any(leaks) else []

    @cached_property
    def batches(self) -> list[list[int]]:
        """The blocks' numbers, grouped by kind, size and function. A group runs at once."""
        found: dict[tuple[str, int, str], list[int]] = {}
        for index, block in enumerate(self.blocks):
            found.setdefault((block.kind, block.size, block.function), []).append(index)
        return list(found.values())

    @cached_property
    def runs(self) -> list[slice | None]:
        """The channels that each batch reads, if they are consecutive."""
        lists = (_indices(self, batch, "channels") for batch in range(len(self.batches)))
        return [slice(int(c[0]), int(c[-1]) + 1) if all(np.diff(c) == 1) else None for c in lists]

    @cached_property
    def in_order(self) -> bool:
        return all(batch[-1] - batch[0] < len(batch) for batch in self.batches)


def _indices(plan: Plan, batch: int, of: str) -> NDArray[Any]:
    blocks = [plan.blocks[index] for index in plan.batches[batch]]
    if of == "channels":
        return np.concatenate([block.source + np.arange(block.size) for block in blocks])
    return np.array([block.gate for block in blocks] if of == "gates" else plan.batches[batch])


def _places(plan: Plan) -> NDArray[Any]:
    """Return where each output channel lies among the results of the batches."""
    computed = np.concatenate(plan.batches)
    owners = np.repeat(computed, [plan.blocks[index].outputs for index in computed])
    return np.argsort(owners, kind="stable")


def _length(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return where a vector is too short to have a direction, and its length elsewhere."""
    square = z.square().sum(2, keepdim=True)
    tiny = square <= TINY_SQUARE
    return tiny, square.masked_fill(tiny, 1).sqrt()


def _batch(z: Tensor, gates: Tensor, offset: Tensor | None, plan: Plan, batch: int) -> Tensor:
    def pick(values: Tensor, axis: int, of: str) -> Tensor:
        return values.index_select(axis, constant(z, _indices, plan, batch, of))

    def function(values: Tensor) -> Tensor:
        moved = values if offset is None else values - pick(offset, 0, "blocks")[:, None, None]
        return apply_function(block.function, moved)

    block, run = plan.blocks[plan.batches[batch][0]], plan.runs[batch]
    read = pick(z, 1, "channels") if run is None else z[:, run]
    vectors = split_axis(read, 1, (len(plan.batches[batch]), block.size))
    if block.kind == "each":
        return function(vectors)
    if block.kind == "gate":
        return vectors * function(pick(gates, 1, "gates")[:, :, None])
    if block.kind == "max":
        return vectors.max(2, keepdim=True).values
    tiny, length = _length(vectors)
    if block.kind == "length":
        return length.masked_fill(tiny, 0)
    return vectors * (function(length) / length).masked_fill(tiny, 0)


def block_act(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    residual: Tensor | None,
    offset: Tensor | None,
    gates: Tensor | None,
    plan: Plan,
) -> Tensor:
    z = scale_shift(x, scale, shift, residual)
    gates = z if gates is None else by_pixel(gates)
    batches = range(len(plan.batches))
    y = torch.cat([_batch(z, gates, offset, plan, batch).flatten(1, 2) for batch in batches], 1)
    return shaped_as(y if plan.in_order else y.index_select(1, constant(z, _places, plan)), x)
