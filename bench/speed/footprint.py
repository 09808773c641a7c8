"""One model's build time and peak training memory, each measured in a fresh process (Linux)."""

import gc
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import torch

from bench.speed.workloads import DENSE, DEVICE, build, create, training_step


def footprint(row: str, workload: str, shape: tuple[int, ...]) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.speed.footprint", row, workload, *map(str, shape)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    return json.loads(output.splitlines()[-1])


def _resident(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _measure(row: str, workload: str, shape: list[int]) -> dict[str, float]:
    import sanain_fast.models  # noqa: F401

    if row.startswith("escnn"):
        import tests.escnn_twin  # noqa: F401
    # An optimiser imports much of torch on first use, which belongs to the idle process.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).zero_grad()
    gc.collect()
    idle = _resident("VmRSS")

    start = time.perf_counter()
    backbone = create(workload)
    if not row.startswith("ours"):  # for a peer, ours is only the description
        start = time.perf_counter()
    model = build(row, backbone, weights=False, dense=workload in DENSE)
    seconds = time.perf_counter() - start
    del backbone

    step = training_step(model.to(DEVICE), torch.randn(shape, device=DEVICE), row)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    step()
    step()
    peak = torch.cuda.max_memory_allocated() if DEVICE == "cuda" else _resident("VmHWM") - idle
    return {"build": seconds, "memory": peak}


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], [int(size) for size in sys.argv[3:]])))
