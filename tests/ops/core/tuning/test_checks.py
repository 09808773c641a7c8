"""A route that disagrees with the reference, or was never compared with it, is not chosen."""

from dataclasses import replace

import pytest
import torch

from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.tuning import saved_choices
from sanain_fast.ops.core.tuning.trial import Trial
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from tests import harness
from tests.ops.core.tuning.stand_ins import OPTIONS, chosen, raising, with_wrong_gradient

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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
