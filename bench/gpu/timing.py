"""Check or time one workload, and add the rows to a file. gpu_check.py runs it.

A time is that of the forward and backward pass.
float32 uses TF32 in convolutions, as torch does by default.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import sanain_fast as sf
from bench.gpu import published
from bench.gpu.clock import (
    DEVICE,
    GPU,
    Row,
    Turns,
    attempt,
    described,
    in_turns,
    milliseconds,
    timings,
    trials_noted,
)
from bench.speed.workloads import WORKLOADS, ChannelsLast, input_shape
from sanain_fast.cli import _diagnosis as diagnosis
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.nn.backbone import Backbone
from sanain_fast.ops.core import backends, dispatch, registry
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.core.tuning.trial import Trial
from sanain_fast.reference.steerable_conv import expand_filter

INPUTS = {name: input_shape(name, "cuda") for name in WORKLOADS} | {"tiny": (1, 1, 3, 3)}
# Layers wider than the workloads', as (fields, kernel size, batch and size).
WIDE = [
    (FieldType("C8", 16), 3, (64, 32, 32)),
    (FieldType("C8", 32), 3, (64, 32, 32)),
    (FieldType("C8", 36), 3, (128, 16, 16)),
    (FieldType("C8", 64), 3, (64, 32, 32)),
    (FieldType("C8", 128), 3, (64, 32, 32)),
    (FieldType("C8", 192), 3, (32, 7, 7)),
    (FieldType("C4", 64), 3, (64, 32, 32)),
    (FieldType("C8", 64), 5, (64, 32, 32)),
    (FieldType("C8", 512), 1, (64, 16, 16)),
    (FieldType("SO2", 64, max_frequency=3), 5, (64, 32, 32)),
    (FieldType("O", 32), 3, (8, 16, 16, 16)),
]
LOWEST = diagnosis.settings()[-1][1]  # the type that training uses


class Step:
    """A workload's loss and gradients, always on the same batch and the same stretches."""

    def __init__(self, name: str, dtype: torch.dtype, net: str = "ours") -> None:
        torch.manual_seed(0)
        backbone = tiny() if name == "tiny" else sf.models.create(name)
        if net == "dense":
            self.model = sf.SANAIN(ChannelsLast(sf.models.plain(backbone), len(INPUTS[name]) - 2))
        elif net == "escnn":
            from tests.escnn_twin import twin  # the other nets work without escnn

            self.model = sf.SANAIN(twin(backbone))
        else:
            self.model = sf.SANAIN(backbone)
        self.call: Callable[..., Any] = self.model.to(DEVICE)
        self.dtype = dtype
        x = torch.randn(INPUTS[name], device=DEVICE)
        self.x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        self.target = torch.randint(10, (len(x),), device=DEVICE)
        self.eps = 2 * torch.rand(2, len(x), device=DEVICE) - 1

    def __call__(self) -> Tensor:
        self.model.zero_grad()
        lowered = self.dtype != torch.float32
        with torch.autocast(DEVICE.type, self.dtype if lowered else None, lowered, False):
            loss = self.call(self.x, self.target, eps=self.eps).loss
        loss.backward()
        return loss.detach()


def tiny() -> nn.Module:
    fields = FieldType("C4", 1)
    stem = SteerableConv(FieldType("C4", 1, "trivial"), fields, 3, padding=1)
    body = [SteerableConv(fields, fields, 1), sf.nn.FieldBatchNorm(fields, activation="relu")]
    return Backbone(stem, [*body, sf.nn.InvariantPool(fields)], nn.Linear(1, 10))


def wide_layers(dtype: torch.dtype, most: int | None = None) -> None:
    for fields, size, (batch, *space) in WIDE:
        x = torch.randn(most or batch, *space, fields.channels, device=DEVICE, dtype=dtype).movedim(
            -1, 1
        )
        SteerableConv(fields, fields, size, padding=size // 2, bias=False).to(DEVICE)(
            x.requires_grad_()
        )


def warps(dtype: torch.dtype, most: int | None = None) -> None:
    """The augmentation's warp, the moments, and a warp to a smaller size."""
    for name in ("sim2mnist", "imagenet", "shrec17"):
        x = torch.randn(INPUTS[name], device=DEVICE, dtype=dtype)[:most]
        ndim = x.ndim - 2
        matrices = torch.eye(ndim, ndim + 1, device=DEVICE).repeat(1, len(x), 1, 1)
        sf.ops.affine_warp(x, matrices, padding="reflect")
        sf.ops.spatial_moments(x[:, 0].clone().requires_grad_())
        if ndim == 2:  # on volumes, the reference to compare with would not fit
            half = [side // 2 for side in x.shape[2:]]
            sf.ops.affine_warp(
                x[:8], matrices[:, :8].clone().requires_grad_(), half, antialias=True
            )


CALLS = {"wide": wide_layers, "warps": warps}  # that no workload makes


def distinct_calls(work: Callable[[], Any]) -> list[tuple[list[Route], Trial]]:
    """Run `work` on the reference, and keep one call of each op and shape."""
    calls = {}

    def choose(routes: list[Route], spec: Spec) -> Route:
        if (key := (spec.op, str(described(spec)))) not in calls:
            calls[key] = routes, Trial(spec)
        return routes[-1]

    with mock.patch.object(registry, "choose", choose), sf.use_backend("reference"):  # no chains
        work()
    return list(calls.values())


def cudnn_alone(trial: Trial) -> Row:
    """The convolution without the expansion of its filter: no dense route can be faster."""
    spec = trial.spec
    dense = expand_filter(spec.weight, spec.basis).to(spec.x.dtype)
    x, dense = (tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (spec.x, dense))
    convolve = F.conv2d if x.ndim == 4 else F.conv3d
    work = partial(
        Trial(replace(spec, x=x, weight=dense, bias=None)).run,
        lambda s: convolve(s.x, s.weight, None, s.stride, s.padding, s.basis.dilation),
    )
    work()
    return timings(work)


def verdict(route: Route, trial: Trial, expected: Any) -> Row:
    fault = trial.disagreement(route.run, expected)
    return {"fault": fault} if fault else {"matches": True}


def candidate(route: Route, trial: Trial, expected: Any) -> Row:
    row = verdict(route, trial, expected)
    return row if "fault" in row else timings(partial(trial.run_between_layers, route.run))


def on_two_samples(name: str, dtype: torch.dtype, net: str = "ours") -> Callable[[], Any]:
    if name in CALLS:
        return partial(CALLS[name], dtype, 2)
    step = Step(name, dtype, net)
    step.x, step.target, step.eps = step.x[:2], step.target[:2], step.eps[:, :2]
    return step


def check_routes(name: str, dtype: torch.dtype) -> Iterator[Row]:
    """Compare every route that can run with the reference, on two samples of each call."""
    for (*kernels, reference), trial in distinct_calls(on_two_samples(name, dtype)):
        expected = trial.expected(reference.run)
        for route in kernels:
            if not route.obstacle(trial.spec):
                row = {"op": trial.spec.op, "arguments": described(trial.spec)}
                yield (
                    row
                    | {"backend": route.title}
                    | attempt(partial(verdict, route, trial, expected))
                )


def time_ops(name: str, dtype: torch.dtype, turns: Turns) -> Iterator[Row]:
    list(check_routes(name, dtype))
    turns.alone()
    work = partial(CALLS[name], dtype) if name in CALLS else Step(name, dtype)
    for routes, trial in distinct_calls(work):
        call = {"op": trial.spec.op, "arguments": described(trial.spec)}
        chosen = dispatch.choose(routes, trial.spec)
        able = next(route for route in routes if not route.obstacle(trial.spec))
        attempt(partial(trial.run, able.run))  # all are timed in a kernel's layout
        expected = trial.expected(routes[-1].run)
        for route in routes:
            if not route.obstacle(trial.spec):
                which = {"backend": route.title, "chosen": route is chosen}
                yield call | which | attempt(partial(candidate, route, trial, expected))
        if trial.spec.op == "steerable_conv":
            yield call | {"backend": "cuDNN alone"} | attempt(partial(cudnn_alone, trial))


def outcome(step: Step) -> Row:
    loss = step().item()
    squares = sum(
        each.grad.square().sum() for each in step.model.parameters() if each.grad is not None
    )
    return {"loss": loss, "gradient_norm": float(squares) ** 0.5}


def whole_step(step: Step, peer: bool = False) -> Row:
    with trials_noted() as trials:
        first = milliseconds(step)
    with backends.record(routes=True) as calls:
        found = outcome(step)
    return {
        "first_step_s": round(first / 1e3, 2),
        "trials": trials,
        **found,
        "calls": {" on ".join(key): count for key, count in calls.items()},
        **timings(step, peer),
    }


def time_ours(name: str, dtype: torch.dtype, turns: Turns) -> Iterator[Row]:
    attempt(on_two_samples(name, dtype))
    turns.alone()
    with sf.use_backend("reference"):
        reference = attempt(partial(whole_step, Step(name, dtype)))
    yield {"net": "reference"} | reference
    row = attempt(partial(whole_step, Step(name, dtype)))
    if GPU and "fault" not in row:
        row |= attempt(partial(graphed_step, Step(name, dtype), row))
    yield {"net": "ours"} | departure(row, reference) | row


def graphed_step(step: Step, eager: Row) -> Row:
    """Time it as a user of `sf.graphed` would, copies and all. Its warning counts as a fault."""
    sf.graphed(step.model)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "graphed")
        for _ in range(6):
            step()
    return departure(outcome(step), eager) or in_turns(graphed=step)


def departure(row: Row, reference: Row) -> Row:
    """A speed-up counts only if the step is the same."""
    for name, tolerance in (("loss", 0.02), ("gradient_norm", 0.2)):
        ours, true = row.get(name), reference.get(name)
        if ours is None or true is None or not abs(ours - true) <= tolerance * abs(true):
            return {"fault": f"{name} is {ours}, and the reference's {true}"}
    return {}


def time_peer(net: str, name: str, dtype: torch.dtype, turns: Turns) -> Iterator[Row]:
    """escnn has our architecture. The dense net has free channels, and is compiled."""
    if net == "escnn" and not find_spec("escnn"):
        yield {"net": net, "skipped": "escnn is not installed"}
        return
    step = Step(name, dtype, net)
    if net == "dense":
        step.call = torch.compile(step.model, backend="inductor" if GPU else "eager")
    with sf.use_backend("reference"):  # for the stretch and the moments around it
        attempt(step)
        step.model.zero_grad()
        turns.alone()
        yield {"net": net} | attempt(partial(whole_step, step, peer=True))


def main() -> int:
    stages = {"ops": time_ops, "ours": time_ours}
    stages |= {net: partial(time_peer, net) for net in ("escnn", "dense")}
    stages["routes"] = lambda name, dtype, turns: check_routes(name, dtype)
    stages["published"] = lambda name, dtype, turns: published.measure(name, turns)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("name", choices=[*INPUTS, *CALLS, *published.MODELS])
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"))
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    if not GPU and args.name != "tiny" and args.stage != "published":
        parser.error("torch sees no GPU")
    turns, dtype = Turns(args.out), getattr(torch, args.dtype) if args.dtype else LOWEST
    device = torch.cuda.get_device_name() if GPU else "cpu"
    context = dict(stage=args.stage, unit=args.name, device=device, torch=torch.__version__)

    faults = 0
    for row in stages[args.stage](args.name, dtype, turns):
        line = json.dumps(context | {"dtype": str(dtype).removeprefix("torch.")} | row)
        with args.out.open("a") as file:
            file.write(line + "\n")
        faults += "fault" in row
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
