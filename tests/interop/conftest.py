import pytest

from sanain_fast.interop.catalogue import COVERED


@pytest.fixture(autouse=True)
def any_size_gains(monkeypatch):
    """These tests' inputs are small, and would otherwise be left to the peers."""
    for mixin in COVERED:
        monkeypatch.setattr(mixin, "_least_work", 1, raising=False)
