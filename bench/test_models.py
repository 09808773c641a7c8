"""Whole models against escnn and Augerino."""

import copy
from functools import lru_cache

import pytest
import torch

import sanain_fast as sf
from bench.footprint import footprint
from bench.workloads import DEVICE, WORKLOADS, build, inference, input_shape, training_step
from sanain_fast.ops import backends
from tests.harness import relative_error

ROWS = ["ours", "escnn", "escnn compile", "escnn export", "Augerino 2"]
MORE_COPIES = [f"Augerino {copies}" for copies in (4, 8, 16, 31)]  # on affnist, as in the paper
MODELS = [(name, row) for name in WORKLOADS for row in ROWS + MORE_COPIES * (name == "affnist")]
# Inference comes first, while the weights are still those that were compared.
CASES = [
    (name, row, table)
    for name, row in MODELS
    for table in ("batch", "single", "training")
    if (row, table) != ("escnn export", "training")
    and (table != "single" or input_shape(name)[0] > 1)
]


@lru_cache(maxsize=1)
def prepared(workload):
    """Return a backbone whose norms have seen data, that data, and our logits for it."""
    torch.manual_seed(0)
    model, x = sf.SANAIN(sf.models.create(workload)), torch.randn(input_shape(workload))
    model, x = model.to(DEVICE), x.to(DEVICE)
    with torch.no_grad(), backends.record() as calls:
        for _ in range(30):
            model(x[:2])
        logits = model.eval()(x)
    assert DEVICE == "cuda" or calls["warp_conv", "native"] or calls["warp_copies", "native"]
    return model.backbone.cpu(), x, logits


@lru_cache(maxsize=1)
def checked(workload, row):
    backbone, x, logits = prepared(workload)
    model = build(row, copy.deepcopy(backbone)).to(DEVICE).eval()
    if not row.startswith("Augerino"):
        with torch.no_grad():
            assert relative_error(model(x), logits) < (1e-4 if DEVICE == "cpu" else 1e-2)  # TF32
    return model, x


@pytest.mark.parametrize(("workload", "row", "table"), CASES)
def test_time(measure, workload, row, table):
    model, x = checked(workload, row)
    task = training_step if table == "training" else inference
    measure(task(model, x[:1] if table == "single" else x), table, workload, row)


@pytest.mark.parametrize(("workload", "row"), [m for m in MODELS if not m[1].startswith("escnn ")])
def test_footprint(note, workload, row):
    note(lambda: footprint(row, workload, input_shape(workload)), "footprint", workload, row)
