"""Time this checkout against another, whose kernels are built in place. They take turns.

python -m bench.speed.against OTHER [ROW...]

A row is a workload, or a published kind of model to accelerate. By default all workloads run.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from bench.speed.turns import Ratio, Step, in_turns, mean_ratio, ratio, timed

ROOT = Path(__file__).parents[2]
STEPS = ("training", "inference", "one input")
ROUNDS, SECONDS = 9, 0.15  # for each step of each row, and the least that a turn takes
# The package comes from the folder in which this starts, and the workloads from this checkout.
WORKER = (
    f"import sys, sanain_fast; sys.path[0] = {str(ROOT)!r}; "
    "from bench.speed.against import serve; serve()"
)


def step_of(row: str, kind: str) -> Step:
    import torch

    import sanain_fast as sf
    from bench.speed import workloads

    if row in workloads.WORKLOADS | workloads.DEFAULTS:
        model = workloads.create(row).to(workloads.DEVICE)
        x, target = workloads.batch(workloads.input_shape(row), row in workloads.DENSE)
        if kind == "training":
            return workloads.training_step(model, x, target)
    else:
        from tests.interop.published import MODELS

        torch.manual_seed(0)
        model, x = sf.accelerate(MODELS[row].build()), torch.randn(MODELS[row].shape)
        if kind == "training":
            return lambda: model.train()(x).square().mean().backward()
    return workloads.inference(model, x if kind == "inference" else x[:1])


def serve() -> None:
    """Take a turn for each line. A line "row|kind" first prepares that step."""
    for line in sys.stdin:
        if line.strip():
            turn = timed(step_of(*line.strip().split("|")), SECONDS)
        print(turn(), flush=True)


def ask(worker: "subprocess.Popen[str]", line: str = "") -> float:
    assert worker.stdin is not None and worker.stdout is not None
    print(line, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def spelled(found: Ratio) -> str:
    return f"{found.median:5.2f} ({found.low:.2f} to {found.high:.2f})"


def main() -> None:
    from bench.speed.workloads import DEFAULTS, WORKLOADS

    other, *rows = sys.argv[1:]
    command, pipe = [sys.executable, "-W", "ignore", "-c", WORKER], subprocess.PIPE
    workers = {
        name: subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True)
        for name, folder in (("other", other), ("this", ROOT))
    }
    ratios: dict[str, list[Ratio]] = {kind: [] for kind in STEPS}
    for row in rows or WORKLOADS | DEFAULTS:
        for kind in STEPS:
            for worker in workers.values():
                ask(worker, f"{row}|{kind}")
            times = in_turns({name: partial(ask, each) for name, each in workers.items()}, ROUNDS)
            ratios[kind].append(found := ratio(times["this"], times["other"]))
            change = " → ".join(f"{1000 * median(each):8.2f}" for each in times.values())
            print(f"{row:20} {kind:10} {change} ms {spelled(found)}", flush=True)
    for kind, found in ratios.items():
        print(f"{'geometric mean':20} {kind:33} {spelled(mean_ratio(found))}")
    for worker in workers.values():
        worker.communicate()


if __name__ == "__main__":
    main()
