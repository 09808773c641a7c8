"""What the layers compute on sums, irreps and [batch, channels], and how they are fused."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sanain_fast import nn
from sanain_fast.nn import FieldBatchNorm, FieldType
from tests.harness import poisoned, relative_error, running_on

C4, FLOW = FieldType("C4", 3), FieldType("SO2", 2, "trivial+vector")
GATED = FieldType("SO2", 2, "2*trivial+vector")


def randomised(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module


def test_a_gate_scales_its_vector_and_is_dropped():
    layer, x = nn.GatedActivation(FieldType("SO2", 2, "trivial+vector+trivial")), torch.randn(2, 8)
    gate, vector, scalar = x.view(2, 2, 4).split([1, 2, 1], 2)
    assert layer.out_type == FieldType("SO2", 2, "vector+trivial")
    assert_close(layer(x), torch.cat([vector * gate.sigmoid(), F.elu(scalar)], 2).flatten(1))


def test_lengths():
    layer, x = randomised(nn.NormActivation(FLOW, activation=None)), 2 * torch.randn(9, 6)
    scalar, vector = x.view(9, 2, 3).split([1, 2], 2)
    length = vector.norm(dim=2, keepdim=True)
    shortened = vector / length * (length - layer.log_bias.exp()[:, None]).relu()
    assert_close(layer(x), torch.cat([scalar, shortened], 2).flatten(1))
    assert_close(nn.NormPool(FLOW)(x), torch.cat([scalar, length], 2).flatten(1))


def test_batch_norm_centres_scalars_and_only_scales_vectors():
    layer, x = FieldBatchNorm(FLOW, eps=0, momentum=1), 3 * torch.randn(4, 6, 5, 5) + 2
    scalars, vectors = x.view(4, 2, 3, 25).split([1, 2], 2)
    variance, mean = torch.var_mean(scalars, (0, 2, 3), correction=0, keepdim=True)
    square = vectors.square().mean((0, 2, 3), keepdim=True)
    expected = torch.cat([(scalars - mean) / variance.sqrt(), vectors / square.sqrt()], 2)
    assert_close(layer(x, x), expected.view(x.shape) + x)
    unbiased = torch.cat([variance * 100 / 99, square * 200 / 199], 2)
    assert_close(layer.norm.running_var, unbiased.flatten())
    assert relative_error(layer.eval()(x), expected.view(x.shape)) < 0.01


@pytest.mark.parametrize("shape", [(5,), (2, 5, 4)])
@pytest.mark.parametrize(("group", "term"), [("C4", "regular"), ("SO2", "regular2")])
def test_a_sum_of_equal_terms_is_normalised_as_separate_fields(group, term, shape):
    types = FieldType(group, 4, term), FieldType(group, 2, f"2*{term}")
    pool = "avg" if len(shape) > 1 else None
    simple, mixed = (FieldBatchNorm(fields, activation="elu", pool=pool) for fields in types)
    mixed.load_state_dict(randomised(simple).state_dict())
    x, residual = (torch.randn(shape[0], types[0].channels, *shape[1:]) + 1 for _ in range(2))
    found = []
    for layer in (simple, mixed):
        y = layer(x.requires_grad_(), residual)
        found.append([y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])])
        found[-1] += layer.state_dict().values()
    assert_close(*found, atol=1e-4, rtol=1e-4)


def test_layer_norm_on_regular_fields_is_torchs():
    layer, x = randomised(nn.FieldLayerNorm(C4)), torch.randn(2, 12, 3, 4) + 1
    affine = (p.repeat_interleave(4) for p in (layer.weight, layer.bias))
    assert_close(layer(x), F.layer_norm(x.movedim(1, -1), [12], *affine).movedim(-1, 1))


def test_dropout_takes_whole_vectors():
    layer, x = nn.FieldDropout(FLOW, 0.25), torch.ones(8, 6, 16, 16)
    y = layer(x)
    assert torch.equal(y[:, 1], y[:, 2]) and not torch.equal(y[:, 0], y[:, 1])
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert y.mean().item() == pytest.approx(1, abs=0.03)
    assert not nn.FieldDropout(FLOW, 1)(x).any()
    assert layer.eval()(x) is x


def test_max_pooling():
    x = torch.randn(2, 12, 9, 8)
    assert_close(nn.FieldMaxPool(C4, 3, 2, 1)(x), F.max_pool2d(x, 3, 2, 1))
    line = torch.exp(-0.5 * (torch.arange(-2, 3) / 0.6) ** 2)
    blur = (line[:, None] * line / line.sum() ** 2).expand(12, 1, 5, 5)
    blurred = F.conv2d(F.max_pool2d(x, 2, 1), blur, stride=2, padding=2, groups=12)
    assert_close(nn.FieldMaxPool(C4, 2, sigma=0.6)(x), blurred)
    pair = torch.tensor([[1.0, 2.0], [-3.0, 1.0], [0.0, 2.0]]).view(1, 3, 1, 2)
    layer = nn.FieldMaxPool(FieldType("SO2", 1, "trivial+vector"), (1, 2))
    assert layer(pair).flatten().tolist() == [2, -3, 0]


def test_each_invariant_of_a_field_has_a_bias():
    layer = randomised(nn.SteerableConv(FLOW, GATED, 3))
    y = layer(torch.zeros(1, 6, 3, 3)).view(2, 4)
    assert_close(y, F.pad(layer.bias, (0, 2)))
    assert nn.SteerableConv(FLOW, FieldType("SO2", 1, "vector"), 3).bias is None


def test_terms_that_no_filter_reaches_are_zero():
    layer = nn.Linear(FieldType("SO2", 3, "trivial"), FLOW, bias=False)
    with running_on("native"), poisoned():
        y = layer(torch.randn(40, 3)).view(40, 2, 3)
    assert y[..., 0].all() and not y[..., 1:].any()


@pytest.mark.parametrize("batch", [0, 1, 7])
def test_linear_treats_rows_as_pixels(batch):
    layer, x = randomised(nn.Linear(FLOW, GATED)), torch.randn(batch, 6)
    assert_close(layer(x), layer(x[..., None, None]).flatten(1))


def test_a_new_transposed_convolution_keeps_the_variance():
    source, target = (
        FieldType("SO2", 48, "trivial+vector"),
        FieldType("SO2", 48, "irrep(2)+trivial"),
    )
    y = nn.SteerableConvTranspose(source, target, 5, 2, 4, groups=2)(torch.randn(2, 144, 12, 12))
    assert y.view(2, 48, 3, -1).var((0, 1, 3)).tolist() == pytest.approx([1] * 3, rel=0.15)


def test_a_cutoff_sets_the_frequencies_that_a_filter_reaches():
    image, target = FieldType("SO2", 1, "trivial"), FieldType("SO2", 1, "irrep(3)")
    assert nn.SteerableConv(image, target, 5, frequency_cutoff=3).weight.shape[2] == 4
    with pytest.raises(ValueError):
        nn.SteerableConv(image, target, 5, frequency_cutoff=2)


@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (lambda: nn.GatedActivation(GATED), "_block_act"),
        (lambda: nn.NormActivation(FLOW), "_block_act"),
        (lambda: nn.NormPool(FLOW), "_block_act"),
        (lambda: nn.FieldActivation(FieldType("O2", 2, max_frequency=1)), "_fourier_act"),
    ],
)
def test_a_batch_norm_is_folded_into_the_next_layer(layer, op):
    layer = layer()
    fused = randomised(nn.Sequential(FieldBatchNorm(layer.in_type), layer))
    apart = torch.nn.Sequential(*copy.deepcopy(fused))
    x = torch.randn(3, layer.in_type.channels, 4, 5)
    with running_on("native") as calls:
        y = fused(x)
    assert dict(calls) == {("_channel_moments", "native"): 1, (op, "native"): 1}
    assert_close(y, apart(x))
    assert_close(fused.state_dict(), apart.state_dict())


@pytest.fixture
def net():
    fourier = FieldType("SO2", 2, "trivial+regular1")
    return nn.Sequential(
        nn.SteerableConv(FLOW, GATED, 3, padding=1, groups=2),
        FieldBatchNorm(GATED),
        nn.GatedActivation(GATED),
        nn.FieldMaxPool(FLOW, 2, sigma=0.6),
        nn.NormActivation(FLOW, "sigmoid"),
        nn.SteerableConvTranspose(FLOW, fourier, 3, 2),
        FieldBatchNorm(fourier, activation="elu"),
        nn.FieldLayerNorm(fourier),
        nn.InvariantPool(fourier),
    )


@pytest.mark.full
def test_a_network_compiles_whole(net):
    torch.compiler.reset()
    compiled, x = torch.compile(net, fullgraph=True, backend="aot_eager"), torch.randn(2, 6, 6, 6)
    grads = [torch.autograd.grad(f(x).square().sum(), net[0].weight)[0] for f in (compiled, net)]
    assert relative_error(*grads) < 1e-4


def test_a_network_in_other_types_and_under_vmap(net):
    x = torch.randn(2, 6, 6, 6)
    expected = net.eval()(x)
    assert relative_error(torch.vmap(lambda one: net(one[None])[0])(x), expected) < 1e-5
    assert relative_error(copy.deepcopy(net).double()(x.double()), expected) < 1e-5
    with torch.autocast("cpu", torch.bfloat16):
        lowered = net.train()(x)
    assert lowered.dtype == net.bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    assert {key.rpartition(".")[2] for key in net.state_dict()} <= {
        *("weight", "bias", "log_bias", "running_mean", "running_var", "num_batches_tracked")
    }


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.FieldActivation(FLOW), "use GatedActivation"),
        (lambda: nn.InvariantPool(FLOW), "NormPool"),
        (lambda: nn.Downsample(FLOW, "max"), "not equivariant"),
        (lambda: nn.GatedActivation(FieldType("SO2", 1, "vector")), r"'1\*trivial\+vector'"),
        (lambda: nn.GatedActivation(GATED, "mish"), "activation must be"),
        (lambda: nn.NormActivation(FLOW, "tanh"), "function must be"),
        (lambda: nn.NormPool(3), "in_type must be"),
        (lambda: nn.FieldDropout(FLOW, 1.5), "p must be at most 1"),
        (lambda: nn.FieldMaxPool(C4, 2, padding=2), "at most half"),
        (lambda: nn.FieldMaxPool(C4, 2, sigma=0), "sigma must be above 0"),
        (lambda: nn.FieldMaxPool(FLOW, 3)(torch.zeros(1, 6, 2, 2)), "smaller than the window"),
        (lambda: nn.Downsample(C4)(torch.zeros(1, 12)), "x must have shape"),
        (lambda: nn.Linear(FLOW, FLOW)(torch.zeros(1, 5)), "x must have 6 channels"),
        (lambda: nn.Restrict(C4, "C3"), "not a subgroup"),
        (lambda: nn.SteerableConv(C4, C4, 3, groups=2), "groups must divide"),
        (lambda: nn.SteerableConv(C4, C4, (3, 5)), "must be the same along"),
        (lambda: nn.SteerableConv(C4, C4, 3, frequency_cutoff=10**9), "at most 9"),
        (lambda: nn.SteerableConvTranspose(C4, C4, 3, output_padding=1), "less than the stride"),
        (lambda: nn.Sequential(nn.GatedActivation(GATED), nn.NormPool(GATED)), "NormPool takes"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
