"""Every use of an accelerated model sees weights that changed in `eval()`."""

import copy

import pytest
import torch
from escnn import gspaces
from torch.optim.swa_utils import AveragedModel

import sanain_fast as sf
from tests.harness import relative_error
from tests.interop.pairs import conv, fields, routes
from tests.interop.peers import E2CNN, ESCNN
from tests.nn.onnx_files import QUIET, exported

pytestmark = QUIET


@pytest.fixture
def any_size_gains():
    """Keep the limits that users get, under which small inputs take the stored filters."""


class Doubled(ESCNN.R2Conv):
    def forward(self, input):
        y = super().forward(input)
        return y + y


class Wrapped(torch.nn.Module):
    def __init__(self, layer, wrap):
        super().__init__()
        self.layer, self.wrap = layer, wrap

    def forward(self, x):
        return self.layer(self.wrap(x, self.layer.in_type)).tensor


def build(kind):
    """Return a model of one layer that stores its dense weights, and an input."""
    peer, types, shape = ESCNN, fields("C4", "rr"), (2, 8, 17, 17)
    if kind == "e2cnn":
        peer, types = E2CNN, E2CNN.regular(E2CNN.plane(4), 2)
    if kind in ("linear", "product"):
        space = gspaces.no_base_space(types.fibergroup)
        types, shape = ESCNN.regular(space, 1), (2, 4)
        layer = (ESCNN.Linear if kind == "linear" else ESCNN.TensorProductModule)(types, types)
    elif kind == "subclass":
        layer = Doubled(types, types, 3)
    else:
        options = {"transposed": {"kind": "R2ConvTransposed"}, "large": {"kernel_size": 17}}
        layer = conv(types, types, **options.get(kind, {}))
    return Wrapped(layer, peer.GeometricTensor), torch.randn(shape)


def from_checkpoint(fast, x, _):
    """What escnn itself computes from the stored tensors."""
    state, layer = fast.layer.state_dict(), fast.layer
    if "matrix" in state:
        return torch.nn.functional.linear(x, state["matrix"], state["expanded_bias"])
    return layer._dense(x, state["filter"], state["expanded_bias"])


USES = {
    "call": lambda fast, x, _: fast(x),
    "no_grad": lambda fast, x, _: torch.no_grad()(fast)(x),
    "inference_mode": lambda fast, x, _: torch.inference_mode()(fast)(x),
    "trace": lambda fast, x, _: torch.jit.trace(fast, x)(x),
    "onnx": lambda fast, x, folder: exported(fast, x, folder, dynamo=False)(x),
    "compile": lambda fast, x, _: torch.compile(fast, backend="eager")(x),
    "export": lambda fast, x, _: fast.layer.export()(x),
    "checkpoint": from_checkpoint,
}
KINDS = ["conv", "e2cnn", "transposed", "large", "subclass", "linear", "product"]
CASES = [(kind, use) for kind in KINDS for use in ("call", "no_grad", "trace")]
CASES += [(kind, "export") for kind in ("conv", "e2cnn", "transposed", "large", "linear")]
CASES += [
    (kind, use)
    for kind in ("conv", "linear")
    for use in ("inference_mode", "onnx", "compile", "checkpoint")
]


@pytest.mark.parametrize(("kind", "use"), CASES)
def test_weights_that_changed_in_eval(tmp_path, kind, use):
    model, x = build(kind)
    fast = sf.accelerate(model).eval()
    assert (routes(fast) == ["harmonic"]) == (kind in ("conv", "e2cnn", "transposed"))
    for _ in range(2):
        for ours, theirs in zip(fast.parameters(), model.parameters(), strict=True):
            ours.data.copy_(theirs.data.normal_())  # torch's version counter misses this
        assert relative_error(USES[use](fast, x, tmp_path), model(x)) < 1e-5


@pytest.mark.parametrize("use", ["no_grad", "trace", "export"])
def test_an_averaged_model(use):
    """`AveragedModel` also overwrites the stored filters, with those of the model it follows."""
    model, x = build("conv")
    fast = sf.accelerate(model).eval()
    averaged = AveragedModel(fast)
    for factor in (1, 3, 1):
        fast.layer.weights.data.copy_(factor * model.layer.weights)
        averaged.update_parameters(fast)
    model.layer.weights.data.mul_(5 / 3)
    assert relative_error(USES[use](averaged.module, x, None), model(x)) < 1e-5


@pytest.mark.parametrize("kind", ["large", "linear"])
def test_a_layer_that_is_left_to_the_peer_learns_in_eval(kind):
    model, x = build(kind)
    fast = sf.accelerate(model).eval()
    for _ in range(2):
        slopes = (torch.autograd.grad(m(x).square().sum(), m.layer.weights) for m in (fast, model))
        torch.testing.assert_close(*slopes)
    assert copy.deepcopy(fast)(x).equal(fast(x))


def test_an_export_keeps_the_weights_that_it_was_given():
    model, x = build("conv")
    fast = sf.accelerate(model)
    first = fast.layer.export()
    fast.layer.weights.data.neg_()
    fast.layer.export()
    assert relative_error(first(x), model(x)) < 1e-5


def test_a_trace_holds_the_filter_and_does_not_expand_it():
    model, x = build("conv")
    traced = torch.jit.trace(sf.accelerate(model).eval(), x)
    kinds = {node.kind() for node in traced.inlined_graph.nodes()}
    assert {kind for kind in kinds if kind.startswith("aten")} == {"aten::_convolution"}


class HomeMade(ESCNN.EquivariantModule):
    """A user's own convolution, which stores and drops its filter as escnn's does."""

    def __init__(self, like):
        super().__init__()
        self.in_type, self.out_type = like.in_type, like.out_type
        self.basisexpansion, self.weights = like.basisexpansion, like.weights

    def expand_parameters(self):
        return self.basisexpansion(self.weights).unflatten(2, (3, 3))

    def train(self, mode=True):
        if hasattr(self, "filter"):
            del self.filter
        if not mode:
            self.register_buffer("filter", self.expand_parameters())
        return super().train(mode)

    def forward(self, input):
        filters = self.expand_parameters() if self.training else self.filter
        return self.out_type(torch.conv2d(input.tensor, filters))

    def evaluate_output_shape(self, shape):
        raise NotImplementedError


def test_a_layer_written_from_scratch_keeps_its_own_filter():
    model, x = build("conv")
    model.layer = HomeMade(model.layer)
    fast = sf.accelerate(model)
    for training in (True, False, True):
        assert torch.equal(fast.train(training)(x), model.train(training)(x))
        assert fast.state_dict().keys() == model.state_dict().keys()
