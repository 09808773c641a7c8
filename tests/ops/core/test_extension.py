"""`SANAIN_MACHINE_CODE` is read on import, so each of its values takes a process."""

import os
import subprocess
import sys

import pytest
import torch

from sanain_fast.ops.core.extension import native
from tests.harness import TOLERANCE, relative_error

PROGRAM = """
import gc, sys, torch
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.native.conv_call import Tables

torch.manual_seed(0)
layer = SteerableConv(FieldType("C8", 3), FieldType("C8", 9), 3)
x = torch.randn(2, 24, 9, 11, requires_grad=True)
with backends.record() as calls:
    y = layer(x)
assert calls == {("steerable_conv", "native"): 1}
results = y.detach(), *torch.autograd.grad(y.sin().sum(), (x, layer.weight))
compiled = sum(t.native.compiled_functions() for t in gc.get_objects() if type(t) is Tables)
torch.save((results, compiled, extension.describe()), sys.argv[1])
"""


def run(value, path):
    environment = os.environ | {"SANAIN_MACHINE_CODE": value}
    command = [sys.executable, "-c", PROGRAM, path]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(native.instruction_set() == "portable", reason="it generates no code")
def test_the_variable_turns_the_generated_code_off_and_the_results_agree(tmp_path):
    for name, value in {"default": "", "off": "0"}.items():
        finished = run(value, tmp_path / name)
        assert finished.returncode == 0, finished.stderr
    generated, functions, description = torch.load(tmp_path / "default")
    assert functions > 0 and "no generated code" not in description
    looped, functions, description = torch.load(tmp_path / "off")
    assert functions == 0 and "no generated code" in description
    assert max(map(relative_error, looped, generated)) <= TOLERANCE[torch.float32][0]


@pytest.mark.full
def test_another_value_is_refused(tmp_path):
    assert "SANAIN_MACHINE_CODE must be one of" in run("off", tmp_path / "unused").stderr
