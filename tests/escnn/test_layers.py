"""Each layer computes what escnn's does, once it has escnn's weights."""

import copy
import pickle

import pytest
import torch

from sanain_fast.escnn import nn, transfer_weights
from sanain_fast.ops.core import backends
from tests.escnn.layers import CASES, SLOW, c4, d4, noise, so2
from tests.escnn.libraries import BOTH, OURS, call, shaken
from tests.harness import poisoned, relative_error

ALL = CASES | SLOW
TOLERANCE = 2e-5


def outcome(layer, x):
    x = x.clone().requires_grad_()
    y = call(layer, x.clone())
    return y, *torch.autograd.grad(y.sin().sum(), x)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name in SLOW)) for name in ALL]
)
def test_it_matches_escnn(name):
    theirs, ours = (ALL[name](library) for library in BOTH)
    x = noise(ours)
    call(shaken(theirs), noise(ours))  # which moves the running means too
    transfer_weights(theirs, ours)
    for training in (True, False):  # the second reads the statistics that the first has moved
        with poisoned():
            found = outcome(ours.train(training), x)
        for a, b in zip(found, outcome(theirs.train(training), x), strict=True):
            assert relative_error(a, b) < TOLERANCE
    with torch.no_grad():
        assert relative_error(call(ours, x.clone()), found[0]) < TOLERANCE
    assert ours.evaluate_output_shape(x.shape) == found[0].shape


@pytest.mark.parametrize("name", ALL)
def test_it_is_equivariant_and_can_be_copied(name):
    layer = shaken(ALL[name](OURS))
    # These treat the two ends of an axis, or two axes, differently.
    if name not in ("conv from colours", "transposed", "mean pool in 3D", "upsampling in 3D"):
        assert max(error for _, error in layer.check_equivariance()) < 1e-4
    x = noise(layer)
    y = call(layer.eval(), x.clone())
    for other in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(call(other, x.clone()), y)


def test_check_equivariance_finds_a_fault():
    class Lopsided(nn.IdentityModule):
        def forward(self, input):
            return self.out_type(input.tensor.roll(1, 3))

    with pytest.raises(AssertionError, match="Lopsided is off by"):
        Lopsided(c4(OURS)).check_equivariance()


@pytest.mark.parametrize("name", ALL)
def test_export_is_plain_torch_or_refused(name):
    layer = shaken(ALL[name](OURS))
    x = noise(layer)
    call(layer, x.clone())
    words = "fourier gates length squash longest mask shuffle restriction branches dropout"
    if name in ("iid norm, untracked", "group pool, mixed") or (
        any(word in name for word in words.split()) and name != "norm of lengths"
    ):
        with pytest.raises((NotImplementedError, ValueError), match=r"export\(\)"):
            layer.export()
        return
    plain = layer.export()
    with backends.record() as calls:
        y = plain(x.clone())
    assert not calls and not layer.training and not plain.training
    assert relative_error(y, call(layer, x)) < TOLERANCE


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.startswith(("conv", "trans", "linear"))]
)
def test_weights_get_the_gradient_of_the_dense_filter(name):
    layer = shaken(CASES[name](OURS)).double()
    x = noise(layer).double()
    with backends.record() as calls:
        found = torch.autograd.grad(call(layer, x).sin().sum(), list(layer.parameters()))
    assert any("conv" in op for op, _ in calls)
    dense = dict(zip(("weight", "bias"), layer.expand_parameters(), strict=True))
    given = {key: value for key, value in dense.items() if value is not None}
    y = torch.func.functional_call(layer.export(), given, x)
    for a, b in zip(
        found, torch.autograd.grad(y.sin().sum(), list(layer.parameters())), strict=True
    ):
        assert relative_error(a, b) < 1e-10


def test_gates_as_a_tensor_of_their_own():
    pairs = [(so2(lib, "t", "t"), so2(lib, (2,), "t")) for lib in BOTH]
    theirs, ours = (lib.GatedNonLinearity2(pair) for lib, pair in zip(BOTH, pairs, strict=True))
    transfer_weights(theirs, ours)
    gates, x = torch.randn(2, 2, 5, 5), torch.randn(2, 3, 5, 5)
    a, b = (each(each.in_type[0](gates), each.in_type[1](x)).tensor for each in (theirs, ours))
    assert relative_error(b, a) < TOLERANCE


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("kind, together", [(nn.PointwiseDropout, 1), (nn.FieldDropout, 4)])
def test_dropout(kind, together, inplace):
    layer, x = kind(c4(OURS), 0.25, inplace), torch.ones(8, 12, 16, 16)
    y = call(layer, x)
    assert torch.equal(x, y) == inplace
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert (y.unflatten(1, (-1, 4)).std(2).max() == 0) == (together == 4)


@pytest.mark.parametrize("name", ["conv", "conv with spare slots", "conv in groups", "linear"])
def test_he_init_keeps_the_variance_of_noise(name):
    layer, squares = CASES[name](OURS), []
    for _ in range(200):
        nn.init.generalized_he_init(layer.weights.data, layer.basisexpansion)
        squares.append(layer.expand_parameters()[0].flatten(1).square().sum(1))
    torch.testing.assert_close(
        torch.stack(squares).mean(0), torch.ones_like(squares[0]), atol=0.3, rtol=0
    )


@pytest.mark.parametrize(
    "ends",
    [
        lambda n: (c4(n, *"rr"), c4(n, *"rrr")),
        lambda n: (d4(n), d4(n)),
        lambda n: (c4(n, *"r" * 7, *"t" * 3), c4(n, *"t" * 5, *"r" * 11)),
    ],
)
def test_delta_orthonormal_init_keeps_lengths(ends):
    layer = nn.R2Conv(*ends(OURS), 3, padding=1, bias=False)
    nn.init.deltaorthonormal_init(layer.weights.data, layer.basisexpansion)
    weight = layer.expand_parameters()[0].detach()
    centre = weight[..., 1, 1]
    assert centre.norm() == pytest.approx(weight.norm().item())
    torch.testing.assert_close(centre.T @ centre, torch.eye(layer.in_type.size), atol=1e-5, rtol=0)


def test_an_inner_norm_takes_mixed_fields_of_any_width():
    layer = nn.InnerBatchNorm(c4(OURS, *"r" * 300, "t"))
    y = call(layer, 3 * torch.randn(4, 1201, 4, 4) + 1)
    for field in y[:, 4:8], y[:, -1]:
        assert (field.mean().item(), field.std(correction=0).item()) == pytest.approx(
            (0, 1), abs=1e-4
        )
