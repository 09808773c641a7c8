"""How a training step of `sim2mnist` grows with its input, and shrinks with threads."""

import pytest
import torch

import sanain_fast as sf
from bench.speed.footprint import footprint
from bench.speed.workloads import DEVICE, WORKLOADS, input_shape, training_step

SIZES = {
    "base": (8, 1, 96, 96),
    "10× the batch": (80, 1, 96, 96),
    "10× the pixels": (8, 1, 288, 320),
}


def step_of(workload, shape):
    model = sf.SANAIN(sf.models.create(workload)).to(DEVICE)
    return training_step(model, torch.randn(shape, device=DEVICE))


@pytest.mark.parametrize("size", SIZES)
def test_growth(measure, size):
    memory = footprint("ours", "sim2mnist", SIZES[size])["memory"]
    measure(step_of("sim2mnist", SIZES[size]), "growth", "sim2mnist", size, memory=memory)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_threads(measure, request, workload, threads):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    measure(step_of(workload, input_shape(workload)), "threads", workload, str(threads))
