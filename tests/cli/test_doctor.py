from dataclasses import replace

import pytest
import torch

from sanain_fast.cli import main
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.tuning import trial
from sanain_fast.ops.gpu import support
from sanain_fast.ops.warp_copies import OP

OPS = (
    *("warp_copies", "warp_conv", "steerable_conv", "field_norm_act", "copy_moments"),
    *("upsample", "unwarp_moments", "channel_moments", "block_act", "fourier_act", "layer_norm"),
    *("pool", "conv_transpose", "dropout"),
    *("affine_warp", "spatial_moments", "copy_scales", "pose_sum", "loss_terms"),
)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(support, "why_not", lambda device, dtype: "there is no GPU")


def doctor(capsys):
    status = main(["doctor"])
    return status, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_it_names_each_route_and_why_the_others_do_not_run(no_gpu, capsys):
    status, lines = doctor(capsys)
    assert status == 0
    assert {f"torch {torch.__version__}", f"native kernels {extension.describe()}"} <= set(lines)
    for op in OPS:
        route = "harmonic" if "conv" in op else "kernel"
        assert f"{op} * {route} (native) matches the reference" in lines
    assert "steerable_conv dense (triton) cannot run: there is no GPU" in lines
    assert "steerable_conv rows+matmul (torch) matches the reference" in lines


@pytest.mark.full
def test_it_checks_the_triton_kernels_where_they_run(capsys, monkeypatch):
    monkeypatch.setattr(trial, "RUNS", 1)  # the interpreter is slow, and has no races
    status, lines = doctor(capsys)
    assert status == 0
    matched = {line.split()[0] for line in lines if "triton" in line and "matches" in line}
    assert matched == set(OPS) - {"dropout"}


def scaled(spec):
    return 1.01 * spec.reference()


def detached(spec):
    return replace(spec, scale=spec.scale.detach()).reference()


def broken(spec):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (scaled, "MISMATCH: result 0 is off by 1.0e-02 of its size"),
        (detached, "MISMATCH: the gradient to scale is off by 1.0e+00 of its size"),
        (broken, "FAILED: RuntimeError: no kernel image"),
    ],
)
def test_a_wrong_kernel_fails_it(no_gpu, monkeypatch, capsys, kernel, verdict):
    wrong = Route("new", "native", kernel)
    monkeypatch.setattr(OP, "routes", [wrong, *OP.routes])
    status, lines = doctor(capsys)
    assert (status, lines[-1]) == (1, "Checks that failed: 1")
    assert f"warp_copies * new (native) {verdict}" in lines
    assert "copy_moments * kernel (native) matches the reference" in lines


def test_a_forced_backend_that_cannot_run_fails_it(no_gpu, monkeypatch, capsys):
    monkeypatch.setenv("SANAIN_BACKEND", "triton")
    status, lines = doctor(capsys)
    assert status == 1
    assert sum("was forced, but cannot run" in line for line in lines) == len(OPS)
