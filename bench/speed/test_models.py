"""Whole models against escnn, its export on two runtimes, and Augerino."""

import copy
from functools import lru_cache

import pytest
import torch

from bench.speed import workloads
from bench.speed.footprint import footprint
from bench.speed.runtimes import RUNTIMES
from bench.speed.workloads import DEFAULTS, DENSE, DEVICE, WORKLOADS, build, input_shape
from sanain_fast.ops.core import backends
from tests.harness import relative_error

TRAINED = ["ours", "ours bfloat16", "escnn", "escnn bfloat16", "escnn compile"]
EXPORTED = ["escnn export", *RUNTIMES] if DEVICE == "cpu" else ["escnn export"]
MODELS = [
    (name, row)
    for name in WORKLOADS | DEFAULTS
    for row in TRAINED + EXPORTED + ["Augerino 2"] * (name in WORKLOADS)
]
# Inference comes first, while the weights are still those that were compared.
CASES = [
    (name, row, table)
    for name, row in MODELS
    for table in ("batch", "single", "training")
    if (table != "training" or row not in EXPORTED)
    and (table != "single" or input_shape(name)[0] > 1)
]
WEIGHED = [(name, row) for name, row in MODELS if row in ("ours", "ours bfloat16", "escnn")]


@lru_cache(maxsize=1)
def prepared(workload):
    """Return a backbone whose norms have seen data, that data, and our logits for it."""
    torch.manual_seed(0)
    model = build("ours", workloads.create(workload), dense=workload in DENSE).to(DEVICE)
    x = torch.randn(input_shape(workload)).to(DEVICE)
    with torch.no_grad(), backends.record() as calls:
        for _ in range(30):
            model(x[:2])
        logits = model.eval()(x)
    assert DEVICE == "cuda" or calls["warp_conv", "native"] or calls["warp_copies", "native"]
    return model.backbone.cpu(), x, logits


@lru_cache(maxsize=1)
def checked(workload, row):
    backbone, x, logits = prepared(workload)
    model = build(row, copy.deepcopy(backbone), dense=workload in DENSE).to(DEVICE).eval()
    bound = 1e-4 if DEVICE == "cpu" else 1e-2  # TF32
    if row.endswith("bfloat16") or row == "OpenVINO":
        bound = 0.1
    if not row.startswith("Augerino"):
        with torch.no_grad(), workloads.precision(row):
            assert relative_error(model(x), logits) < bound
    return model, x


@pytest.mark.parametrize(("workload", "row", "table"), CASES)
def test_time(measure, workload, row, table):
    model, x = checked(workload, row)
    kind = workloads.training_step if table == "training" else workloads.inference
    task = kind(model, x[:1] if table == "single" else x, row)
    if row in RUNTIMES:  # torch's threads would spin beside theirs, so they skip the stretch
        task()
        task = model.backbone.again
    measure(task, table, workload, row)


@pytest.mark.parametrize(("workload", "row"), WEIGHED)
def test_footprint(note, workload, row):
    note(lambda: footprint(row, workload, input_shape(workload)), "footprint", workload, row)
