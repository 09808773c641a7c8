"""The threads of some blocks. A register is an array with one element for each thread."""

import math

import numpy as np

from tests.rehearsal.ptx.memory import Global, Private, Shared
from tests.rehearsal.ptx.numbers import BYTES, UNSIGNED, decode, encode

INSTRUCTIONS = {}


def executes(*opcodes):
    """Register `function(threads, instruction, *operands)` for these opcodes."""

    def register(function):
        INSTRUCTIONS.update(dict.fromkeys(opcodes, function))
        return function

    return register


def _coordinates(name, count_name, index, shape):
    found = dict(zip("zyx", np.unravel_index(index, shape[::-1]), strict=True))
    sizes = {axis: np.full_like(index, size) for axis, size in zip("xyz", shape, strict=True)}
    named = {f"%{name}.{axis}": values for axis, values in found.items()}
    return named | {f"%{count_name}.{axis}": values for axis, values in sizes.items()}


class Threads:
    def __init__(self, launch, blocks, tally):
        self.tally, self.parameters = tally, np.frombuffer(launch.parameters, np.uint8)
        self.block_size = math.prod(launch.block)
        self.count = len(blocks) * self.block_size
        self.ids = np.arange(self.count)
        self.lanes = self.ids % 32
        self.mask = None  # the threads that execute the present instruction, unless all do
        block, thread = np.divmod(self.ids, self.block_size)
        special = {"%laneid": self.lanes, "%warpid": thread // 32}
        special |= _coordinates("tid", "ntid", thread, launch.block)
        special |= _coordinates("ctaid", "nctaid", blocks.start + block, launch.grid)
        self.registers = {name: values.astype(np.uint32) for name, values in special.items()}
        self.constants = {}
        sizes = launch.kernel.sizes
        self.spaces = {
            "global": Global(launch.ranges),
            "shared": Shared(sizes["shared"] + launch.shared, self.count, self.block_size),
            "local": Private("local", sizes["local"], self.count, 1),
        }
        self.copies = []  # of cp.async, still under way
        self.groups = np.zeros(self.count, int)  # how many groups of them each has committed

    @property
    def active(self):
        return self.ids if self.mask is None else self.ids[self.mask]

    def bits(self, operand, size):
        """A register that was never written holds ones, which is NaN."""
        if type(operand) is not int:
            if (held := self.registers.get(operand.name)) is not None:
                return held.astype(UNSIGNED[size], copy=False)
            operand = -1
        if (operand, size) not in self.constants:
            value = operand % 256**size
            self.constants[operand, size] = np.full(self.count, value, UNSIGNED[size])
        return self.constants[operand, size]

    def read(self, operand, kind):
        if kind != "pred":
            return decode(self.bits(operand, BYTES[kind]), kind)
        truth = self.bits(operand, 1) != 0
        return ~truth if getattr(operand, "negated", False) else truth

    def write(self, register, values, kind=None):
        """Without a `kind`, the values are bits. A wider register extends a number's sign."""
        if kind not in (None, "pred"):
            values = encode(values, kind)
            if kind[0] == "s" and values.itemsize < register.size:
                values = decode(values, kind)
        values = values.astype(UNSIGNED[register.size], copy=False)
        if self.mask is not None:
            values = np.where(self.mask, values, self.bits(register, register.size))
        self.registers[register.name] = values

    def locate(self, instruction, space, address, size, who, writing=False):
        """Return the memory of a space, and the position in it of the address of each of `who`."""
        width = 8 if space == "global" else 4
        addresses = self.bits(address.base, width)[who].astype(np.int64) + address.offset
        if space != "global":
            addresses %= 2**32
        memory = self.spaces[space]
        positions = memory.locate(who, addresses, size, writing)
        if self.tally and len(who) and space == "shared":
            self.tally.shared(instruction, who, addresses, size)
        if self.tally and len(who) and space == "global":
            self.tally.device_memory(instruction, who, who // self.block_size, addresses, writing)
        return memory.data, positions

    def for_all(self, values):
        """Return an array for all threads, given the values of the active ones."""
        if self.mask is None:
            return values
        whole = np.zeros((self.count, *values.shape[1:]), values.dtype)
        whole[self.mask] = values
        return whole
