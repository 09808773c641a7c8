"""What a batch costs a run's model, in a way that other work on the machine hardly changes."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from sanain_fast.runs import run_folder

_BATCH, _CALLS = 64, 9


def _milliseconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.thread_time()
        work()
        return time.thread_time() - start

    return 1000 * min(once() for _ in range(_CALLS))


def costs(folder: Path) -> dict[str, float]:
    """Return the least CPU time of one thread, forward and backward, and for a prediction."""
    torch.set_num_threads(1)
    config = run_folder.read_config(folder)
    method, (x, target) = config.method(), config.split("val")[0].batch(np.arange(_BATCH))
    step = _milliseconds(lambda: method(x, target)[0].backward())
    with torch.no_grad():
        return {"step_ms": step, "inference_ms": _milliseconds(lambda: method.model.eval()(x))}
