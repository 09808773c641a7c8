"""A rehearsal that passes means something: it fails once a kernel's PTX is spoilt."""

import pytest
import torch

from tests.rehearsal import calls
from tests.rehearsal.ptx import Fault

GLOBAL_STORE = r"@%p\d+ (st\.global)"
# A pattern, its replacement wherever it stands, and the error.
FAULTS = {
    "no mask": (GLOBAL_STORE, r"\1", "illegal address in global"),
    "no result": (GLOBAL_STORE + "[^;]*;", "", "is off by nan"),
    "no barrier": (r"bar\.sync\s+0;", "", "a race in shared memory"),
    "swapped operands": (
        r"(mma\.sync[^}]*\}[^}]*\},\s*\{)([^,]*),([^}]*)",
        r"\1\3,\2",
        "is off by",
    ),
}


def route_of(spec, backend, name):
    routes = calls.compiled_routes(spec.op)
    (route,) = (each for each in routes if (each.backend, each.name) == (backend, name))
    if reason := route.obstacle(spec):
        pytest.skip(reason)
    return route


@pytest.mark.parametrize("fault", FAULTS)
def test_in_triton(gpu, fault):
    spec = calls.of_doctor(torch.bfloat16)["steerable_conv"]
    route, (pattern, replacement, message) = route_of(spec, "triton", "dense"), FAULTS[fault]
    with gpu.planted(pattern, replacement), pytest.raises((AssertionError, Fault), match=message):
        calls.assert_matches_reference(route, spec)


@pytest.mark.full
@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [FAULTS["no barrier"], (r"fma\.rn\.f32([^;]*),[^,;]*;", r"mul.f32\1;", "is off by")],
)
def test_in_cuda_cpp(gpu, pattern, replacement, message):
    spec = calls.of_doctor(torch.float32)["warp_copies"]
    route = route_of(spec, "native", "kernel")
    with gpu.planted(pattern, replacement), pytest.raises((AssertionError, Fault), match=message):
        calls.assert_matches_reference(route, spec)
