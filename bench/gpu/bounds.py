"""Calculated lower bounds on compiled kernels' times, from the instructions that they execute.

    python -m tests.rehearsal --arch 90 bench/gpu/bounds.py     # an H100; 89 is an RTX 4090

It prints the bounds of each launch of `doctor`'s calls, forward and backward in bfloat16. Other
scripts import `bounds` and `describe`. Nothing here is a measured time.
"""

import math
import subprocess
from typing import NamedTuple

import torch

from sanain_fast.ops.core.tuning.trial import Trial
from tests.rehearsal import calls
from tests.rehearsal.pretend import gpu


class Rates(NamedTuple):
    hertz: float
    multiply_adds: int  # of `mma.sync` in half precision, in a cycle of one multiprocessor
    cache_bytes: float  # a second, of L2
    memory_bytes: float
    cudnn_flops: float  # assumed, in half precision


RATES = {
    90: Rates(1.755e9, 1330, 5.5e12, 3e12, 600e12),
    89: Rates(2.52e9, 256, 5.5e12, 0.9e12, 140e12),
}
_NOT_ISSUED = ("mov", "cvta")  # ptxas removes most of these


def bounds(run: gpu.Tallied, scale: float = 1) -> dict[str, float]:
    """Return the µs that each part of the GPU needs for `scale` times the launch's whole grid."""
    rates, tally, copies = RATES[gpu.state.arch], run.tally, scale / run.share
    cycles = rates.hertz * gpu.MODELS[gpu.state.arch].multiprocessors
    issued = sum(count for name, count in tally.instructions.items() if name not in _NOT_ISSUED)
    seconds = {
        "tensor cores": tally.multiply_adds / rates.multiply_adds / cycles,
        "shared memory": tally.wavefronts / cycles,
        "issue": issued / 4 / cycles,  # each of four schedulers issues one a cycle
        "L2": 32 * (tally.sectors["past L1"] + tally.sectors["written"]) / rates.cache_bytes,
    }
    return {part: 1e6 * copies * time for part, time in seconds.items()}


def describe(run: gpu.Tallied, scale: float = 1) -> str:
    launch, tally, used = run.launch, run.tally, run.resources()
    name = subprocess.check_output(["c++filt", "-p", launch.kernel.name], text=True)
    name = name.strip().rpartition("::")[2]
    shared = (launch.shared + launch.kernel.sizes["shared"]) >> 10
    lost = tally.conflicts.total() / max(tally.wavefronts, 1)
    times = ", ".join(f"{part} {time:.3g}" for part, time in bounds(run, scale).items())
    return (
        f"{name:28} {math.prod(launch.block)} threads, {used['REG']} registers, "
        f"{used['STACK']} B spilt, {shared} KiB shared, {lost:.0%} of it conflicts; µs: {times}"
    )


def main() -> None:
    for op, spec in calls.of_doctor(torch.bfloat16).items():
        for route in calls.compiled_routes(op):
            if not route.obstacle(spec):
                with gpu.tallying() as runs:
                    Trial(spec).run(route.run)
                print(f"{op}, {route.title}", *map(describe, runs), sep="\n  ")


if __name__ == "__main__":
    main()
