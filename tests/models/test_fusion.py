import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.models import EarlyFusion, LateFusion, net_k
from sanain_fast.nn import FourierMellin, LogSpectrum
from sanain_fast.ops.core import backends
from sanain_fast.runs import backbones
from sanain_fast.runs.settings import Settings


@pytest.mark.parametrize("transform", [None, FourierMellin()])
def test_each_fusion_joins_the_input_and_its_spectrum(transform):
    x, same = torch.rand(2, 3, 6, 7), nn.Identity()
    spectrum = (transform or LogSpectrum())(x)
    both = torch.cat([x, spectrum], 1)
    assert_close(EarlyFusion(same, transform=transform)(x), both)
    assert_close(LateFusion(same, same, transform=transform)(x), both.flatten(1))
    added = LateFusion(same, same, nn.Tanh(), "add", transform=transform)
    assert_close(added(x), (x + spectrum).flatten(1).tanh())


def test_addition_needs_streams_of_one_shape():
    x, streams = torch.rand(2, 1, 6, 6), (nn.Identity(), nn.AdaptiveAvgPool2d(1))  # they broadcast
    assert LateFusion(*streams)(x).shape == (2, 37)
    with pytest.raises(ValueError, match=r"one shape.*\[2, 1, 6, 6\].*\[2, 1, 1, 1\]"):
        LateFusion(*streams, mode="add")(x)


@pytest.mark.parametrize(
    ("fusion", "inputs", "streams", "joined"),
    [(None, 1, 1, 1), ("early", 2, 1, 1), ("concat", 1, 2, 2), ("add", 1, 2, 1)],
)
def test_net_k_has_the_papers_layers(fusion, inputs, streams, joined):
    model = net_k(2, 3, filters=4, fusion=fusion)
    convolutions = streams * (4 * (9 * inputs + 1) + 4 * (9 * 4 + 1))
    head = 32 * (joined * 4 * 34 * 34 + 1) + 10 * 33
    assert sum(each.numel() for each in model.parameters()) == convolutions + head
    model(torch.rand(3, 1, 38, 38)).square().sum().backward()
    assert all(each.grad.any() for each in model.parameters())


@pytest.mark.parametrize(("depth", "size", "pool"), [(18, 3, False), (1, 38, False), (4, 3, True)])
def test_the_largest_networks_that_fit(depth, size, pool):
    assert net_k(depth, size, max_pool=pool)(torch.rand(1, 1, 38, 38)).shape == (1, 10)
    with pytest.raises(ValueError, match=f"depth {depth + 1} is too large.*the most is {depth}"):
        net_k(depth + 1, size, max_pool=pool)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: net_k(1, 9, input_shape=(1, 20, 8)), "kernel_size 9 is too large.*20×8"),
        (lambda: net_k(10**12), "the most is 18"),
        (lambda: net_k(0), "depth must be at least 1"),
        (lambda: net_k(fusion="late"), "fusion must be one of"),
        (lambda: net_k(input_shape=(38, 38)), "input_shape must be"),
        (lambda: LateFusion(nn.Identity(), nn.Identity(), mode="sum"), "mode must be one of"),
        (lambda: EarlyFusion(len), "backbone must be a torch.nn.Module"),
    ],
)
def test_bad_arguments(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()


@pytest.mark.parametrize("size", [12, 13])
@pytest.mark.parametrize(
    ("fusion", "spectrum"), [("early", "log"), ("concat", "log"), ("add", "log"), ("add", "mellin")]
)
def test_sanain_with_a_spectrum_keeps_quarter_turns_exact(fusion, spectrum, size):
    settings = Settings(backbone="small", fusion=fusion, spectrum=spectrum)
    model = sf.SANAIN(backbones.create(settings, (1, size, size), 3), scaling="crossed")
    optimizer, x = torch.optim.Adam(model.parameters(), 0.01), torch.rand(4, 1, size, size)
    with backends.record() as calls:
        for _ in range(3):
            optimizer.zero_grad()
            model(x, torch.tensor([0, 1, 2, 0])).loss.backward()
            optimizer.step()
    assert calls["steerable_conv", "native"]
    logits = model.eval()(x)
    assert not torch.allclose(model(x.flip(3)), logits, rtol=0, atol=1e-4)
    for turns in (1, 2, 3):
        assert_close(model(x.rot90(turns, (2, 3))), logits, rtol=0, atol=1e-5)
