"""`unwarp_moments` against torch's own ops."""

import pytest
import torch

from bench.speed import dense
from bench.speed.workloads import DENSE, DENSE_CLASSES, DEVICE, input_shape
from tests.harness import relative_error


@pytest.mark.parametrize("row", dense.ROWS)
@pytest.mark.parametrize("case", dense.MAPS)
def test_op(measure, case, row):
    inputs = dense.operands(dense.MAPS[case])
    with torch.no_grad():
        pairs = zip(*(function(*inputs) for function in dense.ROWS.values()), strict=True)
        assert all(relative_error(*pair) < 1e-4 for pair in pairs)
    measure(dense.both_ways(row, dense.MAPS[case]), "dense op", case, row)


@pytest.mark.parametrize("row", dense.ROWS)
@pytest.mark.parametrize("case", dense.MAPS)
def test_op_memory(note, case, row):
    note(lambda: dense.memory(row, case), "dense memory", case, row)


@pytest.mark.parametrize("name", DENSE)
def test_what_fusing_the_last_convolution_could_save(measure, name):
    """Fusion would spare the copies' logits and their gradient a write and a read each."""
    batch, _, *size = input_shape(name)
    logits = torch.randn(2, 2, batch, DENSE_CLASSES, *size, device=DEVICE)
    measure(lambda: (logits.clone(), dense.wait()), "dense fusion", name, "traffic")


@pytest.mark.parametrize("name", DENSE)
def test_the_ops_share_of_a_step(measure, name):
    batch, _, *size = input_shape(name)
    measure(dense.both_ways("ours", (2, batch, DENSE_CLASSES, *size)), "dense fusion", name, "op")
