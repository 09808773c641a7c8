"""Each route's compiled code against the float64 reference, forward and backward."""

from dataclasses import replace

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.registry import OPS
from tests.rehearsal import calls

pytestmark = pytest.mark.gpu
HALF = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
# The type, whether TF32 is allowed, and the type whose tolerances apply.
PRECISIONS = {
    "float16": (torch.float16, False, torch.float16),
    "tf32": (torch.float32, True, torch.float16),
    "float32": (torch.float32, False, torch.float32),
}


def assert_each_route_matches(spec, rounded_as=None):
    routes = [route for route in calls.compiled_routes(spec.op) if not route.obstacle(spec)]
    if not routes:
        pytest.skip("no kernel takes this call on this GPU")
    for route in routes:
        calls.assert_matches_reference(route, spec, rounded_as)


@pytest.mark.parametrize("op", calls.of_doctor(HALF))
def test_each_op(op):
    assert_each_route_matches(calls.of_doctor(HALF)[op])


@pytest.mark.full
@pytest.mark.parametrize("name", calls.MORE)
def test_other_shapes_and_options(name):
    assert_each_route_matches(calls.MORE[name](HALF))


@pytest.mark.full
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("op", calls.of_doctor(HALF))
def test_each_op_in_other_precisions(op, precision):
    dtype, tf32, rounded_as = PRECISIONS[precision]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
        assert_each_route_matches(calls.of_doctor(dtype)[op], rounded_as)


@pytest.mark.parametrize("moments", [False, True])
def test_the_stretch_apart_from_its_convolution(moments):
    spec = replace(calls.of_doctor(HALF)["warp_conv"], moments=moments)
    (route,) = (each for each in OPS["warp_conv"].routes if each.name == "apart")
    with sf.use_backend("reference"), backends.record() as ran:
        calls.assert_matches_reference(route, spec)
    assert {op for op, _ in ran} == {"warp_copies", "steerable_conv"}


def test_every_triton_route_has_a_call():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("some routes need a later GPU")
    specs = [*calls.of_doctor(HALF).values(), *(make(HALF) for make in calls.MORE.values())]
    for op in OPS:
        for route in calls.compiled_routes(op):
            taken = any(spec.op == op and not route.obstacle(spec) for spec in specs)
            assert taken or route.backend == "native", f"{op}: {route.title}"


@pytest.mark.parametrize("backend", ["triton", pytest.param("native", marks=pytest.mark.full)])
def test_a_kernel_is_executed_and_replayed_on_the_second_gpu(gpu, backend):
    spec = calls.of_doctor(HALF)["warp_copies"]
    (route,) = (each for each in calls.compiled_routes(spec.op) if each.backend == backend)
    if reason := route.obstacle(spec):
        pytest.skip(reason)
    spec = type(spec)(spec.x.detach().to("cuda:1"), spec.scale.detach().to("cuda:1"))
    graph, before = torch.cuda.CUDAGraph(), gpu.state.executed.total()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream("cuda:1")):
        copies = route.run(spec)
    assert gpu.state.executed.total() == before
    spec.x.normal_()
    graph.replay()
    assert gpu.state.executed.total() == before + 1
    assert copies.equal(route.run(spec))
