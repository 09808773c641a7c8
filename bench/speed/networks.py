"""Whole networks against their peers: escnn, its export on two runtimes, and plain CNNs."""

import copy
import logging
from collections.abc import Iterator

import torch
from torch import Tensor, nn

import sanain_fast as sf
from bench.speed import workloads
from bench.speed.results import Result, results_of
from bench.speed.rows import AUGERINO, ESCNN, OURS, PEERS, PLAIN, RUNTIMES
from bench.speed.runtimes import OnRuntime, on_runtimes
from bench.speed.turns import Pace, Step
from bench.speed.workloads import DEVICE, ChannelsLast, around, spelled
from sanain_fast.ops.core import backends
from tests.harness import relative_error

Models = dict[str, nn.Module]  # by row

EXPORTED = ("escnn export", *RUNTIMES)
OTHER_WEIGHTS = (*PLAIN, AUGERINO)
RIVALS = (ESCNN, PEERS)
# torch.compile takes minutes on an escnn network. Where it was timed on everything, it came close
# to escnn's best only in the training of these. `--compile always` repeats that.
WORTH_COMPILING = ("affnist", "shrec17", "compact3d32", "unet3d")
# On one input only the best peer counts, and escnn is faster there as its export.
ON_ONE_INPUT = (*OURS, *EXPORTED, *PLAIN)


def _settle_norms(model: nn.Module, x: Tensor) -> None:
    """Give the norms this batch's statistics, so that every layer's values have a usual size."""
    momenta = {norm: norm.momentum for norm in model.modules() if hasattr(norm, "momentum")}
    for norm in momenta:
        norm.momentum = 1.0
    with torch.no_grad(), backends.record() as calls:
        model.train()(x)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    if DEVICE == "cpu" and not any(backend == "native" for _, backend in calls):
        raise RuntimeError(f"the native kernels did not run, only {list(calls)}")


def _in_escnn(backbone: nn.Module, ndim: int, compiles: bool) -> Models:
    """Build the twin once. All of its forms have its weights."""
    from tests.escnn_twin import exported, twin

    network = twin(backbone)
    forms = {"escnn": network, "escnn bfloat16": network}
    if compiles:
        torch._logging.set_logs(dynamo=logging.ERROR)  # its many graph breaks
        torch._dynamo.config.recompile_limit = 256  # its layers share their code
        forms["escnn compile"] = torch.compile(network, dynamic=False)
    export = exported(network)
    forms["escnn export"] = ChannelsLast(export, ndim)
    return forms | on_runtimes(export) if DEVICE == "cpu" else forms


def _models(model: nn.Module, ndim: int, compiles: bool) -> Models:
    backbone = workloads.backbone_of(model.cpu())
    networks = _in_escnn(backbone, ndim, compiles) if workloads.HAS_ESCNN else {}
    networks |= dict.fromkeys(PLAIN, ChannelsLast(sf.models.plain(backbone), ndim))
    ours = {row: copy.deepcopy(model).to(DEVICE) for row in OURS}
    return ours | {row: around(network, model) for row, network in networks.items()}


def _checked_inference(models: Models, x: Tensor) -> dict[str, Step]:
    """Run each row once, which also warms it up, and hold its outputs to ours."""
    steps = {row: workloads.inference(model, x, row) for row, model in models.items()}
    outputs = {row: step() for row, step in steps.items()}
    for row in outputs.keys() - OTHER_WEIGHTS:
        bound = 1e-4 if DEVICE == "cpu" else 1e-2  # TF32
        if row.endswith("bfloat16") or row == "OpenVINO":
            bound = 0.1
        if not (error := relative_error(outputs[row], outputs["ours"])) < bound:
            raise ArithmeticError(f"the outputs of {row} differ from ours by {error:.1e}")
    for row in models.keys() & RUNTIMES:  # torch's threads would spin beside theirs
        steps[row] = next(m for m in models[row].modules() if isinstance(m, OnRuntime)).again
    return steps


def compared(
    model: nn.Module,
    x: Tensor,
    trained_on: tuple[Tensor, Tensor],
    pace: Pace,
    workload: str = "",
) -> Iterator[tuple[str, dict[str, list[float]], str]]:
    """Time a model and its peers. Yield each table's name, its times and its input's shape.

    A named `workload` is also timed on one input and, if it is the paper's, against Augerino.
    """
    ndim = x.ndim - 2
    _settle_norms(model.to(DEVICE), x[:2])
    worth = pace.compiles == "auto" and workload in WORTH_COMPILING
    models = _models(model, ndim, worth or pace.compiles == "always")
    trained = {row: each for row, each in models.items() if row not in EXPORTED}
    if worth:
        models.pop("escnn compile", None)
    if workload in workloads.WORKLOADS:
        cnn = models["plain CNN"].backbone
        models[AUGERINO] = sf.models.Augerino(cnn, 2, "averaged", ndim).to(DEVICE)

    # Inference comes first, while all rows still have the weights that are compared.
    times = pace.times(_checked_inference(models, x), 0.1, RIVALS, warm=True)
    yield "inference", times, spelled(x.shape)
    if workload:
        if len(x) > 1:
            some = {row: each for row, each in models.items() if row in ON_ONE_INPUT}
            longer = pace._replace(rounds=2 * pace.rounds)
            times = longer.times(_checked_inference(some, x[:1]), 0.05, [PEERS], warm=True)
        yield "one input", times, spelled(x[:1].shape)
    steps = {row: workloads.training_step(each, *trained_on, row) for row, each in trained.items()}
    yield "training", pace.times(steps, 0.2, RIVALS), spelled(trained_on[0].shape)


def measure(workload: str, pace: Pace) -> Iterator[Result]:
    model = workloads.create(workload)
    x, target = workloads.batch(workloads.input_shape(workload), workload in workloads.DENSE)
    for table, times, shape in compared(model, x, (x, target), pace, workload):
        yield from results_of(table, workload, times, shape)
