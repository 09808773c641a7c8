"""Whatever a release made public still works, and gives the same numbers."""

import json
from functools import cache

import pytest
import torch

from tests.harness import relative_error
from tests.promises import interface, results
from tests.promises.record import RELEASES

RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(RELEASES.glob("*.json"))}
assert RECORDS
computed = cache(results.compute)  # most cases are in several records
described = cache(interface.describe)


def assert_same_results(found, old):
    for index, ((shape, values), (old_shape, old_values)) in enumerate(
        zip(found, old, strict=True)
    ):
        assert shape == old_shape
        error = relative_error(*torch.tensor([values, old_values], dtype=torch.float64))
        assert error <= results.TOLERANCE, f"result {index} is off by {error:.1e}"


@pytest.mark.parametrize("release", RECORDS)
def test_the_interface_has_only_grown(release):
    old, now = RECORDS[release], described()
    found = [interface.breaks(part, old[part], now[part]) for part in now if part in old]
    assert not any(found), "\n".join(fault for faults in found for fault in faults)


@pytest.mark.parametrize(
    ("release", "case"), [(name, case) for name in RECORDS for case in RECORDS[name]["results"]]
)
def test_results_are_as_they_were(release, case):
    assert_same_results(computed(case), RECORDS[release]["results"][case])


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda x, n=1, more=0, *, key=None, other=0: 0, None),
        (lambda x=0, n=1, key=None: 0, None),
        (lambda y, n=1, *, key=None: 0, "x is gone"),
        (lambda x, more=0, n=1, *, key=None: 0, "n has moved"),
        (lambda x, *, n=1, key=None: 0, "n has moved"),
        (lambda x, n=2, *, key=None: 0, "n had the default 1"),
        (lambda x, n=1, *, key: 0, "key had the default None"),
        (lambda x, n=1, *, key=None, other: 0, "other is new and required"),
    ],
)
def test_what_breaks_a_call(function, fault):
    old, new = ["x", "n=1", "*", "key=None"], interface.parameters(function)
    found = interface.breaks("signatures", {"f": old}, {"f": new})
    assert found[:1] == ([f"f: {fault}"] if fault else [])


@pytest.mark.parametrize(
    ("flag", "change", "broken"),
    [
        ("--split", {"choices": ["all", "test", "val"]}, False),
        ("--split", {"choices": None}, False),
        ("--new", {}, False),
        ("--split", {"choices": ["test"]}, True),
        ("--split", {"default": "val"}, True),
        ("--split", {"nargs": 0}, True),
        ("--split", {"required": True}, True),
        ("--new", {"required": True}, True),
    ],
)
def test_what_breaks_a_command(flag, change, broken):
    facts = {"nargs": None, "choices": ["val", "test"], "default": "test", "required": False}
    old = {"eval -h": facts, "eval --split": facts}
    assert bool(interface.breaks("flags", old, old | {f"eval {flag}": facts | change})) == broken
    assert interface.breaks("flags", old, {"eval -h": facts}) == ["eval --split is gone"]
