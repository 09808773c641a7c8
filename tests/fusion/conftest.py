import pytest

from sanain_fast.ops.core.extension import native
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
