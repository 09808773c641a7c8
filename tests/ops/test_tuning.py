"""The choice of route on a GPU, played out on the CPU with stand-in kernels and a fake clock."""

import weakref
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.tuning import saved_choices
from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.core.tuning.stopwatch import Seconds, measure
from sanain_fast.ops.core.tuning.trial import Trial
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from tests import harness

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OPTIONS = ("C4.regular", "C4.regular", 1, [1, 1], [0, 0], 1)


class Bench:
    """Gives `steerable_conv` stand-in kernels, each of which moves the clock by its cost."""

    def __init__(self):
        self.now, self.host, self.readings, self.runs = 0.0, 0.0, 0, Counter()
        self.routes = [self.route("reference", 10)]

    def stopwatch(self, work, device):
        self.readings += 1
        start = self.now, self.host
        work()
        return Seconds(self.now - start[0], self.host - start[1])

    def restart(self):
        """Begin a new process, which shares only the disk with the last."""
        tuning.TUNER = tuning.Tuner(self.stopwatch)
        self.readings = 0
        self.runs.clear()

    def route(self, name, cost, change=lambda y: y, host=0, **options):
        def run(spec):
            self.host += host
            self.now += cost
            self.runs[name] += 1
            return change(spec.reference())

        return Route(name, name, run, **options)

    def add(self, *args, **options):
        self.routes.insert(-1, self.route(*args, **options))


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = Bench()
    monkeypatch.setattr(OP, "routes", made.routes)
    monkeypatch.setattr(tuning, "applies", lambda x: True)
    monkeypatch.setattr(tuning, "TUNER", tuning.Tuner(made.stopwatch))
    return made


def conv(x=None, weight=None):
    x = harness.leaf(2, 8, 3, 3) if x is None else x
    return ops.steerable_conv(
        x, harness.leaf(3, 2, 4) if weight is None else weight, None, *OPTIONS
    )


def chosen(*args):
    with backends.record() as calls:
        conv(*args)
    [(_, name)] = calls.elements()
    return name


def with_wrong_gradient(y):
    return y.detach() + 1.1 * (y - y.detach())


def with_one_stray_element(y):
    y = y.clone()
    y.view(-1)[-1] += 0.005
    return y


def with_gradient(change):
    def hooked(y):
        y = y.clone()
        y.register_hook(change)
        return y

    return hooked


def with_two_swapped(grad):
    """Its RMS stays, and in a large tensor so does that of its error."""
    grad = grad.clone()
    grad[0, 0, 0, :2] = grad[0, 0, 0, :2].flip(0)
    return grad


def with_a_wrong_corner(y):
    y = y.clone()
    y[0, :, 0, 0] *= 1.01
    return y


def raising(error):
    def change(y):
        raise error

    return change


def test_the_fastest_is_kept_and_not_tried_again(bench):
    for name, cost in (("slow", 20), ("fast", 1), ("middling", 5)):
        bench.add(name, cost)
    bench.add("unable", 0, obstacle=lambda spec: "no")
    bench.add("unsuited", 0, drawback=lambda spec: "slow")
    assert chosen() == "fast"
    assert not bench.runs["unable"] + bench.runs["unsuited"]
    bench.runs.clear()
    assert chosen() == "fast"
    assert bench.runs == {"fast": 1}


def test_one_trial_serves_calls_of_about_one_size_in_later_processes_too(bench):
    bench.add("fast", 1)

    def trials(*shapes, learns=False):
        before = tuning.TUNER.trials
        with torch.set_grad_enabled(learns):
            assert {chosen(harness.leaf(n, 8, h, w)) for n, h, w in shapes} == {"fast"}
        return tuning.TUNER.trials - before

    assert trials((1, 16, 16), (1, 7, 9), (1, 31, 40), (5, 17, 15)) == 1
    assert trials((1, 90, 90), (1, 2, 2)) == 2
    assert trials((4, 8, 8), (5, 8, 9), (2, 8, 8), (16, 8, 8), learns=True) == 2
    bench.restart()
    assert trials((1, 20, 11)) == 0


def test_another_layer_or_layout_or_set_of_routes_is_another_trial(bench):
    bench.add("even", 1, obstacle=lambda spec: "odd" if spec.x.shape[2] % 2 else None)
    bench.add("any", 2)
    x = harness.leaf(2, 8, 4, 4)
    assert [chosen(x), chosen(harness.leaf(2, 8, 3, 4))] == ["even", "any"]
    chosen(x, harness.leaf(5, 2, 4))
    chosen(x.contiguous(memory_format=torch.channels_last))
    assert tuning.TUNER.trials == 4


def test_the_hosts_time_counts_unless_the_call_is_captured(bench):
    bench.add("many launches", 1, host=8)
    bench.add("few launches", 3, host=1)
    for _ in range(2):
        assert chosen() == "few launches"
        (choice,) = tuning.TUNER.chosen.values()
        assert choice.replayed.name == "many launches"
        bench.restart()
    for _ in range(3):  # what a capture will use has run once before it
        conv()
    assert bench.runs == {"few launches": 3, "many launches": 1}


def test_the_reference_wins_if_it_is_faster(bench):
    bench.add("slow", 11)
    bench.add("hopeless", 1000)
    assert chosen() == "reference"
    assert bench.runs["hopeless"] < bench.runs["slow"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: 1.01 * y, "result 0 is off"),
        (lambda y: y * torch.nan, "result 0 is off by nan"),
        (with_one_stray_element, "result 0 is wrong in 1 of"),
        (with_a_wrong_corner, r"result 0 is wrong in \d+ of"),
        (lambda y: y.double(), "wrong shape or dtype"),
        (with_wrong_gradient, "gradient to x is off"),
        (with_gradient(lambda grad: grad.flip(1)), "gradient to x is off"),
        (raising(RuntimeError("ptxas failed")), "RuntimeError: ptxas failed"),
    ],
)
def test_a_faulty_kernel_warns_once_and_never_serves(bench, change, message):
    bench.add("faulty", 1, change)
    bench.add("sound", 5)
    with pytest.warns(UserWarning, match=f"steerable_conv .* faulty .*{message}") as caught:
        assert [chosen(harness.leaf(n, 8, 40, 40)) for n in (2, 9, 2)] == ["sound"] * 3
    assert len(caught) == 1
    assert bench.runs["faulty"] == 2


def test_two_swapped_elements_of_a_large_gradient_are_found(bench):
    def swapping(spec):
        return replace(spec, x=with_gradient(with_two_swapped)(spec.x)).reference()

    bench.routes.insert(0, Route("faulty", "faulty", swapping))
    with pytest.warns(UserWarning, match="gradient to x is wrong in 2 of"):
        assert chosen(harness.leaf(8, 8, 160, 160)) == "reference"


def test_a_race_that_spares_the_first_run_is_found(bench):
    bench.add("racy", 1, lambda y: y if bench.runs["racy"] % 2 else with_one_stray_element(y))
    with pytest.warns(UserWarning, match="racy .* result 0 is wrong"):
        assert chosen(harness.leaf(2, 8, 40, 40)) == "reference"


@pytest.mark.parametrize(("racy", "fault"), [(False, None), (True, "differs between two runs")])
def test_at_a_kink_a_few_gradients_may_flip_but_not_by_chance(racy, fault):
    options = "C4.trivial", False, 0.0, "relu", 0, "none"
    trial = Trial(FieldNormAct.parse(harness.leaf(8, 8, 160, 160), *[None] * 5, *options))
    swaps = [not racy, True]

    def kernel(spec):
        x = with_gradient(with_two_swapped)(spec.x) if swaps and swaps.pop() else spec.x
        return replace(spec, x=x).reference()

    trial.spec.x.data[0, 0, 0, :2] = 1
    found = trial.disagreement(kernel, trial.expected(FieldNormAct.reference))
    assert found == (fault and f"the gradient to x {fault}")


def test_a_kernel_cannot_pass_on_what_the_last_left_in_memory(bench):
    memory = torch.empty(2, 12, 3, 3)  # as a caching allocator hands it out again

    def writing(rows):
        def change(y):
            memory[:, :, :rows] = y[:, :, :rows]
            return memory

        return change

    bench.add("sound", 5, writing(3))
    bench.add("short", 1, writing(2))
    with torch.no_grad(), pytest.warns(UserWarning, match="short .* off by nan"):
        assert chosen() == "sound"


def test_weights_that_are_all_alike_do_not_hide_a_mix_up(bench):
    mixed = Route("faulty", "faulty", lambda s: replace(s, weight=s.weight.flip(0)).reference())
    bench.routes.insert(0, mixed)
    with pytest.warns(UserWarning, match="result 0 is off"):
        assert chosen(None, torch.ones(3, 2, 4)) == "reference"


def test_routes_are_timed_in_the_layouts_of_the_call_and_of_the_kernels(bench):
    last, seen = {"memory_format": torch.channels_last}, set()

    def reference(spec):
        if not bench.readings:  # the kernel is timed first, and the checks before that
            return spec.reference()
        y = spec.reference().contiguous()
        y.register_hook(lambda g: seen.add((spec.x.is_contiguous(**last), g.is_contiguous(**last))))
        return y

    bench.routes[-1] = Route("reference", "reference", reference)
    bench.add("kernel", 1, lambda y: y.contiguous(**last))
    conv(harness.leaf(2, 8, 3, 3))
    assert seen == {(False, True)}
    bench.readings = 0
    conv(harness.leaf(2, 8, 3, 3).contiguous(**last))
    assert seen == {(False, True), (True, True)}


def test_a_result_in_another_layout_pays_for_its_copy():
    trial = Trial(SteerableConv.parse(torch.ones(2, 8, 3, 3), torch.ones(3, 2, 4), None, *OPTIONS))
    y = torch.ones(2, 12, 3, 3)
    for result, copies in ((y.contiguous(memory_format=torch.channels_last), 0), (y, 1)):
        with mock.patch.object(torch.Tensor, "copy_") as copy:
            trial.run_between_layers(lambda spec, result=result: result)
        assert copy.call_count == copies


def test_a_slow_first_run_is_not_timed(bench):
    def cold_when_first_timed(y):
        bench.now += 1000 * (bench.runs["lazy"] == 3)  # after its two checks
        return y

    bench.add("early", 5)
    bench.add("lazy", 1, cold_when_first_timed)
    assert chosen() == "lazy"


def test_the_stopwatch_holds_the_device_up_and_reads_its_events():
    with mock.patch.object(torch, "cuda", mock.MagicMock()) as cuda:
        cuda.Event.side_effect = cuda.start, cuda.end
        cuda.start.elapsed_time.return_value = 250
        assert measure(cuda.work, "cuda:1").device == 0.25
    steps = [name for name, *_ in cuda.method_calls if name not in ("Event", "device")]
    timed = ["_sleep", "start.record", "work", "end.record", "end.synchronize"]
    assert steps == ["work", "synchronize", *timed, "start.elapsed_time"]


def test_a_later_process_reads_the_choice_unless_a_version_has_changed(bench, monkeypatch):
    bench.add("slow", 5)
    bench.add("fast", 1)
    assert chosen() == "fast"
    bench.restart()
    assert (chosen(), bench.runs) == ("fast", {"fast": 1})
    for name in ("installed", "installation", "_machine"):
        monkeypatch.setattr(saved_choices, name, lambda *args: "another")
        bench.restart()
        assert chosen() == "fast" and bench.readings


def test_a_damaged_or_unwritable_store_only_costs_a_trial(bench, monkeypatch):
    bench.add("fast", 1)
    conv()
    (file,) = saved_choices.folder().iterdir()
    file.write_bytes(b"fa\xff")
    for home in (file.parents[2], file):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        bench.restart()
        assert chosen() == "fast" and bench.readings


def test_a_fault_is_found_again_by_each_process(bench):
    bench.add("faulty", 1, lambda y: -y)
    bench.add("sound", 5)
    for _ in range(2):
        bench.restart()
        with pytest.warns(UserWarning, match="faulty"):
            conv()


def test_a_choice_from_disk_enters_the_key_of_compiled_graphs(bench):
    bench.add("a", 1)
    bench.add("b", 2)
    real, tags = (harness.leaf(2, 8, 3, 3), harness.leaf(3, 2, 4)), set()
    conv(*real)
    (file,) = saved_choices.folder().iterdir()
    for title in "ab":
        file.write_text(title)
        bench.restart()
        with torch.compiler.config.patch(cache_key_tag=""), FakeTensorMode() as mode:
            assert chosen(*map(mode.from_tensor, real)) == title
            tags.add(torch.compiler.config.cache_key_tag)
    assert len(tags) == 2


def test_a_choice_made_without_gradients_does_not_serve_training(bench):
    bench.add("faulty", 1, with_wrong_gradient)
    with torch.inference_mode():
        assert chosen() == "faulty"
    with pytest.warns(UserWarning, match="gradient"):
        assert chosen() == "reference"


@pytest.mark.parametrize("value", [0, torch.nan, torch.inf])
def test_degenerate_values_do_not_let_a_wrong_kernel_pass(bench, value):
    bench.add("faulty", 1, lambda y: 2 * y)
    with torch.no_grad(), pytest.warns(UserWarning, match="result 0"):
        assert chosen(torch.full((2, 8, 3, 3), float(value))) == "reference"


def test_deterministic_mode_checks_but_does_not_time(bench):
    bench.add("faulty", 1, lambda y: -y)
    bench.add("unproven", 2, speculative=True)
    bench.add("slow", 50)
    bench.add("fast", 1)
    with pytest.warns(UserWarning, match="faulty"):
        assert chosen() == "fast"
    bench.readings = 0
    with harness.poisoned():
        assert chosen() == "slow"
        assert torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.are_deterministic_algorithms_enabled()
    assert bench.readings == 0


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


def test_a_trial_leaves_no_trace(bench):
    """The first call and the second draw, save, count and fire the same."""
    bench.add("fast", 1)
    x, weight = harness.leaf(2, 8, 3, 3), harness.leaf(3, 2, 4)
    events = Counter()
    weight.register_hook(lambda grad: events.update(["hook"]))

    def pack(tensor):
        events["saved"] += 1
        return tensor

    state, seen = torch.get_rng_state(), []
    for _ in range(2):
        events.clear()
        hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)
        with hooks, FlopCounterMode(display=False) as flops:
            conv(x, weight)
        seen.append((dict(events), flops.get_total_flops()))
    assert bench.readings and seen[0] == seen[1] and "hook" not in seen[0][0]
    assert x.grad is None and weight.grad is None
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("reentrant", [False, True])
def test_under_checkpointing(bench, reentrant):
    bench.add("fast", 1)
    x, weight = harness.leaf(2, 8, 3, 3), harness.leaf(3, 2, 4)
    checkpoint(lambda *args: conv(*args).sin(), x, weight, use_reentrant=reentrant).sum().backward()
    expected = torch.autograd.grad(
        SteerableConv.parse(x, weight, None, *OPTIONS).reference().sin().sum(), (x, weight)
    )
    torch.testing.assert_close((x.grad, weight.grad), expected)
    assert chosen() == "fast"


def test_one_candidate_holds_memory_at_a_time(bench):
    alive, most = [], []

    def tracked(y):
        most.append(sum(ref() is not None for ref in alive))
        alive.append(weakref.ref(y.untyped_storage()))
        return y

    for name in "abc":
        bench.add(name, 1, tracked)
    conv()
    assert len(most) > 4 and max(most) == 0


def fitting(samples, change=lambda y: y):
    return lambda y: change(y) if len(y) <= samples else raising(torch.OutOfMemoryError())(y)


def test_a_reference_that_does_not_fit_checks_a_slice(bench):
    bench.routes[-1] = bench.route("reference", 1, fitting(2))
    bench.add("greedy", 1, fitting(1))
    bench.add("faulty", 1, lambda y: -y)
    bench.add("lean", 5)
    with pytest.warns(UserWarning, match="faulty .* disagrees") as caught:
        assert chosen(harness.leaf(9, 8, 3, 3)) == "lean"
    assert len(caught) == 1


def test_an_unchecked_kernel_is_never_chosen(bench):
    def fails_in_trials(y):
        return fitting(0)(y) if y.requires_grad else y

    bench.routes[-1] = bench.route("reference", 10, fails_in_trials)
    bench.add("fast", 1)
    spec = SteerableConv.parse(harness.leaf(2, 8, 3, 3), harness.leaf(3, 2, 4), None, *OPTIONS)
    with pytest.warns(UserWarning, match="fast .* could not be checked"):
        assert OP.choose(spec).name == "reference"
    assert not bench.runs["fast"] and not saved_choices.folder().exists()


@pytest.fixture
def real_kernels(monkeypatch, tmp_path):
    """The native kernels go through trials, and win them."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tuning, "applies", lambda x: True)
    monkeypatch.setattr(tuning, "TUNER", tuning.Tuner(lambda work, device: Seconds(1, 0)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_real_kernels_pass_their_trials_in_a_training_step(real_kernels, dtype):
    model, x = sf.SANAIN(sf.models.create("small")), torch.randn(2, 1, 16, 16)
    lowered = torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16)
    with lowered, backends.record() as calls:
        model(x, torch.tensor([1, 2])).loss.backward()
    ran = ("warp_conv", "steerable_conv", "field_norm_act", "copy_moments")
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
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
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
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(x, target).loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
