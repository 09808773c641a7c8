"""How long a GPU takes over some work, apart from the time that the host takes to launch it."""

import time
from collections.abc import Callable

import torch

from sanain_fast._torch_private import keep_gpu_busy

_CYCLES_A_SECOND = 3e9  # more than any GPU's clock
_LONGEST_WAIT = 0.05  # seconds


def device_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Run `work` twice. The GPU is held up while the second run is launched, and that is timed."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(device):
        began = time.perf_counter()
        work()
        launching = time.perf_counter() - began
        torch.cuda.synchronize()
        keep_gpu_busy(int(min(1.5 * launching, _LONGEST_WAIT) * _CYCLES_A_SECOND))
        start.record()
        work()
        end.record()
        end.synchronize()
    return start.elapsed_time(end) / 1e3
