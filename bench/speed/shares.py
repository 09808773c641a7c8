"""Show where a step's time goes, by sampling all threads with Linux's `perf`.

python -m bench.speed.shares

It rewrites its table in docs/benchmarks.md.
"""

import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable

import torch

from bench.pages import ROOT, fill, markdown
from bench.speed import workloads

SECONDS = 4
# A sample goes to the first part whose pattern is in its library and symbol. perf gives
# code that was written at run time a map of its own.
PARTS = {
    "matrix products": r"multiply_block|add_tile_dots",
    "stencils and transforms": r"Filter::|RowMaker|LoopedRows|SparseSums|/perf-\d+\.map",
    "reading and writing tiles": r"Convolution::|Stage|Slab::|Matrices::|Output::|PiecePool",
    "other kernels": r"_native\.",
    "waiting": r"libgomp",
    "Python and torch": r"",
}


def shares(step: Callable[[], None]) -> list[str]:
    step()
    with tempfile.NamedTemporaryFile() as file:
        record = f"perf record -q -e cpu-clock -p {os.getpid()} -o {file.name} -- sleep {SECONDS}"
        with subprocess.Popen(record.split()) as sampler:
            while sampler.poll() is None:
                step()
        samples = subprocess.check_output(["perf", "script", "-F", "ip,sym,dso", "-i", file.name])
    counts = Counter(
        next(part for part, pattern in PARTS.items() if re.search(pattern, line))
        for line in samples.decode().splitlines()
    )
    return [f"{counts[part] / counts.total():.0%}" for part in PARTS]


def main() -> None:
    rows = []
    for name in [*workloads.WORKLOADS, "unet"]:
        model = workloads.build("ours", workloads.create(name), dense=name in workloads.DENSE)
        x = torch.randn(workloads.input_shape(name))
        for kind in (workloads.training_step, workloads.inference):
            rows.append([f"`{name}`", kind.__name__.replace("_", " "), *shares(kind(model, x))])
    table = markdown(["workload", "", *PARTS], *rows)
    fill(ROOT / "docs/benchmarks.md", "profile", {"shares": table})


if __name__ == "__main__":
    main()
