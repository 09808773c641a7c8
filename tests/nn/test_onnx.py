"""`torch.onnx.export`, called as a user calls it, and the file run by ONNX Runtime."""

import pytest
import torch
from torch import nn

import sanain_fast as sf
from sanain_fast import nn as snn
from sanain_fast.nn import FieldType, SteerableConv
from tests.harness import relative_error
from tests.nn.onnx_files import QUIET, exported

pytestmark = QUIET


def classifier():
    image, hidden = FieldType("C4", 2, "trivial"), FieldType("C4", 3)
    layers = snn.Sequential(
        SteerableConv(image, hidden, 3, padding=1),
        snn.FieldBatchNorm(hidden, activation="relu", pool="avg"),
        SteerableConv(hidden, hidden, 3, padding=1),
        snn.FieldBatchNorm(hidden, activation="elu"),
        SteerableConv(hidden, hidden, 3, padding=1),
        snn.Downsample(hidden, "max"),
        snn.InvariantPool(hidden),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4)),
    )
    return sf.SANAIN(layers, scaling="crossed", fill="reflect")


def vectors():
    gated, fourier = FieldType("SO2", 2, "2*trivial+vector"), FieldType("SO2", 2, max_frequency=1)
    gate = snn.GatedActivation(gated)
    mixed = gate.out_type
    return snn.Sequential(
        SteerableConv(FieldType("SO2", 2, "trivial"), fourier, 3, padding=1),
        snn.FieldBatchNorm(fourier, activation="elu"),
        SteerableConv(fourier, gated, 3, padding=1, groups=2),
        snn.FieldBatchNorm(gated),
        gate,
        snn.FieldMaxPool(mixed, 2, sigma=0.6),
        snn.FieldLayerNorm(mixed),
        snn.SteerableConvTranspose(mixed, mixed, 3, stride=2),
        snn.FieldGroupNorm(mixed, 1),
        snn.NormActivation(mixed, "softplus"),
        snn.FieldDropout(mixed),
        snn.Linear(mixed, mixed),
        snn.Upsample(mixed),
        snn.NormPool(mixed),
    )


def others():
    fourier, hidden = FieldType("O2", 2, max_frequency=1), FieldType("O2", 4, "trivial")
    return snn.Sequential(
        SteerableConv(FieldType("O2", 2, "trivial"), fourier, 3, padding=1),
        snn.FieldBatchNorm(fourier, track_running_stats=False, activation="relu"),
        SteerableConv(fourier, hidden, 1),
        snn.FieldInstanceNorm(hidden, activation="relu"),
        snn.FieldMaxPool(hidden, 3, 2, 1),
        snn.FieldGroupNorm(hidden, 2),
    )


def head():
    hidden = FieldType("C4", 2)
    return nn.Sequential(
        SteerableConv(FieldType("C4", 2, "trivial"), hidden, 3, padding=1),
        snn.Downsample(hidden),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        snn.Linear(hidden, hidden),
        snn.FieldBatchNorm(hidden, activation="elu"),
        snn.InvariantPool(hidden, "avg"),
    )


class Tokens(nn.Module):
    def forward(self, x):
        return x.flatten(2).transpose(1, 2)


def ported():
    hidden = FieldType("C4", 2)
    wide = FieldType("C4", 33, "trivial") + hidden
    return snn.Sequential(
        snn.PatchEmbedding(FieldType("C4", 2, "trivial"), wide, 2),
        snn.FieldBatchNorm(wide, activation="leaky_relu(0.2)"),
        SteerableConv(wide, hidden, 3, padding="same", padding_mode="reflect"),
        snn.FieldActivation(hidden, "gelu"),
        *(Tokens(), snn.FieldLayerNorm(hidden), snn.Linear(hidden, hidden)),
    )


def named(name, **options):
    return lambda: sf.models.create(name, 3, 2, width=0.1, **options)


NETWORKS = {
    "classifier": classifier,
    "vectors": vectors,
    "others": others,
    "head": head,
    "ported": ported,
    "compact": named("compact64", pose="learned"),
    "residual": lambda: sf.SANAIN(named("cifar10")()),
    "dense": lambda: sf.SANAIN(named("unet")(), output="dense"),
    "volumes": lambda: sf.SANAIN(named("compact3d32")()),
    "spectrum": lambda: nn.Sequential(snn.LogSpectrum()),
    "mellin": lambda: nn.Sequential(snn.FourierMellin()),
}
QUICK = [
    ("classifier", False),
    ("vectors", False),
    ("others", False),
    ("ported", False),
    ("head", False),
    ("head", True),
]


def cases(names):
    """Each network with each exporter. The older one has no Fourier transform."""
    return [
        pytest.param(name, dynamo, marks=[] if (name, dynamo) in QUICK else pytest.mark.full)
        for name in names
        for dynamo in ([True] if name in ("spectrum", "mellin") else [False, True])
    ]


@torch.no_grad()
def trained(net):
    for name, tensor in net.state_dict().items():
        if name.endswith(("running_var", "norm.weight")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("running_mean", "bias")):
            tensor.normal_(0, 0.3)
    return net.eval()


@pytest.mark.parametrize(("name", "dynamo"), cases(NETWORKS))
def test_the_file_computes_the_network(tmp_path, name, dynamo):
    net, size = trained(NETWORKS[name]()), (9, 10, 12) if name == "volumes" else (10, 12)
    run = exported(net, torch.randn(2, 2, *size), tmp_path, dynamo, free_axes=[0])
    x = torch.randn(3, 2, *size)
    assert relative_error(run(x), net(x)) < 1e-4


@pytest.mark.parametrize(("name", "dynamo"), cases(["classifier", "head", "dense", "spectrum"]))
def test_free_sides_may_be_odd_or_even(tmp_path, name, dynamo):
    net = trained(NETWORKS[name]())
    run = exported(net, torch.randn(2, 2, 32, 40), tmp_path, dynamo, free_axes=[0, 2, 3])
    for size in [(32, 40), (35, 22), (3, 9)]:
        x = torch.randn(1, 2, *size)
        assert relative_error(run(x), net(x)) < 1e-4


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_basis_that_is_expanded_from_its_factors(tmp_path, monkeypatch, dynamo):
    monkeypatch.setattr("sanain_fast.reference.steerable_conv.MAX_DENSE_SIZE", 0)
    fields = FieldType("C4", 2)
    net, x = SteerableConv(fields, fields, 3).eval(), torch.randn(2, 8, 5, 5)
    assert relative_error(exported(net, x, tmp_path, dynamo)(x), net(x)) < 1e-4
