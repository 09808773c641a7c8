"""Each function in each kernel that can apply it, against torch's own in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import nn, ops
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.ops.core import backends
from tests.harness import TOLERANCE, assert_matches_reference, poisoned, relative_error
from tests.kernels import test_block_act as triton_block_act
from tests.kernels import test_field_norm_act as triton_norm
from tests.ops import test_field_norm_act as native_norm
from tests.ops import test_norm_conv as norm_conv

FUNCTIONS = {
    "gelu": F.gelu,
    "silu": F.silu,
    "leaky_relu": F.leaky_relu,
    "leaky_relu(0.2)": lambda x: F.leaky_relu(x, 0.2),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
each_function = pytest.mark.parametrize("function", FUNCTIONS)
C4 = nn.FieldType("C4", 3)


@each_function
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_name_means_torchs_function(each_backend, function, dtype):
    x = torch.linspace(-12, 12, 12 * 35, dtype=dtype).view(1, 12, 5, 7).requires_grad_()
    with sf.use_backend(each_backend):
        found = nn.FieldActivation(C4, function)(x)
    expected, close = FUNCTIONS[function](x), 20 * torch.finfo(dtype).eps
    assert_close(found, expected, rtol=close, atol=close)
    slopes = [torch.autograd.grad(y.sum(), x) for y in (found, expected)]
    assert_close(*slopes, rtol=close, atol=close)


@each_function
def test_with_a_norm_a_sum_and_a_pool(backend, function):
    for field, pool in [("C8.regular", "max"), ("SO2.regular3", "avg"), ("SO2.regular6", "none")]:
        args = native_norm.arguments(field, (7, 19), function, pool, residual=True, samples=17)
        assert_matches_reference(backend, native_norm.OP, *args)


@each_function
def test_as_a_convolution_reads_its_input(backend, function):
    """A sigmoid would show in the padding, since it does not keep 0."""
    args = norm_conv.arguments("C4.regular", activation=function)
    assert_matches_reference(backend, norm_conv.OP, *args)
    assert_matches_reference(backend, norm_conv.OP, args[0].detach().bfloat16(), *args[1:])


@pytest.mark.parametrize(
    "function",
    [
        name if name in ("gelu", "leaky_relu(0.2)") else pytest.param(name, marks=pytest.mark.full)
        for name in FUNCTIONS
    ],
)
def test_on_triton(function):
    for field in ("C3.regular", "SO2.regular2"):
        args = triton_norm.arguments(field, 2, (3, 5), "batch", function, "avg", samples=7)
        assert_matches_reference("triton", triton_norm.OP, *args)


def test_blocks_with_different_leaks(backend):
    blocks = [Block("each", at, 2, f"leaky_relu({leak})") for at, leak in [(0, 0.2), (2, -1.5)]]
    x = torch.randn(2, 4, 37, requires_grad=True)
    assert_matches_reference(backend, lambda x: ops.block_act(x, plan(blocks)), x)


def test_leaks_on_triton():
    blocks = [Block("each", at, 2, f"leaky_relu({leak})") for at, leak in [(0, 0.2), (2, -1.5)]]
    args = triton_block_act.arguments(blocks, (9,))
    assert_matches_reference("triton", triton_block_act.OP, *args)
    x, matrices = torch.randn(2, 6, 9, requires_grad=True), (torch.randn(5, 3), torch.randn(3, 5))
    for function in ("gelu", "leaky_relu(0.2)"):
        assert_matches_reference("triton", ops.fourier_act, x, *matrices, function)


@each_function
def test_in_a_chain(variant, function):
    def normed():
        return nn.FieldBatchNorm(C4, activation=function)

    net = nn.Sequential(normed(), nn.SteerableConv(C4, C4, 3, padding=1), normed()).eval()
    x = torch.randn(2, 12, 9, 21)
    with sf.use_backend("reference"):
        expected = copy.deepcopy(net).double()(x.double())
    with torch.no_grad(), poisoned(), backends.record() as ran:
        assert relative_error(net(x), expected) < TOLERANCE[torch.float32][0]
    assert ran == {("steerable_conv", "native"): 1}


@pytest.mark.parametrize("function", ["gelu", "leaky_relu(0.2)"])
@pytest.mark.parametrize(
    ("group", "kind"), [("SO2", "regular2"), ("O2", "trivial+regular1"), ("C4", "trivial+regular")]
)
def test_on_fourier_fields_and_sums(group, kind, function):
    fields = nn.FieldType(group, 2, kind)
    layer = nn.FieldGroupNorm(fields, 1, activation=function).double()
    x = torch.randn(2, fields.channels, 6, 6, dtype=torch.float64)
    assert sf.check_equivariance(layer, x)["90°"] < 1e-6
    with sf.use_backend("reference"):
        expected = layer(x)
    with sf.use_backend("native"):
        assert_close(layer(x), expected)


def test_a_leak_compiles():
    net = nn.Sequential(nn.FieldBatchNorm(C4), nn.FieldActivation(C4, "leaky_relu(0.2)"))
    x = torch.randn(2, 12, 5, 5)
    assert_close(torch.compile(net, backend="eager", fullgraph=True)(x), net(x))


@pytest.mark.parametrize("function", ["leaky_relu()", "leaky_relu(inf)", "gelu(0.2)", "none"])
def test_a_bad_name_is_refused(function):
    with pytest.raises(ValueError, match="activation must be"):
        nn.FieldActivation(C4, function)
