"""A plan is made once, and is never stale."""

import copy
import gc
import pickle
import random
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

import sanain_fast as sf
from sanain_fast.fusion.plan import Plan
from sanain_fast.nn import (
    Downsample,
    FieldActivation,
    FieldBatchNorm,
    FieldDropout,
    FieldType,
    Residual,
    Sequential,
    SteerableConv,
)
from sanain_fast.ops.core import backends
from tests.fusion import networks
from tests.fusion.networks import python_calls, trained
from tests.harness import relative_error

C4 = FieldType("C4", 2)


@pytest.mark.parametrize(
    "build", [networks.named, networks.own, lambda: sf.accelerate(networks.in_escnn())]
)
@torch.no_grad()
def test_a_warm_inference_makes_few_python_calls(build):
    model, x = build().eval(), torch.randn(1, 3, 32, 32)
    with backends.record() as ops:
        model(x)
    assert ops["steerable_conv", "native"] == 16
    with python_calls() as calls:
        model(x)
    assert 0 < len(calls) <= 150


def test_training_and_evaluating_in_turn_plans_each_once(monkeypatch):
    model, x, plans = networks.own(0.1), torch.randn(2, 3, 8, 8), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    make = Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda *given: plans.append(1) or make(*given))
    for _ in range(3):
        model.train()(x).sum().backward()
        optimizer.step()
        with torch.no_grad():
            model.eval()(x)
    assert len(plans) == 2


def conv():
    return SteerableConv(C4, C4, 3, padding=1)


def any_layer(rng):
    return rng.choice(
        [
            conv,
            lambda: FieldBatchNorm(C4, activation=rng.choice([None, "relu"])),
            lambda: FieldActivation(C4, "elu"),
            lambda: FieldDropout(C4, 0.0),
            lambda: Residual(nn.Sequential(conv(), FieldBatchNorm(C4))),
            lambda: Residual(conv(), conv(), exit=FieldBatchNorm(C4)),
            nn.Tanh,
        ]
    )()


class Tripled(nn.Module):
    def forward(self, x):
        return 3 * x


def one_by_one(module, x, *second):
    """What a model computes, from its attributes as they are now, with no plan at all."""
    if type(module) in (Sequential, nn.Sequential):
        y = x
        for layer in module:
            y = one_by_one(layer, y)
    elif isinstance(module, Residual):
        other = x if module.shortcut is None else one_by_one(module.shortcut, x)
        y = one_by_one(module.branch, x)
        y = y + other if module.exit is None else one_by_one(module.exit, y, other)
    elif isinstance(module, SteerableConv):
        for hook in module._forward_pre_hooks.values():
            hook(module, (x,))
        y = sf.ops.steerable_conv(x, module.weight, module.bias, *module._options())
    elif isinstance(module, FieldBatchNorm):
        norm = module.norm
        stored = (None, None) if norm.training else (norm.running_mean, norm.running_var)
        options = dict(field=C4.field, normalize=True, eps=norm.eps, activation=module._activation)
        y, _ = sf.ops.field_norm_act(x, norm.weight, norm.bias, *stored, *second, **options)
    elif isinstance(module, FieldActivation):
        y = nn.functional.elu(x)
    else:
        y = x if isinstance(module, FieldDropout) else module.forward(x)
    for hook in module._forward_hooks.values():
        y = hook(module, (x,), y)
    return y


def edit_weights(rng, model):
    """The edits that any model takes, ours or escnn's."""
    owner, name, parameter = rng.choice(
        [(m, n, p) for m in model.modules() for n, p in m.named_parameters(recurse=False)]
    )
    other = parameter.detach() + 0.3 * torch.randn_like(parameter)
    norms = [m for m in model.modules() if hasattr(m, "running_var")]
    edits = [
        lambda: parameter.data.copy_(other),  # torch's version counter misses this
        lambda: setattr(parameter, "data", other),
        lambda: setattr(parameter, "data", torch.stack([other, other], -1)[..., 0]),
        lambda: setattr(owner, name, nn.Parameter(other)),
        lambda: torch.utils.swap_tensors(parameter, nn.Parameter(other)),
        lambda: norms and rng.choice(norms).running_var.data.mul_(1.5),
        lambda: norms and setattr(rng.choice(norms), "eps", rng.random()),
        lambda: norms and rng.choice(norms).train(rng.random() < 0.5),
        lambda: model.train(rng.random() < 0.2),
        lambda: model.eval(),
    ]
    rng.choice(edits)()


def edit_layers(rng, model, hooks):
    some = rng.choice([m for m in model.modules() if hasattr(m, "_memo")])
    sequence = rng.choice([m for m in model.modules() if type(m) in (Sequential, nn.Sequential)])
    convs = [m for m in model.modules() if type(m) is SteerableConv and "weight" in m._parameters]
    blocks = [m for m in model.modules() if isinstance(m, Residual)]
    like = next(model.parameters())
    edits = [
        lambda: hooks.append(some.register_forward_hook(lambda _, x, y: y.sin())),
        lambda: hooks and hooks.pop().remove(),
        lambda: sequence.insert(0, any_layer(rng).to(like).train(model.training)),
        lambda: sequence.append(any_layer(rng).to(like).train(model.training)),
        lambda: len(sequence) > 2 and sequence.__setitem__(1, any_layer(rng).to(like)),
        lambda: len(sequence) > 4 and sequence.pop(1),
        lambda: blocks and setattr(rng.choice(blocks), "shortcut", conv().to(like)),
        lambda: convs and setattr(rng.choice(convs), "bias", None),
        lambda: convs and prune.random_unstructured(rng.choice(convs), "weight", 0.5),
        lambda: convs and parametrize.register_parametrization(convs[0], "weight", Tripled()),
    ]
    rng.choice(edits)()


@pytest.mark.parametrize("seed", range(12))
def test_no_edit_leaves_a_stale_plan(seed):
    rng, hooks, size, dtype = random.Random(seed), [], (2, 6, 6), torch.float32
    model = trained(Sequential(conv(), *(any_layer(rng) for _ in range(4))))
    for _ in range(40):
        choice = rng.random()
        if choice < 0.5:
            edit_weights(rng, model)
        elif choice < 0.8:
            edit_layers(rng, model, hooks)
        elif choice < 0.9:
            size = rng.choices([1, 2, 5, 6], k=3)
        else:
            model.to(dtype := rng.choice([torch.float32, torch.float64]))
        x = torch.randn(size[0] + 1, C4.channels, *size[1:], dtype=dtype)
        with torch.no_grad(), sf.use_backend("reference"):
            expected = one_by_one(model, x)
        with torch.set_grad_enabled(rng.random() < 0.3):
            found = model(x).detach()
        assert found.dtype == dtype and relative_error(found, expected) < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_no_edit_leaves_an_accelerated_model_a_stale_plan(seed):
    model = trained(networks.in_escnn(0.03, turns=4))
    for module in model.modules():
        if hasattr(module, "p"):
            module.p = 0.0
    pair, rng, size, chained = [model, sf.accelerate(model)], random.Random(seed), 8, 0
    hooks = []
    for step in range(25):
        choice, place = rng.random(), rng.randrange(1, 7)
        size = rng.choice([size, size, 5, 8])
        for each in pair:
            torch.manual_seed(step)
            if choice < 0.75:
                edit_weights(random.Random(100 * seed + step), each)
            elif choice < 0.9:
                layer = each.blocks[place].bn2
                hooks.append(layer.register_forward_hook(lambda _, x, y: y + y))
            else:
                each.blocks[place].relu2 = each.blocks[place].dropout
        for module in model.modules():  # escnn itself would go on with its stored filters
            if hasattr(module, "expand_parameters") and not module.training:
                module.train().eval()
        x = torch.randn(2, 3, size, size)
        with torch.no_grad(), backends.record() as ops:
            assert relative_error(pair[1](x), model(x)) < 1e-4
        chained += ops["steerable_conv", "native"] > 0
    assert chained > 10


def test_a_parametrised_norm_is_read_at_each_call():
    norm = FieldBatchNorm(C4)
    model, x = trained(Sequential(conv(), norm)), torch.randn(2, C4.channels, 4, 4)
    parametrize.register_parametrization(norm.norm, "weight", Tripled())
    for _ in range(2):
        norm.norm.parametrizations.weight.original.data.normal_()
        with torch.no_grad():
            assert relative_error(model(x), one_by_one(model, x)) < 1e-5


def test_a_weight_that_a_subclass_computes_is_read_at_each_call():
    class Standardised(SteerableConv):
        @property
        def weight(self):
            return (raw := self._parameters["weight"]) / raw.norm()

    layer, x = conv(), torch.randn(2, C4.channels, 4, 4)
    layer.__class__ = Standardised
    for _ in range(2):
        layer._parameters["weight"].data.normal_()
        with torch.no_grad():
            assert relative_error(layer(x), one_by_one(layer, x)) < 1e-5


def test_a_global_hook_sees_every_layer():
    model, x, seen = Sequential(conv(), Downsample(C4)), torch.randn(1, C4.channels, 4, 4), []
    model(x)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        model(x)
    assert seen == [*model, model]


def test_other_parameters_serve_one_call():
    model, x = trained(networks.own(0.1)), torch.randn(1, 3, 8, 8)
    other = trained(networks.own(0.1))
    with torch.no_grad():
        before = model(x)
        assert torch.func.functional_call(model, other.state_dict(), x).equal(other(x))
        assert model(x).equal(before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@torch.no_grad()
def test_a_copy_has_plans_of_its_own(duplicate):
    model, x = trained(networks.named(0.1)), torch.randn(1, 3, 8, 8)
    before = model(x)
    twin = duplicate(model)
    model.stem.weight.neg_()
    assert twin(x).equal(before) and not model(x).equal(before)


@torch.no_grad()
def test_a_plan_does_not_keep_its_model_alive():
    model = networks.named(0.1).eval()
    model(torch.randn(1, 3, 8, 8))
    alive = [weakref.ref(each) for each in (model, model.stem, model.classifier.weight)]
    gc.disable()
    try:
        del model
        assert [each() for each in alive] == [None] * 3
    finally:
        gc.enable()
