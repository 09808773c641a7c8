"""Calls of the C++ kernels that are recorded once, and then run as one call.

The arrays that are not tensors share one block of memory, the arena.
"""

import math
from bisect import insort
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast.ops.core import extension

_LINE = 64  # bytes


@dataclass(frozen=True, eq=False)
class Buffer:
    """Stands for an array in a recorded call."""

    shape: Sequence[int]
    dtype: torch.dtype
    # Buffers of its size that its first call may overwrite with it, if that call is their last.
    over: Sequence["Buffer | None"] = ()

    @property
    def nbytes(self) -> int:
        return -(-math.prod(self.shape) * self.dtype.itemsize // _LINE) * _LINE


class KernelCall(NamedTuple):
    function: str  # of the native module
    arguments: Sequence[object]

    def buffers(self) -> Iterator[Buffer]:
        return (each for each in self.arguments if isinstance(each, Buffer))


def placed(
    calls: Sequence[KernelCall],
    tensors: Collection[Buffer],
    kept: Collection[Buffer],
    earlier: Mapping[Buffer, int],
) -> dict[Buffer, int]:
    """Return where in the arena each buffer lies: at the lowest address that is free for it.

    `tensors` lie elsewhere. `kept` ones outlast the calls, and `earlier` ones are there already.
    """
    last = {buffer: number for number, call in enumerate(calls) for buffer in call.buffers()}
    last |= dict.fromkeys(kept, len(calls))
    starts = {buffer: start for buffer, start in earlier.items() if buffer in last}
    live = sorted(starts, key=starts.__getitem__)
    for number, call in enumerate(calls):
        for buffer in call.buffers():
            if buffer in starts or buffer in tensors:
                continue
            ending = [old for old in buffer.over if old and old in live and last[old] == number]
            if ending:
                live.remove(ending[0])
                start = starts[ending[0]]
            else:
                start = 0
                for other in live:
                    if starts[other] >= start + buffer.nbytes:
                        break
                    start = starts[other] + other.nbytes
            starts[buffer] = start
            insort(live, buffer, key=starts.__getitem__)
        live = [buffer for buffer in live if last[buffer] > number]
    return starts


class Program:
    """
    Args:
        tensors: the buffers for which each run is given a tensor, in their order.
        kept: those that must stay in the arena, for a later program.
        after: the program that ran on the arena before this one.
    """

    def __init__(
        self,
        calls: Sequence[KernelCall],
        tensors: Sequence[Buffer],
        kept: Collection[Buffer] = (),
        after: "Program | None" = None,
    ) -> None:
        numbers = {buffer: number for number, buffer in enumerate(tensors, 1)}
        self.starts: dict[Buffer, int] = placed(calls, numbers, kept, after.starts if after else {})
        self.arena_bytes = max((at + each.nbytes for each, at in self.starts.items()), default=0)
        self._calls = calls  # the module refers to some of their arguments
        self._native = extension.native.Program()
        slots: dict[Buffer, int] = {}
        for call in calls:
            for each in call.buffers():
                if each not in slots:
                    place = numbers.get(each, 0), self.starts.get(each, -1)
                    kind = each.dtype.is_floating_point, each.dtype.itemsize, each.shape
                    slots[each] = self._native.slot(*place, *kind)
            arguments = (slots[a] if isinstance(a, Buffer) else a for a in call.arguments)
            getattr(extension.native, f"record_{call.function}")(self._native, *arguments)

    def run(self, arena: Tensor, *tensors: Tensor) -> None:
        self._native.run([to_dlpack(arena), *map(to_dlpack, tensors)])
