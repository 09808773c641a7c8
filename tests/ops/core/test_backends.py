from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import get_ident

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.ops.core import backends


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
    used = (
        "_copy_scales",
        "_loss_terms",
        "warp_copies",
        "steerable_conv",
        "field_norm_act",
        "copy_moments",
    )
    assert set(calls) == {(op, "native") for op in used}


@pytest.mark.parametrize(("fields", "fallback"), [(8, "reference"), (64, "rows+matmul (torch)")])
def test_only_wide_layers_without_a_kernel_take_rows_and_matmul(fields, fallback):
    def route(device):
        x, weight = torch.empty(0, 8 * fields, 3, 3), torch.empty(fields, fields, 48)
        options = "C8.regular", "C8.regular", 3, [1, 1], [1, 1], 1
        with backends.record(routes=True) as calls:
            ops.steerable_conv(x.to(device), weight.to(device), None, *options)
        ((_, title),) = calls
        return title

    assert (route("cpu"), route("meta")) == ("harmonic (native)", fallback)
    with sf.use_backend("reference"):
        assert route("meta") == "reference"


def activation(x):
    return ops.field_norm_act(x, field="C4.trivial", activation="elu")[0].sin()


def backends_of_backward(y):
    """On a thread that has never forced a backend, as autograd's are on a GPU."""
    with backends.record() as calls, ThreadPoolExecutor(1) as thread:
        thread.submit(y.sum().backward).result()
    return {name: count for (_, name), count in calls.items()}


@pytest.fixture(params=[False, True], ids=["plain", "reentrant"])
def checkpointed(request):
    return lambda function: partial(checkpoint, function, use_reentrant=request.param)


def test_a_recomputation_keeps_the_backend_of_its_forward_pass(checkpointed):
    x = torch.randn(1, 1, 2, 2, requires_grad=True)
    with sf.use_backend("reference"):
        y = checkpointed(activation)(x)
        nested = checkpointed(lambda x: checkpointed(activation)(x).sin())(x)
    assert backends_of_backward(checkpointed(activation)(y)) == {"native": 1, "reference": 1}
    assert backends_of_backward(nested) == {"reference": 2}


def test_a_block_inside_a_checkpoint_covers_no_more_in_the_recomputation(checkpointed):
    def both(x):
        with sf.use_backend("reference"):
            x = activation(x)
        return activation(x)

    y = checkpointed(both)(torch.randn(1, 1, 2, 2, requires_grad=True))
    assert backends_of_backward(y) == {"native": 1, "reference": 1}


def test_autograds_own_threads_see_the_block_and_the_users_do_not():
    seen = []

    def backward(depth):
        """On the CPU, autograd turns to a thread of its own after 60 nested passes."""

        def hook(grad):
            if depth:
                backward(depth - 1)
            else:
                seen.append((backend_of_a_call(), get_ident()))

        with torch.enable_grad():
            x = torch.ones((), requires_grad=True)
            x.register_hook(hook)
            (2 * x).backward()

    with sf.use_backend("reference"), ThreadPoolExecutor(1) as thread:
        backward(70)
        thread.submit(backward, 0).result()
    backward(70)
    assert [name for name, _ in seen] == ["reference", "native", "native"]
    assert get_ident() not in {ident for _, ident in seen}
