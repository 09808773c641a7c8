"""Runs the tests of `cases/` on the pretend GPUs, which need a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.rehearsal import pretend
from tests.rehearsal.pretend import build

HERE = Path(__file__).parent
COMPILED = (
    "test_routes.py",
    "test_convolution.py",
    "test_norm_conv.py",
    "test_planted_faults.py",
    "test_accelerated_layers.py",
)
HOST = ("test_pretence.py", "test_training.py", "test_trials.py", "test_graphed.py")


def rehearse(*files, arch=90, kernels="all", full=False, only=""):
    if reason := build.obstacle() or (pretend.active and "this is a rehearsal already"):
        pytest.skip(reason)
    command = [sys.executable, "-m", "tests.rehearsal", "--arch", str(arch), "--kernels", kernels]
    command += ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", only, *["--full"] * full]
    command += [HERE / "cases" / name for name in files]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
    assert " passed" in done.stdout.splitlines()[-1]


def test_the_compiled_triton_kernels():
    rehearse(*COMPILED, kernels="triton")


def test_the_host_side():
    rehearse(*HOST, kernels="none")


@pytest.mark.full
@pytest.mark.parametrize("arch", [75, 90])
def test_every_kernel_in_every_precision(arch):
    rehearse(*COMPILED, arch=arch, full=True)


@pytest.mark.full
@pytest.mark.parametrize("arch", [75, 90])
def test_a_short_run_on_the_compiled_kernels(arch):
    rehearse("test_training.py", arch=arch, only="short_run")


@pytest.mark.full
def test_the_host_side_in_full():
    rehearse(*HOST, kernels="none", full=True)


def test_a_torch_for_real_gpus_is_a_reason_to_skip(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libc10_cuda.so").touch()
    monkeypatch.setattr(build, "torch_folder", lambda: tmp_path)
    with pytest.raises(pytest.skip.Exception, match="the pretend GPUs need"):
        rehearse(*HOST)
