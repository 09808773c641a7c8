"""The kernels run on torch's threads or on a pool of our own, with the same results."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from sanain_fast import ops
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.extension import native

CSRC = Path(__file__).parents[3] / "csrc"


@pytest.fixture
def own_threads():
    yield native.use_own_threads
    native.use_own_threads(False)


@pytest.fixture
def step():
    """A function that runs a convolution forward and backward."""
    torch.manual_seed(0)
    layer = SteerableConv(FieldType("C8", 3), FieldType("C8", 5), 3)
    x = torch.randn(9, 24, 31, 29, requires_grad=True)
    seed = torch.randn_like(layer(x))

    def run():
        y = layer(x)
        return y.detach(), *torch.autograd.grad(y, (x, layer.weight), seed)

    return run


def same(these, those):
    return all(a.equal(b) for a, b in zip(these, those, strict=True))


def helpers_since(before):
    """Count the pool's threads that have worked since `before`."""
    now = native.loops_of_helpers()
    return sum(loops > old for loops, old in zip(now, before + [0] * len(now), strict=False))


def test_linux_shares_the_threads_of_torch(threads, step):
    assert native.uses_own_threads() == (sys.platform != "linux")
    threads(2)
    before = native.loops_of_helpers()
    step()
    assert native.uses_own_threads() or native.loops_of_helpers() == before


def test_the_pool_follows_the_number_of_threads_and_changes_no_result(threads, own_threads, step):
    for count in 3, 2, 4, 1:
        threads(count)
        own_threads(False)
        expected = step()
        own_threads(True)
        before = native.loops_of_helpers()
        for _ in range(2000):  # on a busy machine, the caller may finish before a helper starts
            with backends.record() as calls:
                assert same(step(), expected)
            if helpers_since(before) >= count - 1:
                break
        assert set(calls) == {("steerable_conv", "native")}
        assert helpers_since(before) == count - 1


@pytest.mark.parametrize("own", [False, True])
def test_python_threads_may_call_at_once_with_64_threads_each(threads, own_threads, step, own):
    threads(64)
    expected = step()
    own_threads(own)
    with ThreadPoolExecutor(3) as callers:
        results = [callers.submit(step) for _ in range(6)]
    assert all(same(result.result(), expected) for result in results)


@pytest.mark.parametrize("own", [False, True])
def test_every_thread_treats_denormals_as_the_caller_does(threads, own_threads, own, request):
    threads(3)
    own_threads(own)
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    x = torch.full((8, 32, 64, 64), 1e-39)
    for flush in False, True, False:
        assert torch.set_flush_denormal(flush)
        with backends.record() as calls:
            results = [ops.pool(x, taps=(0.5, 0.5)) for _ in range(10)]
        torch.set_flush_denormal(False)
        assert set(calls) == {("_pool", "native")}
        assert all(((y == 0) == flush).all() for y in results)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("own", [False, True])
def test_a_forked_child_starts_threads_of_its_own(threads, own_threads, own):
    threads(2)
    own_threads(own)
    x = torch.randn(8, 32, 64, 64)
    expected = ops.pool(x, window=(2, 2)).numpy()  # torch's own ops would hang in the child
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)
            assert native.loops_of_helpers() == []
            while not helpers_since([]):
                assert (ops.pool(x, window=(2, 2)).numpy() == expected).all()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="the flags are for GCC on Linux")
@pytest.mark.parametrize(
    "flags",
    [[], ["-fsanitize=thread"], ["-DSANAIN_GOMP", "-l:libgomp.so.1"]],
    ids=["pool", "sanitized", "libgomp"],
)
def test_the_loops_alone(tmp_path, flags):
    sources = (
        Path(__file__).with_name("threads.cpp"),
        CSRC / "threads.cpp",
        CSRC / "thread_pool.cpp",
    )
    variant = "-DSANAIN_VARIANT=portable", "-DSANAIN_REAL=float"
    build = ["c++", "-std=c++17", "-O1", "-g1", "-pthread", f"-I{CSRC}", *variant, *sources, *flags]
    subprocess.run([*build, "-o", tmp_path / "threads"], check=True)
    ran = subprocess.run(tmp_path / "threads", capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.endswith("the_program_may_end_during_a_loop\n")
