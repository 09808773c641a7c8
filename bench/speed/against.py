"""Time this checkout against another, whose kernels are built in place. They take turns.

python -m bench.speed.against OTHER [ROW...]

A row is a workload, or a published kind of model to accelerate. By default all workloads run.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

ROOT = Path(__file__).parents[2]
STEPS = ("training", "inference", "one input")
SECONDS, ROUNDS = 3, 7  # at least, for each step of each row
# The package comes from the folder in which this starts, and the workloads from this checkout.
WORKER = (
    f"import sys, sanain_fast; sys.path[0] = {str(ROOT)!r}; "
    "from bench.speed.against import serve; serve()"
)


def step_of(row: str, kind: str) -> Callable[[], object]:
    import torch

    import sanain_fast as sf
    from bench.speed import workloads

    torch.manual_seed(0)
    if row in workloads.WORKLOADS | workloads.DEFAULTS:
        model = workloads.build("ours", workloads.create(row), dense=row in workloads.DENSE)
        x = torch.randn(workloads.input_shape(row))
        if kind == "training":
            return workloads.training_step(model, x)
    else:
        from tests.interop.published import MODELS

        model, x = sf.accelerate(MODELS[row].build()), torch.randn(MODELS[row].shape)
        if kind == "training":
            return lambda: model.train()(x).square().mean().backward()
    return workloads.inference(model, x if kind == "inference" else x[:1])


def serve() -> None:
    """Take a line "row|kind" to prepare a step, and an empty one to time it."""
    for line in sys.stdin:
        if line.strip():
            step = step_of(*line.strip().split("|"))
            step()
        start = time.perf_counter()
        step()
        print(time.perf_counter() - start, flush=True)


def ask(worker: "subprocess.Popen[str]", line: str = "") -> float:
    assert worker.stdin is not None and worker.stdout is not None
    print(line, file=worker.stdin, flush=True)
    seconds = float(worker.stdout.readline())
    time.sleep(0.01)  # until its threads have stopped spinning
    return seconds


def main() -> None:
    from bench.speed.workloads import DEFAULTS, WORKLOADS

    other, *rows = sys.argv[1:]
    command, pipe = [sys.executable, "-W", "ignore", "-c", WORKER], subprocess.PIPE
    workers = [
        subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True)
        for folder in (other, ROOT)
    ]
    ratios: dict[str, list[float]] = {kind: [] for kind in STEPS}
    for row in rows or WORKLOADS | DEFAULTS:
        for kind in STEPS:
            for worker in workers:
                ask(worker, f"{row}|{kind}")
            rounds, end = [], time.perf_counter() + SECONDS
            while len(rounds) < ROUNDS or time.perf_counter() < end:
                rounds.append([ask(worker) for worker in workers])
            theirs, ours = (1000 * median(times) for times in zip(*rounds, strict=True))
            ratios[kind].append(median(mine / its for its, mine in rounds))
            times = f"{theirs:8.2f} → {ours:8.2f} ms"
            print(f"{row:20} {kind:10} {times} {ratios[kind][-1]:5.2f}", flush=True)
    print({kind: round(geometric_mean(found), 3) for kind, found in ratios.items()})
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main()
