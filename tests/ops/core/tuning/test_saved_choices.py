"""What a later process takes from the disk."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from sanain_fast.ops.core.tuning import saved_choices
from tests import harness
from tests.ops.core.tuning.stand_ins import chosen, conv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_later_process_reads_the_choice_unless_a_version_has_changed(bench, monkeypatch):
    bench.add("slow", 5)
    bench.add("fast", 1)
    assert chosen() == "fast"
    bench.restart()
    assert (chosen(), bench.runs) == ("fast", {"fast": 1})
    for name in ("installed", "installation", "_machine"):
        monkeypatch.setattr(saved_choices, name, lambda *args: "another")
        bench.restart()
        assert chosen() == "fast" and bench.readings


def test_a_damaged_or_unwritable_store_only_costs_a_trial(bench, monkeypatch):
    bench.add("fast", 1)
    conv()
    (file,) = saved_choices.folder().iterdir()
    file.write_bytes(b"fa\xff")
    for home in (file.parents[2], file):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        bench.restart()
        assert chosen() == "fast" and bench.readings


def test_a_fault_is_found_again_by_each_process(bench):
    bench.add("faulty", 1, lambda y: -y)
    bench.add("sound", 5)
    for _ in range(2):
        bench.restart()
        with pytest.warns(UserWarning, match="faulty"):
            conv()


def test_a_choice_from_disk_enters_the_key_of_compiled_graphs(bench):
    bench.add("a", 1)
    bench.add("b", 2)
    real, tags = (harness.leaf(2, 8, 3, 3), harness.leaf(3, 2, 4)), set()
    conv(*real)
    (file,) = saved_choices.folder().iterdir()
    for title in "ab":
        file.write_text(title)
        bench.restart()
        with torch.compiler.config.patch(cache_key_tag=""), FakeTensorMode() as mode:
            assert chosen(*map(mode.from_tensor, real)) == title
            tags.add(torch.compiler.config.cache_key_tag)
    assert len(tags) == 2
