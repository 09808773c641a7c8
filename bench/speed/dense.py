"""`unwarp_moments` against torch's own ops, forward and backward."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.speed import memory
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace
from bench.speed.workloads import DEVICE, spelled, wait
from sanain_fast.ops.unwarp_moments import unwarp_moments
from tests.harness import relative_error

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


def _peak(row: str, case: str) -> int:
    """Return the bytes above those of the inputs."""
    both_ways(row, [min(size, 4) for size in MAPS[case]])()  # loads the code
    call = both_ways(row, MAPS[case])
    idle = memory.in_use()
    return memory.peak_of(call) - idle


def measure(case: str, pace: Pace) -> Iterator[Result]:
    shape = MAPS[case]
    with torch.no_grad():
        pairs = zip(*(function(*operands(shape)) for function in ROWS.values()), strict=True)
        assert all(relative_error(*pair) < 1e-4 for pair in pairs)
    times = pace.times_of_short({row: both_ways(row, shape) for row in ROWS}, 0.03)
    yield from results_of("unwarp", spelled(shape), times)
    peaks = memory.in_fresh_processes({row: partial(_peak, row, case) for row in ROWS})
    yield from results_of("unwarp memory", spelled(shape), peaks)
