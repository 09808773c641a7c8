"""Types that join wide maps. Each layer must do what it would on the sum taken as one field."""

import copy
import pickle
import tracemalloc

import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import nn
from sanain_fast.nn import FieldType
from sanain_fast.ops.core import backends
from sanain_fast.steerable import long_sums

SORTED = FieldType("C4", 3, "trivial") + FieldType("C4", 2) + FieldType("C4", 2, "vector")
SHUFFLED = FieldType("C4", 2, "vector+2*trivial+regular+vector+trivial+restricted(D4.regular)")
ONE_BIAS = FieldType("C4", 2, "2*vector+regular")
FOURIER = FieldType("SO2", 2, "regular1+2*trivial+regular2+regular1")
SPACE = FieldType("O3", 1, "2*trivial+irrep(0o)+vector+trivial")
SHORT = FieldType("C4", 2, "trivial+vector")

LAYERS = {
    "sorted": lambda: nn.SteerableConv(SORTED, SORTED, 3, padding=1),
    "groups": lambda: nn.SteerableConv(SHUFFLED, SHUFFLED, 5, 2, 2, groups=2),
    "from a short sum": lambda: nn.SteerableConv(SHORT, SHUFFLED, 3, 1, 1, padding_mode="reflect"),
    "to one kind": lambda: nn.SteerableConv(SHUFFLED, FieldType("C4", 3), 3),
    "one bias": lambda: nn.SteerableConv(SORTED, ONE_BIAS, 3, frequency_cutoff=1),
    "a kind that gets nothing": lambda: nn.Linear(FieldType("C4", 2, "trivial"), SHUFFLED),
    "transposed": lambda: nn.SteerableConvTranspose(SHUFFLED, SORTED, 3, 2, 1),
    "patches": lambda: nn.PatchEmbedding(SORTED, SHUFFLED, 2),
    "volume": lambda: nn.SteerableConv(SPACE, SPACE, 3),
    "fourier": lambda: nn.FieldBatchNorm(FOURIER, activation="gelu"),
    "activation": lambda: nn.FieldActivation(FOURIER),
    "invariants": lambda: nn.InvariantPool(FOURIER),
}


@pytest.mark.parametrize("name", LAYERS)
def test_by_kind_it_has_the_same_weights_and_results(monkeypatch, name):
    """So a checkpoint means the same, whichever way a layer runs."""
    whole = LAYERS[name]().double()
    monkeypatch.setattr(long_sums, "_MOST_TERMS", 2)
    torch.manual_seed(0)
    by_kind = LAYERS[name]().double()
    assert any(type(each).__name__ == "ByKind" for each in by_kind.modules())
    assert_close(by_kind.state_dict(), whole.state_dict())
    for parameter in whole.parameters():
        parameter.detach().normal_()
    by_kind.load_state_dict(whole.state_dict())
    x = torch.randn(2, whole.in_type.channels, *[6] * whole._ndim).double().requires_grad_()

    def results(layer):
        y = layer(x)
        return y, torch.autograd.grad(y.sin().sum(), (x, *layer.parameters()))

    assert_close(results(by_kind), results(whole))


def test_a_wide_type_builds_nothing_square_and_runs_natively():
    tracemalloc.start()
    wide = FieldType("C8", 1000) + FieldType("C8", 500, "trivial") + FieldType("C8", 200, "vector")
    conv = nn.SteerableConv(wide, FieldType("C8", 1), 3)
    back = nn.SteerableConv(conv.out_type, wide, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert wide.channels == 8900 and peak < wide.channels**2 / 2  # a 16th of one dense matrix
    with backends.record() as ran:
        assert back(conv(torch.randn(1, 8900, 5, 5))).shape == (1, 8900, 1, 1)
    assert ran == {("steerable_conv", "native"): 6}


def test_every_layer_is_equivariant_on_a_wide_type():
    wide = FieldType("C4", 60, "trivial") + FieldType("C4", 250) + FieldType("C4", 20, "vector")
    gate, last = (
        nn.GatedActivation(wide, "gelu"),
        FieldType("C4", 20) + FieldType("C4", 20, "trivial"),
    )
    net = nn.Sequential(
        nn.SteerableConv(FieldType("C4", 1), wide, 3, padding="same"),
        *(nn.FieldBatchNorm(wide), nn.NormActivation(wide), nn.FieldLayerNorm(wide)),
        *(nn.FieldInstanceNorm(wide), nn.FieldDropout(wide), nn.Downsample(wide)),
        *(nn.Upsample(wide), nn.FieldMaxPool(wide, 2), gate, nn.Linear(gate.out_type, last)),
        *(nn.FieldActivation(last), nn.Restrict(last, "C2"), nn.InvariantPool(last.restrict("C2"))),
    )
    x = torch.randn(2, 4, 8, 8)
    net(x).square().sum().backward()
    assert all(parameter.grad.any() for parameter in net.parameters())
    assert max(sf.check_equivariance(net[:-2], x).values()) < 1e-4
    assert max(sf.check_equivariance(net, x).values()) < 1e-4
    expected = net.eval()(x)
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        with torch.no_grad():
            assert_close(twin(x), expected, rtol=1e-4, atol=1e-4)


def test_it_compiles_as_one_graph():
    wide = FieldType("C4", 40, "trivial") + FieldType("C4", 2)
    conv, x = nn.SteerableConv(wide, wide, 3), torch.randn(2, 48, 5, 5)
    assert_close(torch.compile(conv, backend="eager", fullgraph=True)(x), conv(x))


def test_types_without_filters_are_refused():
    wide = FieldType("C4", 40, "trivial") + FieldType("C4", 1, "irrep(2)")
    with pytest.raises(ValueError, match="no filter of kernel_size=1"):
        nn.Linear(wide, FieldType("C4", 1, "vector"))
