"""Layers fuse inside a user's own `forward`, whatever it does between them."""

import inspect
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sanain_fast as sf
from sanain_fast.fusion import kinds
from tests.harness import relative_error, running_on
from tests.interop.pairs import assert_same_state, call, conv, same_masks, shaken, trained
from tests.interop.peers import E2CNN, ESCNN


class Scripted(nn.Module):
    """Runs `script(self, x)` on the result of a first convolution."""

    def __init__(self, script, peer=ESCNN, p=0.0):
        super().__init__()
        self.script, self.wrap = script, peer.GeometricTensor
        self.in_type = types = peer.regular(peer.plane(4), 2)
        self.first, self.conv = (conv(types, types, padding=1, bias=False) for _ in range(2))
        self.norm, self.other_norm = peer.InnerBatchNorm(types), peer.InnerBatchNorm(types)
        self.relu_, self.elu = peer.ReLU(types, inplace=True), peer.ELU(types)
        self.elu_ = peer.ELU(types, inplace=True)
        self.dropout_, self.pool = (
            peer.PointwiseDropout(types, p, True),
            peer.PointwiseMaxPool(types, 2),
        )
        self.branch = peer.SequentialModule(
            conv(types, types, padding=1), peer.InnerBatchNorm(types)
        )
        self.norm_first = peer.SequentialModule(self.norm, self.elu, self.conv, self.elu)
        self.restrict = peer.RestrictionModule(types, 2)
        self.weaker_relu = peer.ReLU(self.restrict.out_type)

    def forward(self, x, scale=1.0):
        return self.script(self, self.first(self.wrap(scale * x, self.in_type)))


def outcome(model, x):
    y = call(model, x := x.clone().requires_grad_())
    leaves = [x, *trained(model).values()]
    grads = torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True)
    return y, torch.cat([grad.flatten() for grad in grads])


def assert_same_script(script, **options):
    model, x = shaken(Scripted(script, **options)), torch.randn(3, 8, 4, 6)
    fast = sf.accelerate(model)
    for training in (False, True):
        with running_on("native"):
            found = outcome(fast.train(training), x)
        with same_masks(model):
            assert max(map(relative_error, found, outcome(model.train(training), x))) < 1e-4
        assert_same_state(fast, model)


def residual(m, x):
    out = m.other_norm(m.conv(m.relu_(m.norm(x))))
    out += x
    return m.pool(m.relu_(out))


def launches(script, training=True, **options):
    """Return our kernels and torch's activations, in the order in which a call runs them."""
    model = sf.accelerate(Scripted(script, **options)).train(training)
    with torch.profiler.profile(record_shapes=True) as profile, running_on("native"):
        call(model, torch.randn(3, 8, 4, 6))
    large = (e.name for e in profile.events() if [3, 8, 4, 6] in e.input_shapes[:1])
    names = (name.partition("::")[2].strip("_") for name in large)
    wanted = ("relu", "elu", "add")
    return [n.removesuffix("_native") for n in names if n.endswith("_native") or n in wanted]


@pytest.mark.parametrize(
    ("script", "options", "expected"),
    [
        (residual, {}, ["norm_conv", "field_norm_act"]),
        (residual, dict(peer=E2CNN), ["norm_conv", "field_norm_act"]),
        (lambda m, x: m.elu(x + m.branch(x)), {}, ["steerable_conv", "field_norm_act"]),
        (lambda m, x: m.pool(m.relu_(x)), {}, ["field_norm_act"]),
        (lambda m, x: m.conv(m.dropout_(m.relu_(m.norm(x)))), {}, ["norm_conv"]),
        (lambda m, x: m.conv(m.dropout_(m.norm(x))), dict(p=0.5, training=False), ["norm_conv"]),
        (lambda m, x: m.dropout_(m.elu(m.norm(x))), dict(p=0.5), ["field_norm_act", "dropout"]),
        (lambda m, x: m.relu_(y) if (y := m.norm(x)).shape[0] else y, {}, ["field_norm_act"]),
    ],
)
def test_what_shares_a_call(monkeypatch, script, options, expected):
    with monkeypatch.context() as as_on_a_gpu:
        as_on_a_gpu.setattr(kinds, "setting", lambda: None)
        assert launches(script, **options) == ["steerable_conv", *expected]
    assert_same_script(script, **{key: options[key] for key in options.keys() - {"training"}})


def used_twice(m, x):
    y = m.norm(x)
    return m.conv(m.elu(y)) + m.conv(y) + y


def never_used(m, x):
    m.norm(x)
    return x


def one_norm_called_twice(m, x):
    first, second = m.norm(x), m.norm(m.conv(x))
    return m.conv(second) + first


def aliased_by_an_inplace_layer(m, x):
    y = m.norm(x)
    weaker, before = m.restrict(y), y + x
    m.elu_(y)
    return weaker.tensor + before.tensor + m.weaker_relu(weaker).tensor


def in_another_mode(m, x):
    with torch.no_grad():
        constant = m.norm(x)
    y = m.other_norm(x)
    with torch.no_grad():
        y.tensor.sum()
    return m.elu(constant + y)


def with_its_norm_frozen(m, x):
    y = m.norm.eval()(x)
    m.norm.train(m.training)
    return m.relu_(y)


def on_other_parameters(m, x):
    doubled = {name: 2 * value for name, value in m.norm.named_parameters()}
    return m.relu_(torch.func.functional_call(m.norm, doubled, x))


def checkpointed(m, x):
    def block(y):
        return m.elu(m.other_norm(m.conv(y)) + y).tensor

    return checkpoint(block, m.norm(x), use_reentrant=False)


def checkpointed_sequence(m, x):
    return checkpoint(m.norm_first, x, use_reentrant=False)


def rewrapped(m, x):
    y = m.norm(x)
    y.tensor = y.tensor * 2
    return m.relu_(y)


@pytest.mark.parametrize(
    "script",
    [
        used_twice,
        never_used,
        one_norm_called_twice,
        aliased_by_an_inplace_layer,
        in_another_mode,
        with_its_norm_frozen,
        on_other_parameters,
        checkpointed,
        checkpointed_sequence,
        rewrapped,
    ],
)
def test_awkward_uses(script):
    assert_same_script(script)


def random_script(seed):
    """Any steps on any earlier results, with overwriting that only `no_grad` allows."""

    def script(m, x):
        rng, known = random.Random(seed), [x]
        layers = [m.norm, m.other_norm, m.relu_, m.elu, m.elu_, m.conv, m.branch, m.dropout_]
        for _ in range(12):
            a, b = rng.choice(known[-3:]), rng.choice(known)
            if (step := rng.randrange(len(layers) + 4)) < len(layers):
                known.append(layers[step](a))
            elif step == len(layers):
                known.append(a + b)
            elif step == len(layers) + 1:
                a += b
            elif step == len(layers) + 2:
                b.tensor.mul_(0.5)
            elif len(known) > 1:
                known.remove(b)
        return torch.stack([each.tensor for each in known])

    return script


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_random_scripts(mode):
    model, x = shaken(Scripted(None, p=0.3)), torch.randn(2, 8, 3, 3)
    fast = sf.accelerate(model)
    for seed in range(40):
        for each in (model, fast):
            each.train(seed % 3 > 0).script = random_script(seed)
        with mode(), same_masks(model):
            assert relative_error(call(fast, x), call(model, x)) < 1e-4, seed
    assert_same_state(fast, model)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
def test_a_checkpoint_repeats_the_dropout(reentrant, inplace):
    def part(m, x):
        return m.dropout_(m.conv(m.in_type(x))).tensor

    model = Scripted(lambda m, x: part(m, x.tensor))
    model.dropout_ = ESCNN.PointwiseDropout(model.in_type, 0.5, inplace)
    fast, x = sf.accelerate(model), torch.randn(2, 8, 3, 3)
    grads = []
    for script in (
        model.script,
        lambda m, x: checkpoint(part, m, x.tensor, use_reentrant=reentrant),
    ):
        fast.script = script
        call(fast, leaf := x.clone().requires_grad_()).sum().backward()
        grads.append(leaf.grad)
    assert relative_error(*grads) < 1e-5


def test_nothing_of_ours_outlives_the_call():
    def keeps(m, x):
        m.kept = m.norm(x)
        return m.conv(m.kept)

    fast = sf.accelerate(Scripted(keeps))
    y = fast(torch.randn(2, 8, 3, 3))
    assert type(y) is type(fast.kept) is ESCNN.GeometricTensor
    assert vars(y).keys() == vars(fast.kept).keys() == {"tensor", "type", "coords"}
    assert list(inspect.signature(fast.forward).parameters) == ["x", "scale"]


def test_an_interrupted_call_leaves_nothing_waiting():
    def interrupted(m, x):
        m.norm(x)
        raise KeyboardInterrupt

    fast, x = sf.accelerate(Scripted(interrupted)), torch.randn(2, 8, 3, 3)
    with pytest.raises(KeyboardInterrupt):
        fast(x)
    assert type(fast.first(fast.in_type(x))) is ESCNN.GeometricTensor
