"""Runs a kernel. Threads at the same instruction take it together, the earliest first."""

import math
from dataclasses import dataclass

import numpy as np

from tests.rehearsal.ptx.memory import Fault
from tests.rehearsal.ptx.parser import Kernel
from tests.rehearsal.ptx.threads import INSTRUCTIONS, Threads

_THREADS_AT_ONCE = 2**14
_RETURNED = 2**30
_WARP_WIDE = {"mma", "ldmatrix", "stmatrix", "movmatrix", "shfl", "vote", "redux"}


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int  # bytes of dynamic shared memory
    parameters: bytes
    ranges: list[range]  # of the addresses that it may touch


def execute(launch, tally=None, programs=None):
    """Run the whole grid, or so many programs from its middle."""
    count, size = math.prod(launch.grid), math.prod(launch.block)
    if size % 32 or size > 1024 or launch.grid[0] >= 2**31 or max(launch.grid[1:]) >= 2**16:
        raise Fault(f"{launch.kernel.name}: a grid of {launch.grid} with blocks of {launch.block}")
    programs = min(programs or count, count)
    blocks = range((count - programs) // 2, (count + programs) // 2)
    if tally:
        tally.programs += programs
    step = _THREADS_AT_ONCE // size
    with np.errstate(all="ignore"):
        for first in range(0, programs, step):
            _run(launch.kernel, Threads(launch, blocks[first : first + step], tally))


def _party(instruction, threads):
    """Return how many threads must have reached an instruction before they can take it."""
    if instruction.opcode in ("bar", "barrier"):
        return 32 if "warp" in instruction.modifiers else threads.block_size
    return 32 if instruction.opcode in _WARP_WIDE else 1


def _next_turn(kernel, threads, places):
    """Return the earliest instruction that some threads can take, and those threads."""
    for place in np.unique(places[places < _RETURNED]):
        here, party = places == place, _party(kernel.code[place], threads)
        complete = (here | (places == _RETURNED)).reshape(-1, party).all(1)
        if (ready := here & complete.repeat(party)).any():
            return int(place), ready
    raise Fault(f"{kernel.name}: threads wait for each other at different instructions")


def _run(kernel, threads):
    places, meetings = np.zeros(threads.count, int), set(kernel.labels.values())
    while places.min() < _RETURNED:
        place, ready = _next_turn(kernel, threads, places)
        alone = (ready | (places == _RETURNED)).all()
        active = None if ready.all() else ready
        warps = int(ready.reshape(-1, 32).any(1).sum())
        while True:
            instruction, place = kernel.code[place], place + 1
            if threads.tally:
                threads.tally.instructions[instruction.opcode] += warps
            threads.mask = active
            if instruction.predicate:
                taken = ready & threads.read(instruction.predicate, "pred")
                threads.mask = None if taken.all() else taken
            if instruction.opcode in ("bra", "ret", "exit"):
                places[ready] = place
                target = kernel.labels[instruction.operands[0]] if instruction.operands else None
                places[threads.active] = _RETURNED if target is None else target
                break
            if instruction.opcode == "brx":
                index, table = instruction.operands
                targets = np.array([kernel.labels[each] for each in kernel.jump_tables[table]])
                places[ready] = place
                places[threads.active] = targets[threads.read(index, "u32")[threads.active]]
                break
            if threads.mask is None or threads.mask.any():
                _take(kernel, threads, instruction)
            if not alone and (place in meetings or _party(kernel.code[place], threads) > 1):
                places[ready] = place
                break


def _take(kernel, threads, instruction):
    try:
        if instruction.opcode not in INSTRUCTIONS:
            raise NotImplementedError("tests/rehearsal/ptx lacks this instruction")
        INSTRUCTIONS[instruction.opcode](threads, instruction, *instruction.operands)
    except Exception as error:
        error.add_note(f"in {kernel.name}, at `{instruction.text}`")
        raise
