"""What torch could do with a model before `accelerate`, it can do after."""

import pytest
import torch
from escnn import gspaces
from escnn import nn as enn
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.harness import relative_error
from tests.interop.pairs import assert_same_state, conv, shaken
from tests.interop.peers import E2CNN, ESCNN
from tests.nn.onnx_files import QUIET, exported


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        space = gspaces.rot2dOnR2(4)
        self.in_type = enn.FieldType(space, [space.irrep(1)])
        hidden = enn.FieldType(space, 2 * [space.regular_repr])
        self.layers = enn.SequentialModule(
            enn.R2Conv(self.in_type, hidden, 3), enn.InnerBatchNorm(hidden), enn.ReLU(hidden)
        )

    def forward(self, x):
        return self.layers(self.in_type(x)).tensor


class Varied(torch.nn.Module):
    """One layer for each of our ops, and a residual block."""

    def __init__(self, peer):
        super().__init__()
        space, self.wrap = peer.plane(4), peer.GeometricTensor
        self.in_type, regular = peer.FieldType(space, [space.irrep(1)]), peer.regular(space, 2)
        mixed = peer.trivial(space, 2) + peer.FieldType(space, [space.irrep(1)] * 2)
        self.stem = peer.SequentialModule(
            conv(self.in_type, mixed, padding=1),
            peer.GNormBatchNorm(mixed),
            peer.NormNonLinearity(mixed, "n_sigmoid"),
            peer.PointwiseAvgPoolAntialiased(mixed, 0.5, 2),
            conv(mixed, regular, kind="R2ConvTransposed"),
            peer.R2Upsampling(regular, 2),
        )
        self.conv, self.norm = conv(regular, regular, padding=1), peer.InnerBatchNorm(regular)
        self.elu, self.pool = peer.ELU(regular), peer.PointwiseMaxPool(regular, 5, 5, 1)

    def forward(self, x):
        x = self.stem(self.wrap(x, self.in_type))
        return self.pool(self.elu(self.norm(self.conv(x)) + x)).tensor


def forward_mode(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent


def second_derivative(model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)[0]


USES = {
    "vectorised jacobian": lambda model, x: jacobian(model, x, vectorize=True),
    "forward mode": forward_mode,
    "second derivative": second_derivative,
    "vmap": lambda model, x: torch.vmap(model)(torch.stack([x, -x])),
    "jacrev": lambda model, x: torch.func.jacrev(model)(x),
}


@pytest.mark.filterwarnings("error:.*batching rule.*sanain")
@pytest.mark.parametrize("use", USES)
def test_transforms(use):
    model, x = shaken(Varied(E2CNN)).eval(), torch.randn(1, 2, 6, 6)
    found = USES[use](sf.accelerate(model), x.clone())
    # The peer writes into slices of new tensors, which `vmap` refuses.
    true = torch.stack([model(x), model(-x)]) if use == "vmap" else USES[use](model, x.clone())
    assert relative_error(found, true) < 1e-4


@pytest.mark.parametrize(
    ("peer", "training", "compiler"),
    [
        (ESCNN, True, "aot_eager"),
        (E2CNN, False, "eager"),
        pytest.param(ESCNN, True, "inductor", marks=pytest.mark.full),
    ],
)
def test_compiles_as_one_graph(peer, training, compiler):
    torch.compiler.reset()
    model = shaken(Varied(peer)).train().train(training)
    x = torch.randn(2, 2, 6, 6, requires_grad=True)
    fast = sf.accelerate(model)
    with torch.profiler.profile() as profile:
        found = torch.compile(fast, fullgraph=True, backend=compiler)(x)
    assert "sanain_fast::_steerable_conv_native" in {event.name for event in profile.events()}
    true = model(x)
    assert relative_error(found, true) < 1e-4
    slopes = (torch.autograd.grad(y.square().sum(), x)[0] for y in (found, true))
    assert relative_error(*slopes) < 1e-4
    assert_same_state(fast, model)


def test_compiled_models_of_one_class_keep_their_own_bases():
    torch.compiler.reset()
    first, second = Network(), Network()
    second.layers._modules["0"] = conv(second.in_type, second.layers.out_type, recompute=True)
    next(second.layers[0].basisexpansion.buffers()).neg_()
    for model in (first.eval(), second.eval()):
        compiled = torch.compile(sf.accelerate(model), fullgraph=True, backend="eager")
        for batch in (2, 3):
            x = torch.randn(batch, 2, 6, 6)
            assert relative_error(compiled(x), model(x)) < 1e-4


@QUIET
def test_onnx(tmp_path):
    model, x = shaken(Network()).eval(), torch.randn(2, 2, 6, 6)
    run = exported(sf.accelerate(model), torch.randn_like(x), tmp_path, dynamo=False)
    assert relative_error(run(x), model(x)) < 1e-4


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_non_finite_input_is_not_hidden(value):
    x = torch.randn(2, 2, 6, 6)
    x[0, 1, 3, 3] = value
    y = sf.accelerate(Varied(ESCNN)).eval()(x)
    assert not y[0].isfinite().all() and y[1].isfinite().all()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("build", [Network, lambda: Varied(ESCNN), lambda: Varied(E2CNN)])
def test_a_traced_model_needs_none_of_our_ops(build):
    model, x = sf.accelerate(build()).eval(), torch.randn(2, 2, 6, 6)
    saved = torch.jit.trace(model, x)
    kinds = {node.kind() for node in saved.inlined_graph.nodes()}
    assert {kind.partition("::")[0] for kind in kinds} == {"aten", "prim"}
    assert "prim::PythonOp" not in kinds
    with backends.record() as calls:
        expected = model(other := torch.randn_like(x))
    assert ("steerable_conv", "native") in calls
    torch.testing.assert_close(saved(other), expected)
