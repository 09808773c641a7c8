"""What tests and benchmarks can set and see on the pretend GPUs."""

import math
import re
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from tests.rehearsal import ptx
from tests.rehearsal.pretend.library import native

ops = torch.ops.pretend


class Model(NamedTuple):
    name: str
    multiprocessors: int
    shared_kib: int  # the most for one block
    cache_mib: int


MODELS = {
    75: Model("T4", 40, 64, 4),
    80: Model("A100", 108, 163, 40),
    89: Model("RTX 4090", 128, 99, 72),
    90: Model("H100", 132, 227, 50),
    120: Model("RTX 5090", 170, 99, 96),
}


@dataclass
class Tallied:
    """One launch of a compiled kernel."""

    launch: ptx.Launch
    cubin: Path
    tally: ptx.Tally = field(default_factory=ptx.Tally)

    @property
    def share(self):
        """The part of the grid that was run and counted."""
        return self.tally.programs / math.prod(self.launch.grid)

    def resources(self):
        """Return what ptxas gave each thread: "REG" registers, and "STACK" bytes of spills."""
        from triton import knobs

        command = [knobs.nvidia.cuobjdump.path, "-res-usage", self.cubin]
        usage = subprocess.check_output(command, text=True).partition(f"{self.launch.kernel.name}:")
        return {key: int(n) for key, n in re.findall(r"(\w+):(\d+)", usage[2].splitlines()[1])}


@dataclass
class _State:
    arch: int = 90
    graph: object = None  # the one that is being captured
    seconds: float = 0.0  # that Python has spent in a GPU's place
    executed: Counter = field(default_factory=Counter)  # launches of compiled kernels, by name
    tallied: list[Tallied] | None = None
    programs: int | None = None
    edit: object = None  # of a kernel's PTX, by `planted`


state = _State()


@contextmanager
def device_time():
    """Leave this block out of the host's time."""
    began, inside = time.thread_time(), native.device_nanoseconds()
    try:
        yield
    finally:
        state.seconds += time.thread_time() - began - (native.device_nanoseconds() - inside) / 1e9


def host_clock():
    """The process's CPU seconds, without those that a GPU would have taken over."""
    return time.process_time() - state.seconds - native.device_nanoseconds() / 1e9


def device_clock():
    """Seconds on paper: 2 µs for each launch, and its tensors at 3 TB/s. Arithmetic is free."""
    return 2e-6 * native.launches() + native.bytes_moved() / 3e12


def submit(name, stream, ranges, work):
    """Do a launch's `work` now, or at each replay of the graph that is being captured."""
    if state.graph is not None and stream != state.graph.stream:
        raise RuntimeError(f"{name} is not on the stream that is being captured")
    ops.count_launch(name, native.device(), sum(map(len, ranges)))
    if state.graph is None:
        work()
    else:
        state.graph.add(work, ranges)


def run_kernel(launch, cubin):
    state.executed[launch.kernel.name] += 1
    if state.tallied is None:
        ptx.execute(launch)
    else:
        state.tallied.append(Tallied(launch, cubin))
        ptx.execute(launch, state.tallied[-1].tally, state.programs)


def kernels_in(text):
    return ptx.parse(state.edit(text) if state.edit else text)


@dataclass
class Activity:
    launches: list[str] = field(default_factory=list)  # a graph's replay is one, named "graph"
    waits: int = 0  # of the host for the device
    host_seconds: float = 0.0


@contextmanager
def watching():
    """Give an `Activity` that is filled in when the block ends."""
    activity, waits = Activity(), native.waits()
    native.set_logging(1)
    began = host_clock()
    try:
        yield activity
    finally:
        activity.host_seconds = host_clock() - began
        native.set_logging(0)
        activity.launches, activity.waits = ops.take_log(), native.waits() - waits


@contextmanager
def tallying(programs=None):
    """Give a list of `Tallied`. With `programs`, only so many of each grid run."""
    state.tallied, state.programs = [], programs
    try:
        yield state.tallied
    finally:
        state.tallied = state.programs = None


@contextmanager
def planted(pattern, replacement):
    """Change the PTX of the kernels that are launched in this block."""
    state.edit = lambda text: re.sub(pattern, replacement, text)
    try:
        yield
    finally:
        state.edit = None


@contextmanager
def without_float64():
    """As on Apple's GPUs."""
    native.set_float64(0)
    try:
        yield
    finally:
        native.set_float64(1)


@contextmanager
def memory_limit(free_bytes):
    before = native.memory_limit()
    native.set_memory_limit(native.bytes_used() + free_bytes)
    try:
        yield
    finally:
        native.set_memory_limit(before)
