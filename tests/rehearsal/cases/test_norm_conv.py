"""When a GPU runs a norm and a convolution as one kernel."""

from dataclasses import replace

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.core.tuning.stopwatch import Seconds
from sanain_fast.ops.field_norm_act import OP as NORM
from sanain_fast.ops.gpu.norm_conv import ROUTE
from sanain_fast.ops.norm_conv import OP
from sanain_fast.ops.steerable_conv import OP as CONV
from tests.rehearsal import calls

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.full,
    pytest.mark.skipif(torch.cuda.get_device_capability() < (8, 0), reason="needs tensor cores"),
]


@pytest.fixture
def spec(monkeypatch, tmp_path, not_repeatable):
    """A call that is small, but gets a trial. Its two ops get none."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(OP, "routes", [replace(ROUTE, drawback=lambda spec: None), OP.routes[-1]])
    for op in (NORM, CONV):
        monkeypatch.setattr(op, "routes", op.routes[-1:])
    return calls.of_doctor(torch.bfloat16)["_norm_conv"]


def routes_and_kept_maps(spec):
    kept = []
    hooks = torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None)
    with backends.record(routes=True) as ran, hooks, torch.autocast("cuda", torch.bfloat16):
        OP.overload(*spec.flat())
    return dict(ran.keys()), {t.data_ptr() for t in kept if t.shape == spec.x.shape}


@pytest.mark.parametrize("wins", [True, False])
def test_it_is_fused_if_that_wins_its_trial(spec, wins, monkeypatch):
    readings = iter([Seconds(1 if wins else 3, 0)] * 3 + [Seconds(2, 0)] * 3)
    monkeypatch.setattr(tuning, "TUNER", tuning.Tuner(lambda work, device: next(readings)))
    OP.overload(*spec.flat())
    ran, kept = routes_and_kept_maps(spec)
    if wins:
        assert (ran, kept) == ({"_norm_conv": "registers (triton)"}, {spec.x.data_ptr()})
    else:
        assert ran.keys() == {"_norm_conv", "field_norm_act", "steerable_conv"}
        assert ran["_norm_conv"] == "apart" and kept - {spec.x.data_ptr()}


def test_a_forced_backend_and_a_float32_input_get_the_two_ops(spec):
    with sf.use_backend("reference"):
        forced, _ = routes_and_kept_maps(spec)
    wide, _ = routes_and_kept_maps(replace(spec, x=spec.x.float()))
    assert forced.keys() == wide.keys() == {"field_norm_act", "steerable_conv"}
