"""The spaces of memory. Each turns threads' addresses into positions in its `data`, or raises."""

import ctypes

import numpy as np

_NOBODY, _SEVERAL = -1, -2


class Fault(RuntimeError):
    """A kernel did something that is illegal on a GPU, or whose result is undefined there."""


def _check(legal, addresses, size, space):
    if not legal.all():
        raise Fault(f"illegal address in {space} memory")
    if (addresses % size).any():
        raise Fault(f"misaligned address in {space} memory")


class Global:
    """The process's own memory, within the ranges of addresses that the kernel was given."""

    def __init__(self, ranges):
        ranges = sorted(filter(len, ranges), key=lambda each: each.start) or [range(16, 16)]
        self.starts = np.array([each.start for each in ranges])
        self.stops = np.maximum.accumulate([each.stop for each in ranges])
        self.origin = ranges[0].start // 16 * 16
        length = (int(self.stops[-1]) - self.origin) // 16 * 16 + 16
        self.data = np.frombuffer((ctypes.c_char * length).from_address(self.origin), np.uint8)

    def locate(self, threads, addresses, size, writing):
        which = np.searchsorted(self.starts, addresses, "right") - 1
        _check((which >= 0) & (addresses + size <= self.stops[which]), addresses, size, "global")
        return addresses - self.origin


class Private:
    """An array of `size` bytes for each `group` of threads. It starts as NaN."""

    def __init__(self, name, size, threads, group):
        self.name, self.size, self.group = name, size, group
        self.stride = size + -size % 16
        self.data = np.full(threads // group * self.stride, 0xFF, np.uint8)

    def locate(self, threads, addresses, size, writing):
        _check((addresses >= 0) & (addresses + size <= self.size), addresses, size, self.name)
        return threads // self.group * self.stride + addresses


class Shared(Private):
    """It raises if two warps meet on an address with no barrier between them, and one writes.

    Warps that only write may meet, as Triton's do with equal values.
    """

    def __init__(self, size, threads, group):
        super().__init__("shared", size, threads, group)
        # The warp that has read, and that has written, each two bytes since the last barrier.
        self.readers, self.writers = np.full((2, len(self.data) // 2), _NOBODY, np.int16)

    def locate(self, threads, addresses, size, writing):
        positions = super().locate(threads, addresses, size, writing)
        cells = positions[:, None] // 2 + np.arange(-(-size // 2))
        warps = (threads[:, None] // 32).astype(np.int16)
        own, other = (self.writers, self.readers) if writing else (self.readers, self.writers)
        met = other[cells]
        if ((met != _NOBODY) & (met != warps) & (writing | (met != _SEVERAL))).any():
            raise Fault("a race in shared memory: a barrier is missing")
        before = own[cells]
        own[cells] = warps
        own[cells[(own[cells] != warps) | ((before != _NOBODY) & (before != warps))]] = _SEVERAL
        return positions

    def barrier(self, threads):
        blocks = np.unique(threads[::32] // self.group)
        for marks in (self.readers, self.writers):
            marks.reshape(-1, max(self.stride // 2, 1))[blocks if self.size else []] = _NOBODY
