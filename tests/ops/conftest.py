import pytest
import torch

from sanain_fast.ops.core.extension import native


@pytest.fixture(params=["reference", *native.instruction_sets()])
def backend(request):
    """The reference, and the native backend on each instruction set that this processor has."""
    if request.param == "reference":
        yield "reference"
        return
    best = native.instruction_set()
    native.use_instruction_set(request.param)
    yield "native"
    native.use_instruction_set(best)


@pytest.fixture(params=native.instruction_sets())
def variant(request):
    best = native.instruction_set()
    native.use_instruction_set(request.param)
    yield request.param
    native.use_instruction_set(best)


@pytest.fixture(params=["reference", "native"])
def each_backend(request):
    return request.param


@pytest.fixture(params=[pytest.param("reference", marks=pytest.mark.full), "native"])
def traced_backend(request):
    """The reference is slow to trace with symbolic sizes. It is also the native kernels' fake."""
    return request.param


@pytest.fixture
def threads():
    """Set the number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
