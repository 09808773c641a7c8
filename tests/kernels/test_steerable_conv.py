"""The harmonic and the dense GPU convolution against the float64 reference."""


import pytest
import torch

from sanain_fast import ops
from sanain_fast.ops.gpu import steerable_conv as gpu
from sanain_fast.ops.steerable_conv import OP
from sanain_fast.steerable.basis import filter_basis
from tests import harness

C8, SO2, CUBE = "C8.regular", "SO2.regular3", "O.regular"


@pytest.fixture(params=[gpu.HARMONIC, gpu.DENSE], ids=lambda backend: backend.variant)
def route(request, monkeypatch):
    """Leave one of the two backends named "triton"."""
    monkeypatch.setattr(OP, "backends", [request.param, OP.backends[-1]])


def case(source, target, kernel, fields, shape, stride=1, padding=0, dilation=1, **options):
    basis = filter_basis(source, target, kernel, dilation)
    dtype = options.get("dtype", torch.float32)
    x = torch.randn(shape[0], fields[0] * basis.source.size, *shape[1:]).to(dtype)
    kept = options.get("kept", torch.promote_types(dtype, torch.float32))
    weight = (torch.randn(fields[1], fields[0], len(basis)) / fields[0] ** 0.5).to(kept)
    bias = torch.randn(fields[1]).to(kept)
    tensors = [t.requires_grad_() for t in (x, weight, bias)]
    stride, padding = ([v] * basis.ndim if isinstance(v, int) else v for v in (stride, padding))
    return [*tensors, source, target, kernel, stride, padding, dilation]


def check(args):
    harness.assert_matches_reference("triton", ops.steerable_conv, *args)


CASES = {
    "C8 3x3": (C8, C8, 3, (5, 3), (2, 5, 7), 1, 1),
    "C8 5x5": (C8, C8, 5, (2, 3), (1, 6, 5), 1, 2),
    "C8 1x1, several tiles": (C8, C8, 1, (19, 35), (1, 5, 7)),
    "C8 1x1, strided and padded": (C8, C8, 1, (2, 3), (1, 5, 6), 2, [1, 0]),
    "stem": ("C8.trivial", C8, 7, (3, 2), (1, 7, 6), 2, 3),
    "SO2 5x5": (SO2, SO2, 5, (3, 2), (1, 5, 6), 1, 2),
    "SO2 to invariants": (SO2, "SO2.trivial", 1, (3, 5), (2, 3, 3)),
    "SO2 between cut-offs": ("SO2.regular1", "SO2.regular4", 3, (1, 1), (1, 4, 4)),
    "D4 dilated": ("D4.regular", "D4.regular", 3, (2, 1), (1, 7, 8), [1, 2], [3, 1], 2),
    "C3 even kernel": ("C3.regular", "C3.regular", 4, (1, 2), (1, 8, 6), 3, [0, 5]),
    "C16": ("C16.regular", "C16.regular", 3, (1, 1), (1, 3, 4), 1, 1),
    "scalars": ("C4.trivial", "C4.trivial", 1, (21, 2), (1, 1, 1)),
    "O 3x3x3": (CUBE, CUBE, 3, (2, 1), (1, 2, 3, 4), 1, 1),
    "O 1x1x1": (CUBE, CUBE, 1, (5, 2), (1, 2, 3, 2)),
    "O stem": ("O.trivial", CUBE, 3, (1, 2), (1, 3, 3, 4), [2, 1, 2], [1, 0, 1]),
    "O to scalars": (CUBE, "O.trivial", 3, (1, 3), (2, 2, 2, 3), 1, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(route, name):
    check(case(*CASES[name]))


def test_an_empty_batch(route):
    args = harness._moved(case(C8, C8, 3, (1, 1), (0, 4, 4)), harness.device_for("triton"))
    with harness.running_on("triton"), harness.poisoned():
        y = ops.steerable_conv(*args)
        grads = torch.autograd.grad(y.sum(), args[:3])
    assert y.shape == (0, 8, 2, 2)
    assert [grad.count_nonzero() for grad in grads] == [0, 0, 0]
