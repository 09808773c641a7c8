import pytest

from sanain_fast.ops.core.extension import native
from sanain_fast.ops.native.program import Program
from tests.ops.conftest import threads, variant

__all__ = ["threads", "variant"]


@pytest.fixture
def chains(monkeypatch):
    """For each chain that ran, its legs as (samples that a worker takes, calls of a kernel)."""
    ran = []

    class Watched(native.Chain):
        def run(self, *arrays):
            ran.append(self.legs())
            return super().run(*arrays)

    monkeypatch.setattr(native, "Chain", Watched)
    return ran


@pytest.fixture
def programs(monkeypatch):
    """The kernels' calls of each pass of a training chain that ran."""
    ran, run = [], Program.run

    def watched(self, *tensors):
        ran.append(self._calls)
        run(self, *tensors)

    monkeypatch.setattr(Program, "run", watched)
    return ran
