import pytest
import torch
from escnn import nn as enn
from escnn.group import directsum
from torch import nn

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.interop.pairs import (
    accelerated,
    assert_same,
    assert_same_call,
    fields,
    routes,
    shaken,
    space,
)
from tests.interop.peers import E2CNN, ESCNN

REGULAR, MIXED = fields("C4", "rr"), fields("C4", "rtrrt")
SO2, IRREPS = space("SO2"), [(0,), (1,), (2,)]


def block(types=REGULAR, pool=None):
    pool = pool or enn.PointwiseMaxPool(types, 2)
    return enn.SequentialModule(enn.InnerBatchNorm(types), enn.ELU(types, inplace=True), pool)


@pytest.mark.parametrize("norm", [enn.InnerBatchNorm, enn.IIDBatchNorm2d])
@pytest.mark.parametrize(
    "options",
    [{}, dict(affine=False, eps=0.1), dict(momentum=None), dict(track_running_stats=False)],
)
def test_norms(norm, options):
    layer = norm(MIXED, **options)
    fast, _ = accelerated(layer, 5, 3)
    assert routes(fast) == ["kernel"]
    assert_same(fast, layer, 3 * torch.randn(2, MIXED.size, 2, 2) - 1)


@pytest.mark.parametrize(("size", "window"), [((6, 4), 2), ((7, 4), 2), ((7, 4), (3, 2))])
@pytest.mark.parametrize("pool", [enn.PointwiseMaxPool, enn.PointwiseAvgPool])
def test_norm_activation_and_pool_are_one_call(pool, size, window):
    """At size 7 a window of 2 drops the last row, as escnn's does."""
    fast, ran = accelerated(block(pool=pool(REGULAR, window, 2)), *size)
    assert routes(fast) == ["fused"] * 3
    assert ran == {"field_norm_act": 1} | ({"_pool": 1} if (size[0], window) == (7, 2) else {})


@pytest.mark.parametrize(
    "build",
    [
        lambda: enn.LeakyReLU(REGULAR),
        lambda: enn.LeakyReLU(REGULAR, 0.2, inplace=True),
        lambda: enn.PointwiseNonLinearity(REGULAR, "p_tanh"),
        lambda: enn.PointwiseNonLinearity(REGULAR, "p_sigmoid"),
    ],
)
def test_every_pointwise_function_joins_its_norm(build):
    fast, ran = accelerated(enn.SequentialModule(enn.InnerBatchNorm(REGULAR), build()), 5, 6)
    assert routes(fast) == ["fused"] * 2 and ran == {"field_norm_act": 1}


def test_fusion_crosses_nested_and_torch_containers():
    norm, *rest = block()
    model = nn.Sequential(enn.SequentialModule(norm), nn.Sequential(*rest))
    model.in_type = REGULAR
    fast, ran = accelerated(model, 4, 4)
    assert ran == {"field_norm_act": 1}
    assert fast.acceleration_report[0].note == "0.0 + 1.0 + 1.1"


def test_ties_send_the_gradient_where_escnn_does():
    model = enn.SequentialModule(enn.PointwiseMaxPool(MIXED, 2), enn.GroupPooling(MIXED))
    fast = sf.accelerate(model)
    assert routes(fast) == ["kernel", "kernel"]
    assert_same_call(fast, model, torch.randint(2, (2, MIXED.size, 4, 6)).float())


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (lambda: enn.FourierELU(SO2, 2, IRREPS, N=7), "field_norm_act"),
        (lambda: enn.FourierELU(SO2, 2, IRREPS[:1], N=4), "field_norm_act"),
        (lambda: enn.FourierELU(SO2, 2, IRREPS, N=8, normalize=False), "_fourier_act"),
        (lambda: enn.FourierELU(SO2, 2, IRREPS, N=8, out_irreps=[(0,)]), "_fourier_act"),
        (lambda: enn.FourierELU(SO2, 2, IRREPS, N=16, type="rand", seed=0), "_fourier_act"),
        (lambda: enn.FourierPointwise(SO2, 2, IRREPS, N=8, function="p_tanh"), "_fourier_act"),
        (lambda: enn.QuotientFourierELU(SO2, 2, 2, IRREPS, N=8), "_fourier_act"),
    ],
)
def test_fourier_nonlinearities(build, op):
    layer = build()
    fast, ran = accelerated(enn.SequentialModule(enn.IIDBatchNorm2d(layer.in_type), layer), 3, 5)
    assert routes(fast) == ["fused"] * 2 and ran == {op: 1, "_channel_moments": 0}
    assert_same_call(fast[1], layer, torch.randn(2, layer.in_type.size, 3, 2))


def test_uniform_gates():
    group = SO2.fibergroup
    field = directsum([group.irrep(m) for m in (0, 0, 0, 1, 0, 2)])
    assert accelerated(enn.GatedNonLinearityUniform(SO2.type(field, field)), 3, 4)[1] == {
        "_block_act": 1
    }


def test_a_scale_for_each_irrep_reaches_a_fourier_nonlinearity():
    layer = enn.FourierELU(SO2, 2, IRREPS, N=8)
    _, ran = accelerated(enn.SequentialModule(enn.GNormBatchNorm(layer.in_type), layer), 3, 5)
    assert ran["_fourier_act"] == 1


@pytest.mark.parametrize("peer", [ESCNN, E2CNN], ids=repr)
@pytest.mark.parametrize(
    ("name", "arguments", "op"),
    [
        ("PointwiseMaxPool", (3, 2, 1), "_pool"),
        ("PointwiseMaxPool", ((2, 3), 1, 0, 2), "_pool"),
        ("PointwiseMaxPool", (3, 3, 1, 1, True), "_pool"),
        ("PointwiseAvgPool", (3, (1, 2), 1), "_pool"),
        ("PointwiseMaxPoolAntialiased", (2,), "_pool"),
        ("PointwiseMaxPoolAntialiased", (3, 2, 1), "_pool"),
        ("PointwiseAvgPoolAntialiased", (0.66, 2), "_pool"),
        ("NormMaxPool", (3, 2, 1), "_block_act"),
        ("R2Upsampling", (2,), "upsample"),
        ("R2Upsampling", (3, None, "nearest"), "upsample"),
        ("R2Upsampling", (None, (9, 11), "bilinear", True), "upsample"),
    ],
)
def test_pools_and_upsampling(peer, name, arguments, op):
    regular, trivial = peer.regular(peer.plane(4), 1), peer.trivial(peer.plane(4), 1)
    _, ran = accelerated(getattr(peer, name)(regular + trivial + regular, *arguments), 7, 8)
    assert ran == {op: 1}


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (lambda cube: enn.PointwiseAvgPoolAntialiased3D(cube, 0.66, (2, 1, 3), (2, 0, 1)), "_pool"),
        (lambda cube: enn.PointwiseMaxPoolAntialiased3D(cube, 2, padding=(0, 1, 0)), "_pool"),
        (lambda cube: enn.PointwiseMaxPool3D(cube, 3, 2, 1), "_pool"),
        (lambda cube: enn.PointwiseAvgPool3D(cube, 3, 1, 1), "_pool"),
        (lambda cube: enn.R3Upsampling(cube, 2), "upsample"),
    ],
)
def test_pools_of_volumes(build, op):
    assert accelerated(build(fields("O", "tt")), 5, 6, 7)[1] == {op: 1}


class Doubled(enn.ReLU):
    def forward(self, input):
        return super().forward(input) * 2.0


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: enn.ELU(REGULAR, alpha=0.5), "alpha=1"),
        (lambda: enn.PointwiseAdaptiveAvgPool(REGULAR, 2), "one call to torch"),
        (lambda: Doubled(REGULAR), "overrides forward"),
        (lambda: enn.ConcatenatedNonLinearity(REGULAR), "no kernel"),
        (lambda: enn.PointwiseAvgPool(REGULAR, (4, 2)), "square window"),
        (lambda: enn.R2Upsampling(REGULAR, 1.5), "whole scale_factor"),
    ],
)
def test_other_layers_stay_in_escnn_and_say_why(build, reason):
    layer = build()
    fast, _ = accelerated(enn.SequentialModule(enn.IIDBatchNorm2d(layer.in_type), layer), 6, 6)
    assert routes(fast) == ["kernel", "escnn"]
    assert reason in fast.acceleration_report[1].note


def test_a_norm_that_mixes_channels_is_left():
    (row,) = sf.accelerate(enn.GNormBatchNorm(REGULAR)).acceleration_report
    assert row.route == "escnn" and "mixes channels" in row.note


def test_an_inplace_activation_still_overwrites_the_callers_tensor():
    model = enn.SequentialModule(enn.ReLU(REGULAR, inplace=True), enn.PointwiseAvgPool(REGULAR, 2))
    x = torch.randn(1, REGULAR.size, 4, 4)
    sf.accelerate(model)(REGULAR(x))
    assert x.min() == 0


def test_a_hook_sees_what_it_saw_in_escnn():
    model, seen = shaken(block()), []
    fast = sf.accelerate(model)
    x = REGULAR(torch.randn(2, REGULAR.size, 4, 4))
    for each in (model, fast):
        each[0].register_forward_hook(lambda _, __, y: seen.append(y.tensor.clone()))
        each(x)
    torch.testing.assert_close(*seen)


def test_torchs_own_norm_keeps_its_say():
    model = shaken(block())
    fast = sf.accelerate(model)
    for each in (model, fast):
        next(each[0].children()).eval()
    x = torch.randn(2, REGULAR.size, 4, 4)
    assert_same_call(fast, model, x)

    synchronised = nn.SyncBatchNorm.convert_sync_batchnorm(fast).eval()
    with backends.record() as calls:
        synchronised[0](REGULAR(x))
    assert not calls
