"""Every kernel that the workloads launch compiles for real GPUs, and fits them."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sanain_fast import kernels

SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}  # the most that one program may ask for
DTYPES = ("float32", "float16", "bfloat16")


def compile_for(arch):
    runner = Path(__file__).with_name("compile_kernels.py")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, runner, "--arch", str(arch), "--dtype", *DTYPES]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def compiled():
    with ThreadPoolExecutor() as pool:
        return [report for reports in pool.map(compile_for, SHARED_BYTES) for report in reports]


def test_every_kernel_is_compiled_for_each_architecture(compiled):
    sources = "".join(path.read_text() for path in Path(kernels.__file__).parent.glob("*.py"))
    declared = set(re.findall(r"^@kernel\(.*?\)\ndef (\w+)", sources, re.MULTILINE | re.DOTALL))
    assert "warp_conv_forward" in declared
    for arch in SHARED_BYTES:
        assert {report["kernel"] for report in compiled if report["arch"] == arch} >= declared
    assert {report["dtype"] for report in compiled} == set(DTYPES)


def test_shared_memory_fits(compiled):
    assert [report for report in compiled if report["shared"] > SHARED_BYTES[report["arch"]]] == []


def test_no_registers_spill(compiled):
    assert [report for report in compiled if report["spilled"]] == []


def test_matrix_products_use_tensor_cores(compiled):
    products = [report for report in compiled if report["products"]]
    assert {"warp_conv_forward", "warp_conv_parameters"} <= {one["kernel"] for one in products}
    assert [report for report in products if not report["tensor_cores"]] == []


def test_no_kernel_uses_atomics(compiled):
    assert [report for report in compiled if report["atomics"]] == []
