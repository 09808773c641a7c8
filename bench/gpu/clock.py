"""How work on a GPU is timed, and how processes take turns on it.

A time is the 20th, 50th and 80th percentile in ms.
"""

import fcntl
import gc
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.core.tuning import saved_choices, tuner

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")

Row = dict[str, Any]
Work = Callable[[], Any]


def milliseconds(work: Work, calls: int = 1) -> float:
    wait = torch.get_device_module(DEVICE).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return 1e3 * (time.perf_counter() - start) / calls


def _calls_a_round(once: float) -> int:
    """Five if they fit in 100 ms, so that the host can run ahead, and enough to fill 10 ms."""
    return max(1, min(5, int(100 / once)), min(50, round(10 / once))) if GPU else 1


def in_turns(**works: Work) -> Row:
    """Time each work in nine rounds."""
    calls = {name: _calls_a_round(milliseconds(work)) for name, work in works.items()}
    rounds = [
        [milliseconds(work, calls[name]) for name, work in works.items()]
        for _ in range(9 if GPU else 1)
    ]
    times = np.percentile(rounds, [20, 50, 80], axis=0).T.round(4).tolist()
    return {f"{name}_ms": each for name, each in zip(works, times, strict=True)}


def replay(work: Work) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def kernels(work: Work) -> Row:
    """Return the device's µs and launches in one call, for each kernel, the slowest first."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        milliseconds(work)
    spent: Counter[str] = Counter()
    launches: Counter[str] = Counter()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            spent[event.name[:160]] += event.device_time
            launches[event.name[:160]] += 1
    return {"kernels": {name: [round(us, 1), launches[name]] for name, us in spent.most_common()}}


def timings(work: Work, peer: bool = False) -> Row:
    """Time work that has already run once, eagerly and as a CUDA graph. A peer may refuse one."""
    if not GPU:
        return in_turns(eager=work)

    def as_graph() -> Row:
        graph = replay(work)
        return in_turns(graph=graph) | attempt(lambda: kernels(graph), "no_profile")

    torch.cuda.reset_peak_memory_stats()
    row = in_turns(eager=work) | {"peak_mib": torch.cuda.max_memory_allocated() >> 20}
    return row | attempt(as_graph, "no_graph" if peer else "fault")


def attempt(measure: Callable[[], Row], otherwise: str = "fault") -> Row:
    """One failure should not cost the other rows."""
    try:
        return measure()
    except Exception as error:
        return {otherwise: f"{type(error).__name__}: {error}"[:2000]}


def described(spec: Spec) -> list[Any]:
    return [list(arg.shape) if isinstance(arg, Tensor) else arg for arg in spec.flat()]


@contextmanager
def trials_noted() -> Iterator[list[Row]]:
    """Collect what the trials measure: each route's µs on the device and on the host."""
    rows: list[Row] = []
    timed = tuner.Tuner._time

    def noted(self: tuner.Tuner, route: Any, trial: Any, to_beat: float) -> Any:
        timing, call = timed(self, route, trial, to_beat), trial.spec
        if not rows or (rows[-1]["op"], rows[-1]["arguments"]) != (call.op, described(call)):
            rows.append({"op": call.op, "arguments": described(call)})
        rows[-1][route.title] = [round(1e6 * min(each, 1e3)) for each in timing.seconds]
        return timing

    with mock.patch.object(tuner.Tuner, "_time", noted):
        yield rows


class Turns:
    """Processes compile side by side, and then each has the GPU and the host to itself."""

    def __init__(self, shared: Path) -> None:
        self.file = shared.open("a")
        fcntl.flock(self.file, fcntl.LOCK_SH)
        # Nothing that is chosen on a shared GPU may be kept. cuDNN keeps its choices by this flag.
        saved_choices.save = lambda *choice: None
        torch.backends.cudnn.deterministic = True

    def alone(self, search_cudnn: bool = True) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        fcntl.flock(self.file, fcntl.LOCK_EX)
        tuner.TUNER = tuner.Tuner()
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, search_cudnn
