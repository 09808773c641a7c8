import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends

EXAMPLES = Path(__file__).parents[1] / "examples"
OTHERS = {"rings.py", "timing.py", "convnext_block.py", "attention_block.py"}
SCRIPTS = sorted({path.name for path in EXAMPLES.glob("*.py")} - OTHERS)


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.filterwarnings("ignore:::lightning")
def test_example_learns_on_our_kernels(script, monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ), backends.record() as calls:  # Lightning sets variables
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert calls["field_norm_act", "native"] or torch.cuda.is_available()
    assert int(re.search(r"accuracy (\d+)%", capsys.readouterr().out)[1]) >= 90
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("script", ["convnext_block.py", "attention_block.py"])
def test_a_block_is_equivariant_and_its_plain_form_is_not(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    made, fields = runpy.run_path(str(EXAMPLES / script)), sf.nn.FieldType("D4", 4)
    if script == "convnext_block.py":
        net, x = made["on_images"](fields), torch.randn(2, 32, 7, 7)
        place, plain = "1", made["PlainBlock"](fields.channels)
    else:
        net, x = made["OnImages"](fields, 2), torch.randn(2, 9, 32)
        place, plain = "block", made["Block"](fields.channels, 2)
    for parameter in net.parameters():
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    image, block = torch.randn(2, 3, 48, 48), net.get_submodule(place)
    with backends.record() as calls:
        assert max(sf.check_equivariance(net, image).values()) < 1e-5
    assert calls["steerable_conv", "native"]
    net.add_module(place, plain)
    assert max(sf.check_equivariance(net, image).values()) > 1e-2
    made["compare"]({"D4": block, "plain": plain}, x, rounds=1)
    assert capsys.readouterr().out.count("training step") == 2
