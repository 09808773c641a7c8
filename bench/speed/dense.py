"""`unwarp_moments` and its peer.

    python -m bench.speed.dense ROW CASE

prints the memory that one row of the op takes, forward and backward, above its inputs.
"""

import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.speed.footprint import _resident
from bench.speed.workloads import DEVICE, wait
from sanain_fast.ops.unwarp_moments import unwarp_moments

# The backbones' outputs, as [copies, batch, classes, *spatial].
MAPS = {"images": (2, 8, 4, 256, 256), "volumes": (3, 2, 3, 64, 64, 64)}


def by_grid_sample(outputs: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """It counts every copy at every pixel, so it does less than the op."""
    copies = outputs.flatten(0, 1)
    matrices = F.pad(torch.diag_embed(scale.flatten(0, 1).flip(1)), (0, 1))
    grid = F.affine_grid(matrices, list(copies.shape), align_corners=False)
    back = F.grid_sample(copies, grid, "bilinear", "border", False).view(outputs.shape)
    mean = back.mean(0)
    return mean, (back - mean).square().mean(0)  # several times faster than torch.var_mean


ROWS = {"ours": unwarp_moments, "grid_sample": by_grid_sample}


def operands(shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Every copy is squeezed, and so sees every pixel. The rows' results are then equal."""
    torch.manual_seed(0)
    scale = torch.empty(*shape[:2], len(shape) - 3, device=DEVICE).uniform_(0.8, 1)
    return torch.randn(shape, device=DEVICE).requires_grad_(), scale.requires_grad_()


def both_ways(row: str, shape: Sequence[int]) -> Callable[[], None]:
    inputs = operands(shape)
    seeds = torch.randn(2, *inputs[0].shape[1:], device=DEVICE).unbind()

    def call() -> None:
        torch.autograd.grad(ROWS[row](*inputs), inputs, seeds)
        wait()

    return call


def memory(row: str, case: str) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.speed.dense", row, case]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    return {"memory": int(output.splitlines()[-1])}


def _peak(row: str, case: str) -> int:
    both_ways(row, [min(size, 4) for size in MAPS[case]])()  # loads the code
    call = both_ways(row, MAPS[case])
    idle = torch.cuda.memory_allocated() if DEVICE == "cuda" else _resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    call()
    return (torch.cuda.max_memory_allocated() if DEVICE == "cuda" else _resident("VmHWM")) - idle


if __name__ == "__main__":
    print(_peak(*sys.argv[1:]))
