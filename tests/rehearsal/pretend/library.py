"""The compiled part of the pretend GPUs. Import it before torch."""

import ctypes
import sys

from tests.rehearsal.pretend import build


class _Library(ctypes.PyDLL):
    def __getattr__(self, name):
        function = super().__getattr__(name)
        function.restype = ctypes.c_int64
        return function


if "torch" in sys.modules:
    raise ImportError("the pretend GPUs need a process of their own: python -m tests.rehearsal")
native = _Library(build.library())
native.need.argtypes = native.block_start.argtypes = native.block_bytes.argtypes = [ctypes.c_int64]
native.set_memory_limit.argtypes = [ctypes.c_int64]
