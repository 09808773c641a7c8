"""Large results: the pool that they come from, and offsets past 2³¹."""

import copy
import pickle
import random
import sys

import pytest
import torch

import sanain_fast as sf
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.ops import extension
from tests.harness import relative_error, running_on

MIB = 2**18  # in float32
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the pool is for Linux")


def room(mebibytes):
    return extension.empty(torch.empty(0), mebibytes * MIB)


def test_a_freed_result_is_reused_and_a_live_one_never():
    places = {room(9).data_ptr() for _ in range(5)}
    assert len(places) == 1
    rng, live = random.Random(0), {}
    for value in range(60):
        live[value] = room(rng.randint(8, 21)).fill_(value)
        while len(live) > rng.randint(1, 6):
            old = rng.choice(list(live))
            assert (live.pop(old) == old).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_pooled_result_is_right_and_is_an_ordinary_tensor(dtype):
    layer = SteerableConv(FieldType("C8", 1, "trivial"), FieldType("C8", 8), 3).to(dtype)
    x = torch.randn(2, 1, 131, 133, dtype=dtype)
    room(40).fill_(torch.nan)

    def run():
        y = layer(x).relu_()
        return y.detach(), *torch.autograd.grad(y.square().sum(), layer.weight)

    with running_on("native"):
        y, grad = run()
    with sf.use_backend("reference"):
        expected, expected_grad = run()
    assert y.data_ptr() % 2**21 == 0 and not y.untyped_storage().resizable()  # so it is pooled
    assert relative_error(y, expected) < 1e-5 and relative_error(grad, expected_grad) < 1e-4
    for twin in (copy.deepcopy(y), pickle.loads(pickle.dumps(y)), y.share_memory_()):
        assert relative_error(twin, expected) < 1e-5


def test_gradients_repeat_exactly_whichever_thread_is_faster(request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(3)
    model, x = sf.SANAIN(sf.models.create("small")), torch.randn(12, 1, 30, 30)
    eps, target = torch.rand(2, 12), torch.randint(10, (12,))
    first, *others = (
        torch.autograd.grad(model(x, target, eps=eps).loss, model.parameters()) for _ in range(4)
    )
    assert all(a.equal(b) for other in others for a, b in zip(first, other, strict=True))
