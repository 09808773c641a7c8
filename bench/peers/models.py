"""Time escnn's and e2cnn's models and layers before and after `accelerate`."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

import sanain_fast as sf
from bench.peers.layers import Drawn, sweep
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace, Step
from bench.speed.workloads import spelled
from tests.harness import relative_error
from tests.interop.pairs import call, same_masks, trained
from tests.interop.published import MODELS

SEED = 17


def errors(model: Any, fast: Any, x: torch.Tensor) -> dict[str, list[float]]:
    """The original's own error is how far its gradients move when its input moves by a rounding."""

    def outcome(each: Any, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        y = call(each, x := x.detach().requires_grad_())
        grads = torch.autograd.grad(y.sin().sum(), [x, *trained(each).values()])
        return y, torch.cat([grad.flatten() for grad in grads])

    with same_masks(model):
        true, found = outcome(model, x), outcome(fast, x)
        moved = outcome(model, x.nextafter(torch.randn_like(x)))
    return {
        "outputs": [relative_error(found[0], true[0])],
        "gradients": [relative_error(found[1], true[1])],
        "the original's own gradients": [relative_error(moved[1], true[1])],
    }


def measure_model(name: str, pace: Pace) -> Iterator[Result]:
    torch.manual_seed(SEED)
    model, x = MODELS[name].build(), torch.randn(MODELS[name].shape)
    fast = sf.accelerate(model)
    yield from results_of("published errors", name, errors(model, fast, x))

    def training(each: Any) -> Step:
        optimizer = torch.optim.Adam(each.parameters())

        def step() -> None:
            optimizer.zero_grad()
            logits = each(x)
            F.cross_entropy(logits, torch.zeros_like(logits[:, 0], dtype=torch.long)).backward()
            optimizer.step()

        return step

    times = pace.times({"before": training(model), "after": training(fast)}, 0.2)
    yield from results_of("published", name, times, spelled(x.shape))


def _measure_layer(case: str, drawn: Drawn, pace: Pace) -> Iterator[Result]:
    torch.manual_seed(SEED)
    model, x = drawn.layer, torch.randn(drawn.shape, requires_grad=True)
    fast = sf.accelerate(model)
    yield from results_of("sweep errors", case, errors(model, fast, x))
    seed = torch.randn(call(model, x).shape)

    def both_ways(each: Any) -> Step:
        leaves = [x, *trained(each).values()]
        return lambda: torch.autograd.grad(each(each.in_type(x)).tensor, leaves, seed)

    times = pace.times_of_short({"before": both_ways(model), "after": both_ways(fast)}, 0.006)
    yield from results_of("sweep", case, times, spelled(x.shape))


def measure_layers(case: str, pace: Pace) -> Iterator[Result]:
    for number, drawn in enumerate(sweep(SEED), 1):  # two may have the same title
        yield from _measure_layer(f"{number}. {drawn.title}", drawn, pace)
