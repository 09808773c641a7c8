"""Layers that run as one call of the C++ kernels, where no gradient is wanted."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import sanain_fast as sf
from sanain_fast.models.residual import bottleneck, wide_block
from sanain_fast.models.unet import Level
from sanain_fast.nn import (
    Downsample,
    FieldActivation,
    FieldBatchNorm,
    FieldType,
    Sequential,
    SteerableConv,
)
from sanain_fast.ops.core.extension import native
from tests.fusion.networks import trained
from tests.harness import TOLERANCE, poisoned, relative_error

C8 = FieldType("C8", 3)


def calls(chains):
    return [sum(count for _, count in legs) for legs in chains]


def assert_matches_reference(net, x, precision=None):
    with sf.use_backend("reference"):
        expected = copy.deepcopy(net).double()(x.double())
    with torch.no_grad(), poisoned():
        found = net(x)
    assert found.dtype == (precision or x.dtype)
    assert relative_error(found, expected) < TOLERANCE[found.dtype][0]


def conv(source=C8, target=C8):
    return SteerableConv(source, target, 3, padding=1)


def random_network(rng):
    group = rng.choice(["C8", "C8", "D2", "C3", "SO2", "O"])
    cutoff = 2 if group == "SO2" else None

    def fields():
        if rng.random() < 0.2:
            return FieldType(group, rng.randint(1, 5), "trivial")
        counts = [1, 2] if group == "O" else [1, 2, 4, 6, 18]
        return FieldType(group, rng.choice(counts), max_frequency=cutoff)

    def layer(source):
        activation = rng.choice(["relu", "elu"])
        pool = rng.choice(["avg"] if source.max_frequency else ["avg", "max"])
        kind = rng.choice(["conv"] * 3 + ["norm"] * 2 + ["activation", "pool"])
        if kind == "conv":
            target = fields()
            regular = "trivial" not in (source.kind, target.kind)
            groups = 2 if regular and source.count % 2 == target.count % 2 == 0 else 1
            geometry = 3, rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 2]), 1, rng.random() < 0.5
            return SteerableConv(source, target, *geometry, groups=rng.choice([1, groups]))
        if kind == "norm":
            options = dict(activation=rng.choice([activation, None]), pool=rng.choice([pool, None]))
            return FieldBatchNorm(source, affine=rng.random() < 0.8, **options)
        return Downsample(source, pool) if kind == "pool" else FieldActivation(source, activation)

    layers = [layer(fields())]
    while len(layers) < 6:
        layers.append(layer(layers[-1].out_type))
    sides = [1, 2, 5, 8, 12] if group == "O" else [1, 2, 7, 12, 24, 36, 37]
    size = rng.choices(sides, k=3 if group == "O" else 2)
    x = torch.randn(rng.choice([1, 2, 3, 9, 17]), layers[0].in_type.channels, *size)
    return trained(Sequential(*layers)), x


@pytest.mark.parametrize("seed", range(32))
def test_random_networks_match_the_reference(variant, threads, chains, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 2, 3, 5]))
    net, x = random_network(rng)
    dtype = rng.choice([torch.float32] * 3 + [torch.float64, torch.bfloat16])
    assert_matches_reference(net.double() if dtype == torch.float64 else net, x.to(dtype))
    assert len(chains) == 1


def random_branches(rng):
    """Blocks with sums, between fields of any kind and number."""
    group = rng.choice(["C8", "C8", "D2", "C3", "SO2"])

    def fields():
        if rng.random() < 0.4:
            return FieldType(group, rng.choice([1, 3, 8, 12, 17]), "trivial")
        return FieldType(group, rng.randint(1, 4), max_frequency=2 if group == "SO2" else None)

    def block(source, target, depth):
        kind = rng.choice([wide_block, wide_block, bottleneck, Level][: 4 if depth else 3])
        if kind is not Level:
            return kind(source, target, halve=depth > 0 and rng.random() < 0.3)
        skip = [] if source == target else [conv(source, target)]
        return Level([Downsample(source), block(source, target, depth - 1)], skip, target)

    types = [fields()]
    while len(types) < 4:
        types.append(rng.choice([types[-1], fields(), fields()]))
    layers = []
    for source, target in pairwise(types):
        after = [FieldBatchNorm(target), FieldActivation(target, "elu"), Downsample(target)]
        layers += [block(source, target, 1), *rng.sample(after, rng.randint(0, 2))]
    size = rng.choices([1, 5, 8, 12, 19], k=2)
    return trained(Sequential(*layers)), torch.randn(
        rng.choice([1, 3, 9]), types[0].channels, *size
    )


@pytest.mark.parametrize("seed", range(32))
def test_random_branches_match_the_layers_one_by_one(threads, chains, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 3]))
    net, x = random_branches(rng)
    net, x = net.double(), x.double()
    expected = net(x)
    assert not chains
    for backend in ("auto", "native"):  # the first leaves some 1×1 layers out of the chain
        chains.clear()
        with torch.no_grad(), poisoned(), sf.use_backend(backend):
            assert relative_error(net(x), expected) < TOLERANCE[torch.float64][0]
    assert len(chains) == 1


@pytest.mark.parametrize(
    "target", [FieldType("C8", count, "trivial") for count in (3, 12, 16)] + [FieldType("C8", 2)]
)
def test_a_sum_joins_its_convolution_whatever_the_fields(chains, target):
    net = trained(Sequential(wide_block(C8, target, halve=False)))
    assert_matches_reference(net, torch.randn(2, C8.channels, 6, 7))
    assert calls(chains) == [4]  # the first norm, and three convolutions


def norm_with(index, value):
    return lambda given: (*given[:index], value, *given[index + 1 :])


@pytest.mark.parametrize(
    ("method", "index", "value", "message"),
    [
        ("steerable_conv", 0, 7, "an earlier map"),
        ("steerable_conv", 1, 0, "a residual must have"),
        ("steerable_conv", 3, 2, "groups must divide"),
        ("steerable_conv", 7, [1, 9, 9], "size must follow"),
        ("steerable_conv", 9, torch.zeros(3, 3, 1), "a weight must be"),
        ("steerable_conv", 9, torch.zeros(3, 4, 99), "channels that its weight"),
        ("steerable_conv", 10, torch.zeros(5), "one number a channel or a field"),
        ("steerable_conv", 11, [1.0], "one number a channel or a field"),
        ("steerable_conv", 13, norm_with(0, torch.zeros(2)), "one number a field"),
        ("steerable_conv", 14, 1, "pools only even sizes"),
        ("field_norm_act", 1, 0, "a residual must have"),
        ("field_norm_act", 2, 7, "whole fields"),
        ("field_norm_act", 4, norm_with(5, (30, 0.0)), "known one"),
        ("field_norm_act", 4, norm_with(0, torch.zeros(2)), "one number a field"),
        ("field_norm_act", 4, norm_with(3, None), "come together"),
        ("field_norm_act", 5, torch.zeros(8, 8), "must fit the field"),
        ("field_norm_act", 7, 3, "known one"),
        ("upsample", 1, 1, "a skip must have"),
        ("place", 0, [0], "a new map"),
        ("place", 0, [1], "the shape of its map"),
        ("run", 2, [], "an entry for each convolution"),
    ],
)
def test_the_native_chain_refuses_what_does_not_fit(monkeypatch, method, index, value, message):
    def edited(self, *given):
        changed = value(given[index]) if callable(value) else value
        return getattr(original, method)(self, *given[:index], changed, *given[index + 1 :])

    original = native.Chain
    monkeypatch.setattr(native, "Chain", type("Edited", (original,), {method: edited}))
    lower = [SteerableConv(C8, C8, 3, 2, 1), FieldBatchNorm(C8), FieldBatchNorm(C8)]
    with torch.no_grad(), pytest.raises(ValueError, match=message):
        trained(Level(lower, [], C8))(torch.randn(2, C8.channels, 6, 6))


def test_the_native_chain_refuses_too_little_memory(monkeypatch):
    monkeypatch.setattr("sanain_fast.fusion.chain._memory", lambda *_: torch.empty(8))
    with torch.no_grad(), pytest.raises(ValueError, match="as large as `place` says"):
        Sequential(conv(), conv())(torch.randn(2, C8.channels, 6, 6))


@pytest.mark.parametrize("pool", ["avg", "max"])
@pytest.mark.parametrize(
    ("group", "fields", "shape", "workers"),
    [
        ("C8", (20, 7), (1, 62, 90), 1),  # pieces of rows
        ("C8", (2, 140), (3, 6, 4), 16),  # slabs and teams
        ("C4", (2, 3), (11, 2, 2), 1),  # several images a piece
        ("O", (3, 2), (1, 22, 14, 18), 3),  # pieces of slices and rows
    ],
)
def test_a_convolution_pools_its_own_pieces(
    variant, threads, chains, pool, group, fields, shape, workers
):
    threads(workers)
    source, target = (FieldType(group, count) for count in fields)
    net = Sequential(conv(source, target), FieldBatchNorm(target, activation="relu", pool=pool))
    assert_matches_reference(trained(net), torch.randn(shape[0], source.channels, *shape[1:]))
    assert calls(chains) == [1]


@pytest.mark.parametrize(
    ("layers", "side", "expected"),
    [
        ("norm activation conv norm activation pool", 8, 1),
        ("conv norm activation pool", 9, 2),  # a window of 3 would span two pieces
        ("norm activation pool conv", 8, 2),
        ("conv activation norm", 8, 2),
        ("conv activation norm conv pool pool", 8, 3),
    ],
)
def test_what_becomes_one_call(chains, layers, side, expected):
    kinds = dict(conv=conv, norm=FieldBatchNorm, activation=FieldActivation, pool=Downsample)
    net = trained(Sequential(*(kinds[name](C8) for name in layers.split())))
    assert_matches_reference(net, torch.randn(2, C8.channels, side, side))
    assert calls(chains) == [expected]


@pytest.mark.parametrize(
    ("batch", "legs"), [(33, [(1, 2), (4, 1)]), (2, [(1, 3)]), (3, [(0, 1)] * 3)]
)
def test_a_worker_takes_its_samples_through_the_layers(threads, chains, batch, legs):
    threads(2)
    net = trained(Sequential(conv(), conv(), Downsample(C8), conv()))
    assert_matches_reference(net, torch.randn(batch, C8.channels, 16, 16))
    assert chains == [legs]


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize(
    ("name", "size"),
    [("cifar10", (12, 10)), ("imagenet", (36, 33)), ("unet", (24, 19)), ("unet3d", (8, 9, 10))],
)
def test_a_network_with_branches_is_one_chain(threads, chains, name, size, batch):
    threads(2)
    net = trained(sf.models.create(name, 3, 2, width=0.1))
    assert_matches_reference(net, torch.randn(batch, 2, *size))
    assert len(chains) == 1


def test_autocast_lowers_the_whole_chain(chains):
    net, x = trained(sf.models.create("unet", 3, 1, width=0.5)), torch.randn(2, 1, 16, 18)
    with torch.autocast("cpu"):
        assert_matches_reference(net, x, torch.bfloat16)
        assert_matches_reference(trained(Sequential(Downsample(net[0].in_type))), x)
    assert len(chains) == 2


def test_every_edit_takes_effect(chains):
    norm = FieldBatchNorm(C8, activation="relu")
    net, x = trained(Sequential(conv(), norm, conv())), torch.randn(2, C8.channels, 6, 7)
    edits = [
        lambda: None,
        lambda: net[0].weight.data.neg_(),  # torch's version counter misses this
        lambda: norm.norm.running_var.data.mul_(3),
        lambda: setattr(norm.norm, "eps", 2.0),
        lambda: setattr(net[2], "weight", nn.Parameter(net[0].weight.detach().flip(0))),
        lambda: net.append(Downsample(C8)),
    ]
    for edit in edits:
        edit()
        assert_matches_reference(net, x)
    assert len(chains) == len(edits)


class Doubled(SteerableConv):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    layer = conv()
    layer.register_forward_hook(lambda module, inputs, output: output.tanh())
    return layer


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (nn.Tanh, [1, 1]),
        (hooked, [1, 1, 1]),  # when it is called, it is a chain of its own
        (lambda: Doubled(C8, C8, 3), [1, 1, 1]),
        (lambda: FieldBatchNorm(C8, 1e-5, 0.1, True, False), [1, 1]),
    ],
)
def test_any_other_layer_runs_between_two_chains(chains, other, expected):
    net = trained(Sequential(conv(), other(), nn.Identity(), conv()))
    assert_matches_reference(net, torch.randn(2, C8.channels, 6, 7))
    assert calls(chains) == expected


def test_a_hook_inside_a_block_sees_its_layer(chains):
    net, seen = trained(sf.models.create("cifar10", width=0.1)), []
    net.body[1].branch[1].register_forward_hook(lambda _, inputs, y: seen.append(y))
    assert_matches_reference(net, torch.randn(2, 3, 8, 8))
    assert len(chains) > 2 and relative_error(seen[1], seen[0]) < 1e-5


def test_a_hook_on_a_branch_sees_it():
    block, seen = wide_block(C8, C8, halve=False), []
    block.branch.register_forward_hook(lambda _, inputs, y: seen.append(y))
    y = block(x := torch.randn(2, C8.channels, 6, 6))
    assert y.equal(seen[0] + x)


def test_autograd_and_tracers_see_the_ops(chains):
    net, x = trained(Sequential(conv(), Downsample(C8))), torch.randn(2, C8.channels, 6, 6)
    other = torch.randn_like(x)
    expected = net(other)
    assert expected.requires_grad
    with torch.no_grad():
        assert make_fx(net)(x)(other).equal(expected)
        assert relative_error(torch.vmap(net)(other[None])[0], expected) < 1e-5
    assert not chains


@torch.no_grad()
def test_a_negated_view_is_read_as_negated():
    net, z = Sequential(conv()), torch.randn(1, C8.channels, 3, 3)
    assert net(torch._neg_view(z)).equal(net(-z))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(1, 5, 9, 9), ValueError, "must have 24 channels"),
        (torch.zeros(1, 24, 4, 9), ValueError, "smaller than the filter"),
        (torch.zeros(1, 24, 9, 9, 9), ValueError, "must have shape"),
        (torch.zeros(1, 24, 9, 9).double(), TypeError, "weight has dtype torch.float32"),
    ],
)
@torch.no_grad()
def test_bad_input_gets_the_layers_own_error(x, error, message):
    with pytest.raises(error, match=message):
        Sequential(SteerableConv(C8, C8, 3), SteerableConv(C8, C8, 3))(x)


def test_python_threads_may_share_a_model(chains):
    net = trained(sf.models.create("unet", 3, 1, width=0.5))
    inputs = [torch.randn(1 + n % 3, 1, 8 + n, 16) for n in range(12)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(torch.inference_mode()(net), inputs))
    assert len(chains) == len(inputs)
    assert all(relative_error(y, net(x)) < 1e-5 for x, y in zip(inputs, found, strict=True))
