"""The choice of route, where it meets graphs and tracers."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from sanain_fast.ops.core import backends
from sanain_fast.ops.core.autograd import kernel
from sanain_fast.ops.core.route import REFERENCE, Route
from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.core.tuning.stopwatch import Seconds
from sanain_fast.ops.upsample import OP, Upsample
from sanain_fast.reference._tensors import constant

pytestmark = pytest.mark.usefixtures("gpu")


def with_a_table(spec):
    """A new tuner stands for a new process, which has yet to upload the table."""
    return spec.reference() * constant(spec.x, ones, tuning.TUNER)


def ones(process):
    return np.ones(1)


TABLED = Route("tabled", "tabled", kernel(Upsample, "tabled", with_a_table, None))


@pytest.fixture
def restart(monkeypatch, tmp_path):
    """The route with the table is the faster on the device, and has the host's time given."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(OP, "routes", [TABLED, REFERENCE])

    def restart(host):
        readings = iter([Seconds(1, host)] * 3 + [Seconds(2, 0)] * 3)
        monkeypatch.setattr(tuning, "TUNER", tuning.Tuner(lambda work, device: next(readings)))

    return restart


def route_of(x):
    with backends.record() as calls:
        OP.overload(x, None, [6, 6], "nearest")
    ((_, name),) = calls
    return name


def test_a_capture_takes_the_route_that_is_fastest_on_the_device(restart):
    x = torch.randn(2, 3, 3, 3, device="cuda")
    for _ in range(2):  # the second process reads the choice
        restart(host=5)
        assert [route_of(x), route_of(x)] == ["reference"] * 2
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            assert route_of(x) == "tabled"


def test_an_eager_call_keeps_the_layout_of_the_route_that_a_capture_takes(restart, monkeypatch):
    """Otherwise the next layer would meet a new layout in the capture, and get the reference."""

    def turned(spec):
        return spec.reference().contiguous(memory_format=torch.channels_last)

    monkeypatch.setattr(OP, "routes", [Route("turned", "turned", turned), REFERENCE])
    restart(host=5)
    assert route_of(torch.randn(2, 3, 3, 3, device="cuda")) == "turned"


def test_a_route_that_calls_ops_is_timed_with_the_routes_of_a_capture(restart):
    x, seen = torch.randn(2, 3, 3, 3, device="cuda"), []
    restart(host=5)
    assert route_of(x) == "reference"

    def nested(spec):
        seen.append(route_of(x))
        return spec.reference()

    tuning.TUNER.stopwatch = lambda work, device: Seconds(1, 1)
    other = Upsample.parse(x, None, [6, 6], "linear")
    tuning.TUNER.choose([Route("nested", "nested", nested), REFERENCE], other)
    assert seen == ["reference", "reference", "tabled"]  # two checks, and the timing's warm-up


def test_a_tracer_that_reads_a_choice_leaves_nothing_to_upload(restart):
    """The first run under mode="reduce-overhead" must leave no new tensor behind."""
    x = torch.randn(2, 3, 3, 3, device="cuda")
    restart(host=0)
    route_of(x)
    restart(host=0)
    with FakeTensorMode() as mode:
        assert route_of(mode.from_tensor(x)) == "tabled"
    before = torch.cuda.memory_allocated()
    assert route_of(x) == "tabled"
    assert torch.cuda.memory_allocated() == before and not tuning.TUNER.trials
