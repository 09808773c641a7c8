import pytest
import torch

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.ops import backends


def backend_of_a_call(device="cpu"):
    with backends.record() as calls:
        ops.warp_copies(torch.zeros(1, 1, 3, 3, device=device), torch.ones(1, 1, 2, device=device))
    ((_, name),) = calls
    return name


def test_the_context_overrides_the_environment_which_overrides_the_default(monkeypatch):
    assert backend_of_a_call() == "native"
    monkeypatch.setenv("SANAIN_BACKEND", "reference")
    with sf.use_backend("auto"):
        assert backend_of_a_call() == "native"
    assert backend_of_a_call() == "reference"


@pytest.mark.parametrize("name", ["native", "triton"])
def test_a_forced_backend_that_cannot_run_says_why(name):
    assert backend_of_a_call("meta") == "reference"
    message = f"{name} backend was forced, but cannot run warp_copies: .* on meta"
    with sf.use_backend(name), pytest.raises(RuntimeError, match=message):
        backend_of_a_call("meta")


def test_an_unknown_backend_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="backend must be one of"), sf.use_backend("cudnn"):
        pass
    monkeypatch.setenv("SANAIN_BACKEND", "fast")
    with pytest.raises(ValueError, match="SANAIN_BACKEND must be one of"):
        backend_of_a_call()


@pytest.mark.parametrize("name", ["affnist", "sim2mnist", "small"])
def test_a_training_step_runs_natively_by_default(name):
    model = sf.SANAIN(sf.models.create(name))
    with backends.record() as calls:
        model(torch.randn(2, 1, 16, 16), torch.tensor([0, 1])).loss.backward()
    used = ("warp_conv", "steerable_conv", "field_norm_act", "copy_moments")
    assert set(calls) == {(op, "native") for op in used}
