import pytest

from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.steerable_conv import OP
from tests.ops.core.tuning.stand_ins import Bench


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = Bench()
    monkeypatch.setattr(OP, "routes", made.routes)
    monkeypatch.setattr(tuning, "applies", lambda x: True)
    monkeypatch.setattr(tuning, "TUNER", tuning.Tuner(made.stopwatch))
    return made
