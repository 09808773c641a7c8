"""Where a step's time goes, found by sampling all threads with Linux's `perf`."""

import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

import torch

from bench.speed import workloads
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace, Step

SECONDS_A_ROUND = 0.4
# A sample goes to the first part whose pattern is in its library and symbol. perf gives
# code that was written at run time a map of its own.
PARTS = {
    "matrix products": r"multiply_block|add_tile_dots",
    "stencils and transforms": r"Filter::|RowMaker|LoopedRows|SparseSums|/perf-\d+\.map",
    "reading and writing tiles": (
        r"Convolution::|Stage|Slab::|Matrices::|Gradient::|Output::|PiecePool|Prefetcher"
        r"|(Piece|Tile|Running)Sums"
    ),
    "waiting": r"libgomp|thread_pool",
    "other kernels": r"_native\.",
    "torch's ops": r"libtorch_cpu",
    "Python and the system": r"",
}


def sampled(step: Step, seconds: float) -> tuple[list[str], float]:
    """Return each sample's symbol and library, and the share of the time that threads slept."""
    step()
    with tempfile.NamedTemporaryFile() as file:
        record = f"perf record -q -B -N -F 2000 -e cpu-clock -p {os.getpid()} -o {file.name}"
        start, busy = time.perf_counter(), time.process_time()
        with subprocess.Popen([*record.split(), "--", "sleep", str(seconds)]) as sampler:
            while sampler.poll() is None:
                step()
        awake = (time.process_time() - busy) / (time.perf_counter() - start)
        samples = subprocess.check_output(["perf", "script", "-F", "ip,sym,dso", "-i", file.name])
    return samples.decode().splitlines(), max(1 - awake / torch.get_num_threads(), 0)


def part_of(sample: str) -> str:
    return next(part for part, pattern in PARTS.items() if re.search(pattern, sample))


def shares(step: Step, seconds: float) -> dict[str, list[float]]:
    samples, asleep = sampled(step, seconds)
    counts = Counter(map(part_of, samples))
    found = {part: (1 - asleep) * counts[part] / counts.total() for part in PARTS}
    found["waiting"] += asleep
    return {part: [share] for part, share in found.items()}


def measure(workload: str, pace: Pace) -> Iterator[Result]:
    model, seconds = workloads.create(workload), SECONDS_A_ROUND * pace.rounds
    x, target = workloads.batch(workloads.input_shape(workload), workload in workloads.DENSE)
    training = shares(workloads.training_step(model, x, target), seconds)
    yield from results_of("training shares", workload, training)
    yield from results_of(
        "inference shares", workload, shares(workloads.inference(model, x), seconds)
    )
