"""A training step of a published kind of model: in its library, accelerated, and graphed too."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import sanain_fast as sf
from bench.gpu.clock import (
    DEVICE,
    GPU,
    Row,
    Turns,
    Work,
    attempt,
    in_turns,
    kernels,
    milliseconds,
    trials_noted,
)
from tests.harness import relative_error
from tests.interop.published import MODELS

LARGER = 8  # a GPU's batch, as a multiple of a CPU's
PRECISIONS = (torch.float32, torch.bfloat16)
STEPS_TO_CAPTURE = 6


def training(model: nn.Module, x: Tensor, dtype: torch.dtype) -> Work:
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, dtype == torch.bfloat16):
            logits = model(x)
            loss = F.cross_entropy(logits, torch.zeros_like(logits[:, 0], dtype=torch.long))
        loss.backward()
        optimizer.step()

    return step


def departure(fast: nn.Module, model: nn.Module, x: Tensor, dtype: torch.dtype) -> Row:
    """Compare the outputs in `eval()` after the timed steps, with the trained weights in both."""
    model.train().load_state_dict(fast.train().state_dict())
    with torch.no_grad():
        true = model.eval()(x)
        with torch.autocast(DEVICE.type, torch.bfloat16, dtype == torch.bfloat16):
            ours, theirs = fast.eval()(x), model(x)
    model.train()
    return {"error": relative_error(ours, true), "library_error": relative_error(theirs, true)}


def compare(model: nn.Module, fast: nn.Module, x: Tensor, dtype: torch.dtype) -> Row:
    graphed = sf.graphed(sf.accelerate(model))
    three = {"library": model, "accelerated": fast, "graphed": graphed}
    steps = {name: training(each, x, dtype) for name, each in three.items()}
    with trials_noted() as trials:
        first = milliseconds(steps["accelerated"])
    for step in steps.values():
        milliseconds(step, STEPS_TO_CAPTURE)
    row = {"first_step_s": round(first / 1e3, 2), "trials": trials} | in_turns(**steps)
    row |= attempt(partial(kernels, steps["graphed"]), "no_profile") if GPU else {}
    return row | attempt(partial(departure, graphed, model, x, dtype))


def measure(name: str, turns: Turns) -> Iterator[Row]:
    case = MODELS[name]
    if not find_spec(case.peer.name):
        yield {"skipped": f"{case.peer} is not installed"}
        return
    warnings.filterwarnings("ignore", module="escnn|e2cnn|lie_learn")
    torch.manual_seed(0)
    model = case.build(1 if GPU else 8).to(DEVICE)
    fast = sf.accelerate(model)
    shape = (LARGER * case.shape[0], *case.shape[1:]) if GPU else case.small
    x = torch.randn(shape, device=DEVICE)
    few = x[: max(2, len(x) // LARGER)]
    if refused := attempt(lambda: training(model, few, torch.float32)() or {}, "skipped"):
        yield refused  # escnn's InnerBatchNorm gives cuDNN more axes than it takes, on volumes
        return
    for dtype in PRECISIONS:
        attempt(partial(departure, fast, model, x[:2], dtype))
        for each in (model, fast):
            attempt(training(each, few, dtype))
            each.zero_grad()
    turns.alone(search_cudnn=False)
    for dtype in PRECISIONS:
        context = {"dtype": str(dtype).removeprefix("torch."), "batch": list(shape)}
        yield context | attempt(partial(compare, model, fast, x, dtype))
