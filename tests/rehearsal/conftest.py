import gc
from contextlib import nullcontext

import pytest
import torch

from tests.harness import poisoned
from tests.rehearsal import pretend

# The cases run in the processes that test_rehearsal.py starts, or on a real GPU.
collect_ignore = [] if torch.cuda.is_available() else ["cases"]


@pytest.fixture(autouse=True)
def quick_collections():
    """A trainer on a GPU collects garbage, which is slow among all of torch's objects."""
    if pretend.active:
        gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def repeatable():
    """The cases compare runs exactly, which a real GPU repeats only in deterministic mode."""
    with poisoned() if torch.cuda.is_available() and not pretend.active else nullcontext():
        yield


@pytest.fixture
def not_repeatable(repeatable):
    """In deterministic mode no route is timed, and torch upsamples in another type."""
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def gpu():
    """What a test can set and see on the pretend GPUs alone."""
    if not pretend.active:
        pytest.skip("needs the pretend GPUs")
    from tests.rehearsal.pretend import gpu

    return gpu
