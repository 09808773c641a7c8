"""A count of the work that a kernel did."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np


def _distinct(groups, values):
    """Return the different pairs of a group and a value."""
    pairs = np.unique(groups.astype(np.int64) << 48 | values)
    return pairs >> 48, pairs & (2**48 - 1)


@dataclass
class Tally:
    """An instruction counts once for each warp. A wavefront is one cycle of shared memory."""

    programs: int = 0
    instructions: Counter = field(default_factory=Counter)  # by opcode
    multiply_adds: int = 0  # on tensor cores
    wavefronts: int = 0
    conflicts: Counter = field(default_factory=Counter)  # the wavefronts lost, by instruction
    sectors: Counter = field(default_factory=Counter)  # of 32 bytes: "read", "past L1", "written"
    lines: int = 0  # of 128 bytes, that a warp asks of L1
    misses: set = field(default_factory=set)  # the (program, sector) pairs that L1 must fetch

    def shared(self, instruction, threads, addresses, size):
        """A wavefront serves 128 bytes: at most one word from each of the 32 banks."""
        width = max(size, 4)
        lanes = 128 // width  # which are served together
        requests, words = _distinct(threads // lanes, addresses // width)
        load = np.zeros((requests[-1] + 1, lanes), int)
        np.add.at(load, (requests, words % lanes), 1)
        needed = load.max(1)
        self.wavefronts += int(needed.sum())
        if lost := int(needed.sum() - np.count_nonzero(needed)):
            self.conflicts[instruction.text] += lost

    def device_memory(self, instruction, threads, programs, addresses, writing):
        way = "written" if writing else "past L1" if "cg" in instruction.modifiers else "read"
        self.sectors[way] += len(_distinct(threads // 32, addresses // 32)[0])
        if way != "past L1":
            self.lines += len(_distinct(threads // 32, addresses // 128)[0])
        if way == "read":
            pairs = _distinct(programs, addresses // 32)
            self.misses.update(zip(*(each.tolist() for each in pairs), strict=True))
