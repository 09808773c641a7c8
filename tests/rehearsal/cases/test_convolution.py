"""What the convolution's speed rests on, counted on its compiled code."""

import pytest
import torch
import triton
from packaging.version import Version

from sanain_fast.ops.gpu import steerable_conv_harmonic as harmonic
from sanain_fast.ops.gpu import steerable_conv_registers as registers
from tests.rehearsal import calls

PRODUCTS = {"filter_and_multiply", "matrix_gradient"}
OLD = Version(triton.__version__) < Version("3.9")  # 3.6 copies the weights with some conflicts


def launches(gpu, route, spec):
    if reason := route.obstacle(spec):
        pytest.skip(reason)
    with gpu.tallying() as runs:
        calls.assert_matches_reference(route, spec)
    return runs


@pytest.mark.parametrize(
    "fields", [(3, 5), pytest.param((33, 40), marks=pytest.mark.full)], ids=str
)
def test_the_rows_stay_in_registers(gpu, fields):
    spec = calls.conv("C8.regular", *fields, 3, (1, 5, 3))(torch.bfloat16)
    runs = launches(gpu, registers.ROUTE, spec)
    assert not any(run.resources()["STACK"] for run in runs)
    products = [run for run in runs if run.launch.kernel.name in PRODUCTS]
    assert {run.launch.kernel.name for run in products} == PRODUCTS
    for run in products:
        assert not [each for each in run.tally.conflicts if not (OLD and "cp.async" in each)]
        assert not run.tally.instructions["shfl"]
        # Rows that passed through shared memory would be written between the products.
        code = [instruction.opcode for instruction in run.launch.kernel.code]
        first = code.index("mma")
        assert not {"st", "stmatrix"} & set(code[first : code.index("bra", first)])


@pytest.mark.full
def test_the_harmonic_kernel_reads_its_weights_without_bank_conflicts(gpu):
    spec = calls.conv("SO2.regular3", 5, 32, 5, (1, 5, 3))(torch.bfloat16)
    runs = launches(gpu, harmonic.ROUTE, spec)
    first = next(run.tally for run in runs if run.launch.kernel.name == "convolve")
    assert not any("ldmatrix" in instruction for instruction in first.conflicts)
