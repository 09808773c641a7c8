"""How routes are timed, and which calls one trial serves."""

from unittest import mock

import pytest
import torch

from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.core.tuning.stopwatch import measure
from sanain_fast.ops.core.tuning.trial import Trial
from sanain_fast.ops.steerable_conv import SteerableConv
from tests import harness
from tests.ops.core.tuning.stand_ins import OPTIONS, chosen, conv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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
