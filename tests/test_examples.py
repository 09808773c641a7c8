import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch

from sanain_fast.ops.core import backends

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted({path.name for path in EXAMPLES.glob("*.py")} - {"rings.py"})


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
