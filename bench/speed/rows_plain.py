"""Time the plain PyTorch form of "rows+matmul" against the dense reference, on one CPU thread.

A time is the least CPU time of three forward and backward passes in float32.
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from sanain_fast.ops.gpu.rows import passes
from sanain_fast.ops.plain import steerable_conv as plain
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.steerable.basis import filter_basis

# (field, kernel size, stride, batch and size, numbers of fields)
LAYERS = [
    ("C8.regular", 3, 1, (8, 16, 16), (8, 16, 32, 64)),
    ("C8.regular", 3, 2, (8, 16, 16), (32, 64)),
    ("C8.regular", 5, 1, (8, 16, 16), (8, 16, 32)),
    ("C8.regular", 1, 1, (8, 16, 16), (16, 64, 128)),
    ("C4.regular", 3, 1, (8, 16, 16), (32, 64, 128)),
    ("SO2.regular3", 5, 1, (8, 16, 16), (8, 16, 32)),
    ("O.regular", 3, 1, (2, 8, 8, 8), (2, 4, 8, 16)),
]


def seconds(run: Callable[[SteerableConv], Tensor], spec: SteerableConv) -> float:
    times = []
    for _ in range(4):  # the first warms up
        start = time.process_time()
        y = run(spec)
        torch.autograd.grad(y, (spec.x, spec.weight), y.detach())
        times.append(time.process_time() - start)
    return min(times[1:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("field, kernel size, stride, fields, speed-up, estimated speed-up")
    for field, size, stride, (batch, *space), widths in LAYERS:
        basis, ndim = filter_basis(field, field, size, 1), len(space)
        for width in widths:
            x = torch.randn(batch, width * basis.source.size, *space, requires_grad=True)
            weight = torch.randn(width, width, len(basis), requires_grad=True)
            spec = SteerableConv(x, weight, None, basis, [stride] * ndim, [size // 2] * ndim)
            gain = seconds(SteerableConv.reference, spec) / seconds(plain.ROUTE.run, spec)
            estimate = 1 / passes.relative_cost(spec, plain.ROW_COST)
            print(f"{field}, {size}, {stride}, {width}, {gain:.2f}, {estimate:.2f}")
