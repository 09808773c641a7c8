"""When the Triton backends run, and what happens when they cannot."""

import sys
import warnings
from dataclasses import replace

import pytest
import torch

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.cli import _diagnosis as diagnosis
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.core.registry import OPS
from sanain_fast.ops.gpu import support
from tests.harness import device_for, running_on


def test_cpu_tensors_never_go_to_triton_unasked():
    with backends.record() as calls:
        ops.copy_moments(torch.ones(2, 1, 3), None)
    assert calls and ("copy_moments", "triton") not in calls


@pytest.fixture
def fresh_verdicts():
    cached = (support.why_not, support.interpreting, support._broken_install)
    for function in cached:
        function.cache_clear()
    yield
    for function in cached:
        function.cache_clear()


def test_a_broken_install_warns_once_and_only_for_cuda(monkeypatch, fresh_verdicts):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert "needs CUDA tensors" in support.why_not(torch.device("cpu"), torch.float32)
        assert not caught
        for dtype in (torch.float32, torch.float16):
            assert "does not work here" in support.why_not(torch.device("cuda", 0), dtype)
    assert len(caught) == 1


def test_an_old_gpu_is_turned_down(monkeypatch, fresh_verdicts):
    monkeypatch.setattr(support, "interpreting", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    assert "capability 7.5" in support.why_not(torch.device("cuda", 0), torch.float32)


class OnAGpu(torch.Tensor):
    """It only says so, as does any tensor made from it."""

    device, is_cuda, is_cpu = torch.device("cuda", 0), True, False


def test_a_t4_is_offered_only_what_it_can_run(monkeypatch, fresh_verdicts):
    """So `doctor`, which tries whatever has no obstacle, passes on it."""
    monkeypatch.setattr(support, "interpreting", lambda: False)
    monkeypatch.setattr(support, "_broken_install", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    monkeypatch.setattr(extension.native, "cuda_architectures", "sm_80 sm_90 compute_90")

    def offered(dtype):
        for spec in diagnosis._calls(torch.device("cpu"), dtype):
            x = spec.x.detach().as_subclass(OnAGpu)
            routes = (one for one in OPS[spec.op].routes if one.backend in ("native", "triton"))
            yield from (
                (spec.op, one.title) for one in routes if not one.obstacle(replace(spec, x=x))
            )

    assert not set(offered(torch.bfloat16))
    found = set(offered(torch.float16))
    assert found >= {("field_norm_act", "kernel (triton)"), ("steerable_conv", "dense (triton)")}
    assert not {(op, title) for op, title in found if op == "warp_conv" or "harmonic" in title}
    assert not {(op, title) for op, title in found if "registers" in title}
    assert ("warp_copies", "kernel (native)") not in found
    for built in ("sm_75 sm_80", "sm_70", "sm_61 compute_61"):
        monkeypatch.setattr(extension.native, "cuda_architectures", built)
        assert ("warp_copies", "kernel (native)") in offered(torch.float16)


def test_the_default_without_a_trial_is_cudnn_and_the_fused_norm():
    def default(op):
        return next(r.title for r in OPS[op].routes if r.backend != "native" and not r.speculative)

    found = map(default, ("warp_conv", "steerable_conv", "field_norm_act"))
    assert list(found) == ["reference", "dense (triton)", "kernel (triton)"]


def test_forcing_triton_where_it_cannot_run_says_why():
    outputs = torch.ones(2, 1, 3, dtype=torch.bfloat16)
    with sf.use_backend("triton"), pytest.raises(RuntimeError, match=r"no bfloat16|needs CUDA"):
        ops.copy_moments(outputs, None)


def test_more_pixels_than_the_kernels_count_are_refused():
    x = torch.ones(1, device=device_for("triton")).expand(2, 1, 2**15, 2**15)
    with sf.use_backend("triton"), pytest.raises(RuntimeError, match="at most 1073741824 pixels"):
        ops.field_norm_act(x, field="C4.trivial", activation="relu")


def test_products_follow_the_tf32_flag():
    for allowed, precision in ((True, "tf32"), (False, "tf32x3")):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            assert support.dot_precision(torch.float32) == precision


def test_an_empty_batch_gives_empty_results_and_zero_gradients():
    with torch.device(device_for("triton")):
        x, scale = torch.ones(0, 1, 4, 4, requires_grad=True), torch.ones(2, 0, 2)
        conv = sf.nn.SteerableConv(sf.nn.FieldType("C4", 1, "trivial"), sf.nn.FieldType("C4", 2), 3)
        norm = sf.nn.FieldBatchNorm(conv.out_type, activation="relu", pool="max").eval()
    with running_on("triton"):
        mean = ops.copy_moments(norm(conv(x, scale.requires_grad_())).unflatten(0, (2, 0)), None)[0]
        (mean.sum() + ops.warp_copies(x, scale).sum()).backward()
    assert mean.shape == (0, 8)
    assert all((one.grad == 0).all() for one in (*conv.parameters(), *norm.parameters()))


@pytest.mark.gpu
def test_offsets_pass_two_to_the_31():
    x = torch.zeros(33, 256, 256, 1024, dtype=torch.float16, device="cuda").movedim(-1, 1)
    x[-1, :, -2:, -2:] = 1
    with running_on("triton"):
        y, _ = ops.field_norm_act(x, field="C8.regular", activation="relu", pool="avg")
    assert (y[-1, :, -1, -1] == 1).all() and y.sum().item() == 1024
