"""The benchmark's jobs. Each is named PART:CASE, and runs in a process of its own."""

import os
import warnings
from collections.abc import Collection
from importlib.metadata import version
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import NamedTuple

import torch

from bench import processor
from bench.speed.results import Result
from bench.speed.turns import Pace
from bench.speed.workloads import DEFAULTS, DEVICE, HAS_ESCNN, WORKLOADS

NINE = [*WORKLOADS, *DEFAULTS]
FIVE = ["sim2mnist", *DEFAULTS]
FIVE_MODELS = ["C8 stack", "SO(2) Fourier stack", "MobileNet", "octahedral ResNet", "U-Net, escnn"]


class Part(NamedTuple):
    function: str  # takes a case and a `Pace`, and yields results
    cases: Collection[str]
    quick: Collection[str] = ()  # the cases of the quick form
    on_gpu: bool = True


def _published() -> Collection[str]:
    if not HAS_ESCNN:
        return ["all"]  # which will fail, and so be named as missing
    from tests.interop.published import MODELS

    return MODELS


def parts() -> dict[str, Part]:
    """Those of the summary come first."""
    narrow = ["compact64", "unet"]
    every = {
        "copies": Part("speed.copies:measure", ["all"], ["most"]),
        "networks": Part("speed.networks:measure", NINE, FIVE),
        "threads": Part("speed.scaling:threads", NINE, FIVE, on_gpu=False),
        "fixed-cost": Part("speed.scaling:fixed_cost", narrow, narrow, on_gpu=False),
        "memory": Part("speed.memory:measure", NINE, FIVE),
        "published": Part("peers.models:measure_model", _published(), FIVE_MODELS, on_gpu=False),
        "shares": Part("speed.shares:measure", NINE, on_gpu=False),
        "command": Part("speed.command:measure", ["shapes", "scenes", "masks"]),
        "growth": Part("speed.scaling:growth", ["sim2mnist"]),
        "written": Part("speed.fusion:measure", ["all"], on_gpu=False),
        "floors": Part("speed.layers:against_floors", ["all"]),
        "layers": Part("speed.layers:against_dense", ["all"]),
        "unwarp": Part("speed.dense:measure", ["images", "volumes"]),
        "sweep": Part("peers.models:measure_layers", ["all"], on_gpu=False),
    }
    return {name: part for name, part in every.items() if DEVICE == "cpu" or part.on_gpu}


def chosen(names: Collection[str], quick: bool) -> dict[str, str]:
    """Return the function of each job that is named, or whose part is. By default, all."""
    every = {
        f"{name}:{case}": f"bench.{part.function}"
        for name, part in parts().items()
        for case in (part.quick if quick else part.cases)
    }
    known = {*every, *(job.partition(":")[0] for job in every)}
    if unknown := set(names) - known:
        raise LookupError(f"there is no job {min(unknown)!r}; there are: {'; '.join(every)}")
    if not names:
        return every
    return {job: f for job, f in every.items() if job in names or job.partition(":")[0] in names}


def run(function: str, case: str, pace: Pace) -> tuple[list[Result], float]:
    """Return a job's results, and its CPU seconds with those of its own children."""
    warnings.filterwarnings("ignore", module="escnn|e2cnn|lie_learn")
    warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
    return list(resolve_name(function)(case, pace)), sum(os.times()[:4])


def machine(pace: Pace) -> Result:
    if DEVICE == "cuda":
        device, peers = torch.cuda.get_device_name(), ["escnn"]
    else:
        device = f"{processor.name()} ({processor.kernels()}, {torch.get_num_threads()} threads)"
        peers = ["escnn", "e2cnn", "onnxruntime", "openvino"]
    found = (f"{name} {version(name)}" if find_spec(name) else f"no {name}" for name in peers)
    versions = ", ".join([f"torch {torch.__version__}", *found])
    note = f"Measured on {device}, with {versions}."
    if pace.compiles == "never":
        note += " escnn was not timed under `torch.compile`."
    return Result("machine", DEVICE, note=note)
