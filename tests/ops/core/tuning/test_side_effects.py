"""A trial does not disturb the step in which it runs."""

import weakref
from collections import Counter

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from sanain_fast.ops.steerable_conv import SteerableConv
from tests import harness
from tests.ops.core.tuning.stand_ins import (
    OPTIONS,
    chosen,
    conv,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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
