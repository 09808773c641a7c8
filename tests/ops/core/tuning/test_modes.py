"""The choice under forcing, tracing, transforms and capture, and among the real kernels."""

import warnings

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import sanain_fast as sf
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.core.tuning.stopwatch import Seconds
from tests import harness
from tests.ops.core.tuning.stand_ins import chosen, conv, with_wrong_gradient

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_forcing_a_backend_skips_the_trial(bench):
    bench.add("triton", 50)
    with sf.use_backend("triton"):
        assert chosen() == "triton"
    assert bench.runs == {"triton": 1}


def test_tracing_takes_a_known_choice_or_else_a_checked_default(bench):
    bench.add("fast", 1, speculative=True)
    bench.add("faulty", 1, with_wrong_gradient)
    bench.add("default", 5)
    real = harness.leaf(5, 8, 3, 3), harness.leaf(3, 2, 4)

    def traced(**options):
        with FakeTensorMode(**options) as mode:
            x = mode.from_tensor(real[0])
            return chosen(x, mode.from_tensor(real[1], static_shapes=True))

    with pytest.warns(UserWarning, match="faulty .* gradient"):
        assert (traced(), bench.readings) == ("default", 0)
    assert chosen(*real) == "fast"
    assert traced() == "fast"
    assert traced(shape_env=ShapeEnv()) == "default"


def test_a_function_transform_takes_the_reference(bench):
    bench.add("fast", 1)
    torch.func.grad(lambda x: conv(x, torch.ones(3, 2, 4)).sum())(torch.randn(2, 8, 3, 3))
    assert bench.runs == {"reference": 1}


@pytest.fixture
def real_kernels(monkeypatch, tmp_path):
    """The native kernels go through trials, and win them."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tuning, "applies", lambda x: True)
    monkeypatch.setattr(tuning, "TUNER", tuning.Tuner(lambda work, device: Seconds(1, 0)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_real_kernels_pass_their_trials_in_a_training_step(real_kernels, op_by_op, dtype):
    model, x = sf.SANAIN(sf.models.create("small")), torch.randn(2, 1, 16, 16)
    lowered = torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16)
    with lowered, backends.record() as calls:
        model(x, torch.tensor([1, 2])).loss.backward()
    ran = ("warp_conv", "steerable_conv", "field_norm_act", "copy_moments")
    ran += ("_copy_scales", "_loss_terms")
    assert set(calls) == {(op, "native") for op in ran}


@pytest.mark.full
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_with_no_eager_step_checks_a_kernel_and_uses_it(real_kernels, dynamic):
    layer = sf.nn.FieldBatchNorm(sf.nn.FieldType("C4", 2), activation="relu", pool="max")
    x = harness.leaf(5, 8, 4, 6)
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    with backends.record() as calls:
        y = compiled(x)
    assert set(calls) == {("field_norm_act", "native")}
    assert tuning.TUNER.defaults and not tuning.TUNER.chosen
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(harness.leaf(7 if dynamic else 5, 8, 4, 6)).sum().backward()
    with sf.use_backend("reference"):
        assert harness.relative_error(y, layer(x)) < 1e-5


@pytest.mark.gpu
def test_a_graph_capture_makes_no_choice_and_a_later_step_no_sync(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tuning, "TUNER", tuning.Tuner())
    x, weight = torch.randn(2, 8, 3, 3, device="cuda"), torch.randn(3, 2, 4, device="cuda")
    with sf.use_backend("reference"):
        conv(x, weight)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert chosen(x, weight) == "reference"
    assert not tuning.TUNER.chosen

    model, x = sf.SANAIN(sf.models.create("small")).cuda(), torch.randn(8, 1, 28, 28).cuda()
    target = torch.arange(8).cuda()
    model(x, target).loss.backward()
    warnings.filterwarnings("ignore", "Synchronization debug mode")
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(x, target).loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
