"""The last sample of a map that has more than 2³¹ elements.

The interpreter runs only the last programs of each launch, so the rest of the memory is never
touched, and takes no room.
"""

import pytest
import torch
from triton.runtime.interpreter import interpreter_builder

from sanain_fast import ops
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.ops.gpu import support
from tests.harness import TOLERANCE, device_for, relative_error, running_on

DEVICE, CHANNELS, SIDE = device_for("triton"), 64, 4
BLOCKS = plan([Block("gate", 4 * n, 4, "sigmoid", 0) for n in range(CHANNELS // 4)])
CALLS = {
    "block_act": lambda x, matrix: ops.block_act(x, BLOCKS),
    "fourier_act": lambda x, matrix: ops.fourier_act(x, matrix, matrix, "elu"),
    "layer_norm": lambda x, matrix: ops.layer_norm(x, matrix.flatten()[:CHANNELS], None, None, 0.1),
    "pool": lambda x, matrix: ops.pool(x, window=[2, 2], step=[1, 1], taps=[1, 2], margin=[1, 1]),
}


def run_only_the_last_programs(monkeypatch, module):
    launch, set_index = module.launch, interpreter_builder.set_grid_idx

    def launch_last(function, programs, *args, **options):
        def set_later_index(x, y, z):
            interpreter_builder.set_grid_dim(programs, 1, 1)
            set_index(programs - 1 - x, y, z)

        monkeypatch.setattr(interpreter_builder, "set_grid_idx", set_later_index)
        launch(function, 4, *args, **options)

    monkeypatch.setattr(module, "launch", launch_last)
    monkeypatch.setattr(support.kernels("_runs"), "_PROGRAMS", 2**30)  # so that runs are short


def ending_in(sample):
    batch = 2**31 // sample.numel() + 1
    whole = torch.empty(batch, SIDE, SIDE, CHANNELS, dtype=sample.dtype, device=DEVICE)
    whole.movedim(-1, 1)[-1:] = sample
    return whole.movedim(-1, 1)


@pytest.mark.full
@pytest.mark.parametrize("name", CALLS)
def test_the_last_sample(name, monkeypatch):
    if support.interpreting():
        run_only_the_last_programs(monkeypatch, support.kernels(name))
    (last, seed), matrix = torch.randn(2, 1, CHANNELS, SIDE, SIDE).half(), torch.randn(16, 16) / 4
    x, exact = ending_in(last).requires_grad_(), last.double().requires_grad_()
    with running_on("triton"):
        y = CALLS[name](x, matrix.to(DEVICE))
    with running_on("reference"):
        expected = CALLS[name](exact, matrix.double())
    (to_x,) = torch.autograd.grad(y, x, ending_in(seed))
    (to_exact,) = torch.autograd.grad(expected, exact, seed.double())
    assert relative_error(y[-1:], expected) < TOLERANCE[torch.float16][0]
    assert relative_error(to_x[-1:], to_exact) < TOLERANCE[torch.float16][1]
