"""Every kernel that the workloads launch compiles for real GPUs, and fits them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sanain_fast import kernels

SHARED_KIB = {75: 64, 80: 163, 89: 99, 90: 227, 100: 227, 120: 99}  # the most for one program
PRODUCTS = {"convolve", "weight_gradient", "warp_conv_forward", "warp_conv_parameters"}
# By name, workload and precisions: what needs over 99 KiB in its smallest tile.
OVERSIZED_KIB = {("weight_gradient", "shrec17", "tf32x3"): 104}
HALF_ONLY = {"write_spectrum", "write_matrices", "filter_and_multiply", "matrix_gradient"}
HALF_ONLY |= {"norm_conv_coefficients"}
AMPERE_ONLY = PRODUCTS | {"analyse", "warp_conv_transpose"} | HALF_ONLY


def declared():
    sources = "".join(path.read_text() for path in Path(kernels.__file__).parent.glob("*.py"))
    return set(re.findall(r"^@kernel\(.*?\)\ndef (\w+)", sources, re.MULTILINE | re.DOTALL))


def compiled(arch, *options):
    runner = Path(__file__).with_name("compile_kernels.py")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, runner, "--arch", str(arch), *options]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


def shared_limit(report):
    key = (report["kernel"], report["workload"], *report["products"])
    return 1024 * max(SHARED_KIB[report["arch"]], OVERSIZED_KIB.get(key, 0))


def assert_complete_and_fit(reports, precision):
    expected = declared() if precision == "ieee" else declared() - HALF_ONLY
    assert {report["kernel"] for report in reports} >= expected >= PRODUCTS
    assert {report["kernel"] for report in reports if precision in report["products"]} >= PRODUCTS
    faults = {
        "spills registers": lambda one: one["spilled"],
        "needs too much shared memory": lambda one: one["shared"] > shared_limit(one),
        "multiplies without tensor cores": lambda one: one["products"] and not one["tensor_cores"],
        "has products of a kind that Triton miscompiles": lambda one: (
            set(one["tensor_cores"]) - {"mma"}
        ),
        "uses atomics": lambda one: one["atomics"],
    }
    found = [f"{fault}: {one}" for fault, has in faults.items() for one in filter(has, reports)]
    assert not found, "\n".join(found)


def test_each_kernel_once():
    """In exact float32, whose split operands need the most room."""
    options = "--dtype float32 --no-tf32 --once --workload affnist warps dense mixed"
    assert_complete_and_fit(compiled(90, *options.split()), "tf32x3")


@pytest.mark.full
def test_what_a_t4_runs():
    reports = compiled(75, "--dtype", "float32", "float16")
    assert {report["kernel"] for report in reports} == declared() - AMPERE_ONLY
    assert max(report["shared"] for report in reports) <= 1024 * SHARED_KIB[75]


@pytest.mark.full
@pytest.mark.parametrize("arch", [80, 89, 90, 100, 120])
@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ("float32", "tf32"),
        ("float32 --no-tf32", "tf32x3"),
        ("float16", "ieee"),
        ("bfloat16", "ieee"),
    ],
)
def test_every_specialisation(arch, options, precision):
    assert_complete_and_fit(compiled(arch, "--dtype", *options.split()), precision)
