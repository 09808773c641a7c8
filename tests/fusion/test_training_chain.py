"""Layers whose forward pass is one call of the C++ kernels, and whose backward pass is another."""

import copy
import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sanain_fast as sf
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.kinds import setting
from sanain_fast.fusion.plan import Plan
from sanain_fast.models.residual import wide_block
from sanain_fast.nn import FieldActivation, FieldBatchNorm, FieldType, Sequential
from sanain_fast.nn.pose_head import PoseHead
from sanain_fast.ops.native.program import Program
from tests.fusion.networks import named, python_calls, trained
from tests.fusion.test_chain import C8, conv, random_branches, random_network
from tests.harness import TOLERANCE, poisoned, relative_error, running_on


def small():
    layers = conv(), FieldBatchNorm(C8, activation="elu", pool="avg"), wide_block(C8, C8, False)
    return trained(Sequential(*layers)).train().double()


def image(*shape, dtype=torch.float64):
    return torch.randn(*shape or (2, C8.channels, 6, 7), dtype=dtype).requires_grad_()


def outcome(net, x, loss=lambda y: y.sin().sum()):
    """The result, every gradient, and the buffers after the step."""
    x = x.detach().requires_grad_(x.requires_grad)
    y = net(x)
    wanted = [each for each in (x, *net.parameters()) if each.requires_grad]
    grads = torch.autograd.grad(loss(y), wanted) if wanted else ()
    return y, torch.cat([y.new_ones(1), *map(torch.flatten, grads)]), *net.buffers()


def assert_matches_reference(net, x, tolerance=None, **options):
    with sf.use_backend("reference"):
        expected = outcome(copy.deepcopy(net).double(), x.double(), **options)
    with poisoned():
        found = outcome(net, x, **options)
    for mine, true in zip(found, expected, strict=True):
        assert relative_error(mine.double(), true.double()) < (tolerance or TOLERANCE[x.dtype][1])


def vary(net, x, rng):
    """Freeze some parameters and some norms."""
    net.train()
    for module in net.modules():
        if isinstance(module, FieldBatchNorm):
            module.train(rng.random() < 0.8)
            module.norm.momentum = rng.choice([0.1, 0.5, None])
    share = rng.choice([1, 1, 0.5])
    for parameter in net.parameters():
        parameter.requires_grad_(rng.random() < share)
    x = torch.cat([x, torch.randn_like(x), torch.randn_like(x)]) if len(x) < 3 else x
    return net.double(), x.double().requires_grad_(rng.random() < 0.7)


@pytest.mark.parametrize("seed", range(32))
@pytest.mark.parametrize("draw", [random_network, random_branches])
def test_random_networks_match_the_reference(threads, programs, draw, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 3, 5]))
    net, x = vary(*draw(rng), rng)
    learns = any(each.requires_grad for each in (x, *net.parameters()))
    with sf.use_backend("native"):
        assert_matches_reference(net, x, 1e-8)
    assert len(programs) == 1 + learns


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fields", [C8, FieldType("SO2", 2, max_frequency=2), FieldType("O", 1)])
def test_every_variant_and_type_matches_the_reference(variant, programs, fields, dtype):
    norms = [FieldBatchNorm(fields, activation="elu", pool=pool) for pool in (None, "avg")]
    layers = [conv(fields, fields), norms[0], conv(fields, fields), norms[1], conv(fields, fields)]
    x = image(3, fields.channels, *[5, 9, 22][fields.group != "O" :], dtype=dtype)
    assert_matches_reference(trained(Sequential(*layers)).train(), x)
    assert len(programs) == 2


@pytest.mark.parametrize("name", ["compact64", "affnist", "cifar10", "imagenet", "unet", "unet3d"])
def test_the_named_backbones_train_as_one_chain_inside_sanain(programs, name):
    backbone = sf.models.create(name, 3, 2, width=0.05 if name == "imagenet" else 0.25)
    dense, size = "unet" in name, [8, 9, 10] if name == "unet3d" else [32, 33]
    model = sf.SANAIN(trained(backbone), output="dense" if dense else "vector").train().double()
    x, eps = image(2, 2, *size), torch.rand(2, 2, dtype=torch.float64)
    target = torch.randint(3, (2, *size) if dense else (2,))

    def grads(each):
        return torch.autograd.grad(each(x, target, eps).loss, [*each.parameters()])

    with sf.use_backend("reference"):
        expected = grads(copy.deepcopy(model))
    with running_on("native") as calls, poisoned():
        found = grads(model)
    assert len(programs) == 2 and calls["_copy_scales", "native"] == 1
    assert calls["_loss_terms", "native"] == 1
    assert relative_error(*(torch.cat([*map(torch.flatten, g)]) for g in (found, expected))) < 1e-8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [(1, 1), (5, 7), (47, 53)])
def test_a_pose_head_joins_the_chain(variant, threads, programs, chains, size, dtype):
    threads(3)
    net, x = Sequential(conv(), PoseHead(C8, 3, True)), image(3, C8.channels, *size, dtype=dtype)
    assert_matches_reference(net, x)
    assert [[call.function for call in each].count("plane_means") for each in programs] == [1, 1]
    with torch.no_grad(), poisoned(), running_on("native") as calls:
        found = net(x)
    assert len(chains) == calls["_pose_sum", "native"] == 1
    assert relative_error(found, net(x)) < TOLERANCE[dtype][0]


def test_a_convolution_takes_the_sums_of_the_norms_around_it(programs):
    net = Sequential(conv(), FieldBatchNorm(C8, activation="relu"), conv())
    net(image(2, C8.channels, 6, 7, dtype=torch.float32)).sum().backward()
    forward, backward = ([call.function for call in calls] for calls in programs)
    assert "field_norm_act" not in forward
    summed = [call.arguments[3] for call in programs[1] if call.function == "field_norm_act"]
    assert summed.count(True) == 1 and backward.count("conv") == 2


def test_a_large_mean_costs_the_statistics_no_precision(variant):
    net = Sequential(conv(), FieldBatchNorm(C8, momentum=1.0))
    nn.init.constant_(net[0].bias, 3000)
    x = torch.randn(4, C8.channels, 40, 41)
    net(x)
    with torch.no_grad():
        fields = net[0](x).double().unflatten(1, (3, 8)).transpose(0, 1).flatten(1)
    assert relative_error(net[1].norm.running_var.double(), fields.var(1)) < 1e-5


@pytest.mark.parametrize("count", [2, 64])
def test_results_repeat_exactly_and_are_right_with_any_threads(threads, count):
    threads(count)
    net, x = small(), image(5, C8.channels, 26, 21)
    first, second = (outcome(copy.deepcopy(net), x) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert_matches_reference(net, x)


def test_the_arena_holds_little_more_than_the_maps_that_are_kept(monkeypatch):
    sizes = []
    monkeypatch.setattr(Program, "run", lambda self, arena, *rest: sizes.append(arena.nbytes))
    layers = [each for _ in range(6) for each in (conv(), FieldBatchNorm(C8, activation="relu"))]
    x = torch.randn(2, C8.channels, 32, 32)
    Sequential(*layers)(x).sum().backward()
    assert sizes[0] == sizes[1] and 6 * x.nbytes < sizes[0] < 7.1 * x.nbytes


def test_a_retained_graph_gives_the_same_gradients_again(programs):
    net, x = small(), image()
    loss = net(x).sin().sum()
    wanted = [x, *net.parameters()]
    grads = [torch.autograd.grad(loss, wanted, retain_graph=kept) for kept in (True, True, False)]
    assert len(programs) == 4
    assert all(map(torch.equal, grads[0], grads[1])) and all(map(torch.equal, grads[0], grads[2]))
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_several_passes_can_be_under_way_at_once():
    net, inputs = small().eval(), [image() for _ in range(4)]
    alone = [torch.autograd.grad(net(x).sin().sum(), x)[0] for x in inputs]
    together = torch.autograd.grad(sum(net(x).sin().sum() for x in inputs), inputs)
    with ThreadPoolExecutor(4) as pool:
        threaded = pool.map(lambda x: torch.autograd.grad(net(x).sin().sum(), x)[0], inputs)
    assert all(map(torch.equal, alone, together)) and all(map(torch.equal, alone, threaded))


def test_a_layer_that_is_used_twice_gets_both_gradients_and_both_batches():
    shared = conv(), FieldBatchNorm(C8, activation="elu")
    net = Sequential(*shared, *shared).double()
    assert_matches_reference(net, image())
    assert shared[1].norm.num_batches_tracked == 2


def test_a_result_without_a_gradient_gives_its_own_layers_none(programs):
    first, second, graph = conv().double(), conv().double(), Graph()
    results = [graph.call(first, 0), graph.call(second, 0)]
    x = image()
    used, _ = Plan(graph, results).run([x], setting())
    used.sum().backward()
    assert len(programs) == 2 and second.weight.grad is None
    with sf.use_backend("reference"):
        expected = torch.autograd.grad(first(x).sum(), [x, first.weight])
    assert all(map(torch.allclose, [x.grad, first.weight.grad], expected))


def test_second_derivatives_match_and_move_the_statistics_once(programs):
    def penalty(net):
        (grad,) = torch.autograd.grad(net(x).sin().sum(), x, create_graph=True)
        return *torch.autograd.grad(grad.square().sum(), net[0].weight), *net.buffers()

    net, x = small(), image()
    with sf.use_backend("reference"):
        expected = penalty(copy.deepcopy(net))
    assert all(map(torch.allclose, penalty(net), expected)) and programs


def test_gradients_may_be_batched_negated_or_without_memory():
    net, x = small(), image()
    y = net(x)
    seeds = torch.randn(2, *y.shape, dtype=y.dtype)

    def grad(seed, **options):
        return torch.autograd.grad(y, x, seed, retain_graph=True, **options)[0]

    assert torch.allclose(grad(seeds, is_grads_batched=True), torch.stack([*map(grad, seeds)]))
    assert torch.allclose(grad(torch._neg_view(seeds[0])), -grad(seeds[0]))
    assert not grad(torch._efficientzerotensor(y.shape, dtype=y.dtype)).any()


@pytest.mark.parametrize("edited", ["input", "weight", "statistics"])
def test_an_edit_between_the_passes_is_refused(edited):
    net, x = small().eval(), image() * 1
    loss = net(x).sum()
    if edited == "statistics":
        net.train()(x)
    else:
        (x if edited == "input" else net[0].weight).detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_result_may_be_overwritten():
    assert_matches_reference(small(), image(), loss=lambda y: y.mul_(2).sin().sum())


def test_edits_take_effect_at_the_next_step():
    net, x = small(), image()
    edits = [
        lambda: net[0].weight.data.mul_(2),
        lambda: net[0].weight.requires_grad_(False),
        lambda: net[1].eval(),
        lambda: setattr(net[0].weight, "data", net[0].weight.data.mT.contiguous().mT),
        lambda: net.append(FieldActivation(C8, "tanh")),
        lambda: net[1].register_forward_hook(lambda module, inputs, y: 3 * y),
    ]
    for edit in edits:
        outcome(net, x)
        edit()
        assert_matches_reference(net, x)
    assert_matches_reference(net.float(), x.float())


def test_parameters_can_be_swapped_after_a_step():
    (net, other), x = (small(), small()), image()
    expected = outcome(other, x)[0].detach()
    outcome(net, x)
    for mine, theirs in zip(net.parameters(), other.parameters(), strict=True):
        torch.utils.swap_tensors(mine, theirs)
    assert torch.equal(net(x), expected)


def test_a_checkpoint_runs_eagerly(programs):
    net, x = small().eval(), image()
    (found,) = torch.autograd.grad(checkpoint(net, x, use_reentrant=False).sin().sum(), x)
    assert not programs
    assert torch.allclose(found, torch.autograd.grad(net(x).sin().sum(), x)[0])


def test_the_recorded_passes_keep_no_tensor_of_the_model():
    net = small()
    outcome(net, image())
    weight = weakref.ref(net[0].weight)
    del net
    gc.collect()
    assert weight() is None


def test_a_warm_step_takes_few_python_calls():
    net, x = named(), torch.randn(2, 3, 16, 16)
    net(x).sum().backward()
    with python_calls() as calls:
        net(x).sum().backward()
    assert len(calls) < 150
