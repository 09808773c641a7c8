"""How long a GPU takes over some work, and how long the host takes to launch it."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import torch

from sanain_fast._torch_private import keep_gpu_busy

_CYCLES_A_SECOND = 3e9  # more than any GPU's clock
_LONGEST_WAIT = 0.05  # seconds


class Seconds(NamedTuple):
    device: float
    host: float


def measure(work: Callable[[], object], device: torch.device) -> Seconds:
    """Run `work` twice. The GPU is held up while the second run is launched, and that is timed."""

    def launch() -> float:
        began = perf_counter()
        work()
        return perf_counter() - began

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(device):
        launching = launch()
        torch.cuda.synchronize()
        keep_gpu_busy(int(min(1.5 * launching, _LONGEST_WAIT) * _CYCLES_A_SECOND))
        start.record()
        launching = min(launching, launch())
        end.record()
        end.synchronize()
    return Seconds(start.elapsed_time(end) / 1e3, launching)
