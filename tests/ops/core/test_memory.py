"""Large results: the recycler that they come from, and offsets past 2³¹."""

import copy
import pickle
import random
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward
from sanain_fast.ops.native import warp_copies
from sanain_fast.ops.warp_copies import WarpCopies
from tests.harness import assert_matches_reference, leaf, relative_error, running_on

MIB = 2**18  # in float32
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the recycler is for Linux")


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


def test_idle_pages_move_into_a_block_that_none_could_hold():
    script = (
        "import torch; from sanain_fast.ops.core import extension\n"
        f"room = lambda size: extension.empty(torch.empty(0), size * {MIB})\n"
        "first, between, last = (room(10).fill_(value) for value in (1, 2, 1))\n"
        "del first, last\n"
        "assert room(24).count_nonzero() == 2 * between.numel() and (between == 2).all()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)  # this process's recycler has a past


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_recycled_result_is_right_and_is_an_ordinary_tensor(dtype):
    layer = SteerableConv(FieldType("C8", 1, "trivial"), FieldType("C8", 8), 3).to(dtype)
    x = torch.randn(2, 1, 131, 133, dtype=dtype)

    def run():
        y = layer(x).relu_()
        return y.detach(), *torch.autograd.grad(y.square().sum(), layer.weight)

    with running_on("native"):
        y, grad = run()
    with sf.use_backend("reference"):
        expected, expected_grad = run()
    assert y.data_ptr() % 2**21 == 0 and not y.untyped_storage().resizable()  # so it is recycled
    assert relative_error(y, expected) < 1e-5 and relative_error(grad, expected_grad) < 1e-4
    for twin in (copy.deepcopy(y), pickle.loads(pickle.dumps(y)), y.share_memory_()):
        assert relative_error(twin, expected) < 1e-5


@contextmanager
def poisoned_recycler():
    """Fill what the recycler gives with NaN. Under `harness.poisoned`, it is never asked."""
    recycled, taken = extension.native.recycled, []

    def poisoned(*args):
        taken.append(args)
        return recycled(*args).fill_(torch.nan)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extension.native, "recycled", poisoned)
        yield
    assert taken


def large(dtype):
    """Return just over 8 MiB, in rows that end within a vector."""
    height = 2**23 // (dtype.itemsize * 2 * 4 * 131) + 1
    return leaf(2, 4, height | 1, 131, dtype=dtype)


def parameters(x, *shapes):
    return [leaf(*shape, dtype=x.dtype) for shape in shapes]


C2 = ("C2.regular", "C2.regular", 3, [1, 1], [1, 1], 1)
LARGE_CALLS = {
    "steerable_conv": lambda x: (x, *parameters(x, (2, 2, 12), (2,)), *C2),
    "_norm_conv": lambda x: (
        *(x, *parameters(x, (2,), (2,)), None, None, *parameters(x, (2, 2, 12), (2,))),
        *(1e-5, "elu", *C2),
    ),
    "field_norm_act": lambda x: (
        *(x, *parameters(x, (2,), (2,)), None, None, *parameters(x, x.shape)),
        *("C2.regular", True, 1e-5, "elu", 4, "none"),
    ),
    "warp_copies": lambda x: (x, x.new_tensor([[[0.7, 1.3], [1.2, 0.6]]])),
    "copy_moments": lambda x: (x, torch.tensor([0, 1, 2, 3])),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LARGE_CALLS)
def test_every_element_of_a_recycled_result_or_gradient_is_written(name, dtype):
    op, args = getattr(torch.ops.sanain_fast, name), LARGE_CALLS[name](large(dtype))
    assert_matches_reference("native", op, *args, poison=poisoned_recycler)


def mostly_zeros(*shape):
    """Return over 2³¹ elements, of which only the last sample's are random and take memory."""
    x = torch.from_numpy(np.zeros(shape, np.float32))
    assert x[:-1].numel() >= 2**31
    x[-1].normal_()
    return x


def test_a_convolution_reads_past_32_bit_offsets():
    layer = SteerableConv(FieldType("C4", 1), FieldType("C4", 1), 3, stride=16)
    x = mostly_zeros(2**11 + 1, 4, 512, 512)
    with torch.no_grad(), running_on("native"):
        assert layer(x)[-1:].equal(layer(x[-1:]))


@pytest.mark.full
def test_the_moments_read_past_32_bit_offsets():
    x = mostly_zeros(2**11 + 1, 2, 4, 2**17).flatten(0, 1)[None]
    with running_on("native"):
        assert ops.copy_moments(x, None)[0][-2:].equal(ops.copy_moments(x[:, -2:], None)[0])


@pytest.mark.full
def test_the_warps_gradient_reads_past_32_bit_offsets():
    grad = mostly_zeros(2**11 + 1, 1, 1, 1024, 1024)
    x, scale = torch.randn(grad.shape[1:]), torch.full((len(grad), 1, 2), 1.1)
    whole, last = (
        warp_copies.backward(WarpCopies(x, scale[start:]), Backward([grad[start:]], (), {"scale"}))[
            "scale"
        ]
        for start in (0, -1)
    )
    assert whole[-1:].equal(last) and last.all()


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
