import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import nn
from sanain_fast.nn import FieldType
from sanain_fast.ops.core import backends
from sanain_fast.steerable.basis import WHOLE_KERNEL, filter_basis
from tests.harness import assert_matches_reference

PATCHES = [
    *[("C4", 2), ("C4", 3), ("D4", 4), ("D4", 16), ("C8", 14), ("D1", (4, 6)), ("C3", 4)],
    *[("SO2", 8), ("O", 2), ("O", 4), ("SO3", 2), ("D4z", (2, 4, 4)), ("C4z", 2), ("I", 3)],
    pytest.param("Oh", 8, marks=pytest.mark.full),
]


def regular(group, count=2):
    return FieldType(group, count, max_frequency={"SO2": 2, "SO3": 1}.get(group))


@pytest.mark.parametrize(("group", "size"), PATCHES)
def test_a_patch_embedding_is_exact_on_the_grid(group, size):
    source = FieldType(group, 1, "trivial+vector" if size != 8 else "trivial")
    layer = nn.PatchEmbedding(source, regular(group, 1), size).double()
    layer.bias.detach().normal_()
    x = torch.randn(1, source.channels, *[2 * side for side in layer.stride]).double()
    errors = sf.check_equivariance(layer, x).values()
    motions = layer._basis().source.group.probes()
    exact = [e for e, g in zip(errors, motions, strict=True) if np.allclose(g, g.round())]
    assert max(exact) < 1e-6
    assert 0.4 < layer(x).std() < 3


@pytest.mark.parametrize(
    ("group", "size"), [("C4", 2), ("C4", 5), ("D4", 16), ("D1", (4, 6)), ("O", 4), ("C4z", 3)]
)
def test_it_has_every_equivariant_filter_once(group, size):
    """A regular field holds a filter and its turned copies, and that filter is free."""
    filters = filter_basis(f"{group}.trivial", f"{group}.regular", size, 1, WHOLE_KERNEL).filters()
    first = filters[:, 0].reshape(len(filters), -1)
    assert first.shape[0] == first.shape[1] and np.linalg.cond(first) < 3


@pytest.mark.parametrize(
    ("source", "target", "size", "rings", "fingerprint"),
    [
        ("C4.regular", "C4.regular", 2, (), -2.577268),
        ("O.vector", "O.regular", 2, (), -3.226014),
        ("C8.trivial", "C8.regular", 12, (), -0.007303),
        ("C8.trivial", "C8.regular", 16, WHOLE_KERNEL, 7.525625),
        ("D4.vector", "D4.regular", 7, WHOLE_KERNEL, -10.263918),
        ("SO2.trivial", "SO2.regular3", 4, WHOLE_KERNEL, -9.779914),
        ("O.trivial", "O.regular", 6, WHOLE_KERNEL, 7.614377),
    ],
)
def test_stored_weights_keep_their_meaning(source, target, size, rings, fingerprint):
    """Never update these numbers."""
    values = filter_basis(source, target, size, 1, rings).filters().ravel()
    assert values @ np.cos(np.arange(len(values)) ** 1.5) == pytest.approx(fingerprint, abs=1e-5)


@pytest.mark.parametrize(
    ("backend", "group", "size", "stride", "rings"),
    [
        ("native", "C8", 2, 2, ()),
        ("native", "D4", 2, 1, ()),
        ("native", "O", 2, 2, ()),
        ("native", "C4", 11, 1, ()),
        ("native", "C4", 16, 3, ()),
        ("native", "C8", 4, 4, WHOLE_KERNEL[0]),
        ("native", "D2", 16, 16, WHOLE_KERNEL[0]),
        ("triton", "C4", 2, 2, ()),
        pytest.param("triton", "O", 2, 2, (), marks=pytest.mark.full),
        pytest.param("triton", "C8", 4, 4, WHOLE_KERNEL[0], marks=pytest.mark.full),
    ],
)
def test_new_sizes_match_the_reference(backend, group, size, stride, rings):
    fields = f"{group}.{'regular' if size == 2 else 'trivial'}", f"{group}.regular"
    basis = filter_basis(*fields, size, 1, WHOLE_KERNEL if rings else ())
    x = torch.randn(2, 2 * basis.source.size, *[size + stride + 1] * basis.ndim, requires_grad=True)
    weight = torch.randn(3, 2, len(basis), requires_grad=True)
    options = *fields, size, [stride] * basis.ndim, [0] * basis.ndim, 1, [*map(float, rings)]
    assert_matches_reference(backend, sf.ops.steerable_conv, x, weight, None, *options)


@pytest.mark.parametrize(
    ("source", "size", "backend"),
    [(regular("D4", 12), 2, "native"), (FieldType("D4", 3, "trivial"), 16, "reference")],
)
def test_patches_run_natively_where_that_saves_multiplies(source, size, backend):
    with backends.record() as ran:
        nn.PatchEmbedding(source, regular("D4", 24), size)(torch.randn(1, source.channels, 32, 32))
    assert ran == {("steerable_conv", backend): 1}


def test_a_kernel_of_2_halves_a_map_exactly():
    conv = nn.SteerableConv(regular("D4"), regular("D4"), 2, stride=2)
    assert conv.weight.shape[2] == 8 * 4
    assert max(sf.check_equivariance(conv, torch.randn(2, 16, 6, 6)).values()) < 1e-5


TOKEN_TYPES = [regular("D4"), FieldType("SO3", 3, "2*trivial+vector"), regular("C4", 40)]


@pytest.mark.parametrize("fields", TOKEN_TYPES)
@pytest.mark.parametrize("build", [lambda t: nn.Linear(t, t + t), nn.FieldLayerNorm])
@pytest.mark.parametrize("shape", [(3, 37), (0, 5), (1, 1)])
def test_tokens_are_treated_as_pixels(fields, build, shape):
    layer = build(fields).double()
    for parameter in layer.parameters():
        parameter.detach().normal_()
    x = torch.randn(*shape, fields.channels, dtype=torch.float64, requires_grad=True)
    as_map = x.transpose(1, 2)[..., *[None] * (layer._ndim - 1)]
    results = layer(x), layer(as_map).flatten(2).transpose(1, 2)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.sin().sum(), (x, *layer.parameters())) for y in results))


def test_tokens_under_autocast_and_compile():
    fields = regular("C4")
    net = nn.Sequential(nn.Linear(fields, fields), nn.FieldLayerNorm(fields))
    x = torch.randn(2, 5, 8)
    with torch.autocast("cpu"):
        y = net(x)
    assert y.dtype == torch.bfloat16
    assert_close(y.float(), net(x), rtol=0.05, atol=0.05)
    assert_close(torch.compile(net, backend="eager", fullgraph=True)(x), net(x))


C4 = regular("C4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.PatchEmbedding(C4, C4, 4)(torch.zeros(1, 8, 8, 10)), "must fill x"),
        (lambda: nn.PatchEmbedding(C4, C4, 17), "1 to 16 pixels a side"),
        (lambda: nn.PatchEmbedding(regular("O"), regular("O"), 9), "512 in all"),
        (lambda: nn.PatchEmbedding(C4, C4, (2, 4)), "the same along the axes"),
        (lambda: nn.Linear(C4, C4)(torch.zeros(2, 8, 5)), r"\[batch, tokens, 8\]"),
        (lambda: nn.FieldLayerNorm(C4)(torch.zeros(2, 8, 5)), r"\[batch, tokens, 8\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
