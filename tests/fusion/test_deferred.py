"""An accelerated model runs as chains, whatever its own `forward` does between the layers."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.fusion import networks
from tests.fusion.networks import trained
from tests.harness import TOLERANCE, poisoned, relative_error
from tests.interop.pairs import assert_same_state, call
from tests.interop.peers import E2CNN, ESCNN
from tests.interop.test_own_forward import Scripted, outcome, random_script, residual


def assert_same(script, **options):
    model, x = trained(Scripted(script, **options)).train().eval(), torch.randn(2, 8, 4, 6)
    fast = sf.accelerate(model)
    for _ in range(2):
        with torch.no_grad(), poisoned():
            assert relative_error(call(fast, x), call(model, x)) < 1e-5


@pytest.fixture(scope="module")
def pair():
    model = trained(networks.in_escnn(0.1, turns=4)).train().eval()
    return model, sf.accelerate(model)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_residual_network_is_one_chain_and_expands_no_filter(pair, chains, mode):
    (model, fast), x, expansions = pair, torch.randn(3, 3, 9, 8), []
    fast = sf.accelerate(fast)
    for layer in fast.modules():
        if hasattr(layer, "basisexpansion"):
            layer.basisexpansion.register_forward_hook(lambda *_: expansions.append(1))
    with mode(), sf.use_backend("native"):
        assert relative_error(fast.train().eval()(x), model(x)) < 1e-5
    assert len(chains) == 1 and not expansions
    assert not any(name.endswith("filter") for name, _ in fast.named_buffers())


def test_it_compiles_to_one_graph():
    model, x = trained(Scripted(residual)).train().eval(), torch.randn(2, 8, 4, 6)
    fast = sf.accelerate(model)
    with torch.no_grad():
        found = torch.compile(fast, fullgraph=True, backend="eager")(x).tensor
    assert relative_error(found, model(x).tensor) < 1e-5


@pytest.mark.parametrize("peer", [ESCNN, E2CNN])
def test_a_block_is_two_calls_of_a_chain(chains, peer):
    assert_same(lambda m, x: m.relu_(m.other_norm(m.conv(m.relu_(m.norm(x)))) + x), peer=peer)
    assert [sum(count for _, count in legs) for legs in chains] == [2, 2]


def with_weights_that_then_change(m, x):
    """As the target network of BYOL is moved once it has been called."""
    y = m.norm(m.conv(x))
    for tensor in (m.conv.weights, m.first.weights, *m.norm.parameters()):
        tensor.data.mul_(1.5)
    m.conv.train().eval(), m.first.train().eval()
    return y + m.conv(x)


def with_an_input_that_then_changes(m, x):
    y = m.conv(mine := m.wrap(x.tensor + 1, x.type))
    mine.tensor.zero_()
    return y


def with_a_skip_read_later(m, x):
    y = m.conv(m.elu(x))
    return m.conv(y).tensor * y.tensor + x.tensor


def with_a_norm_that_then_trains(m, x):
    y = m.norm(x)
    z = m.norm.train()(m.conv(x))
    return m.norm.eval()(y + z)


def with_two_batches(m, x):
    y, z = m.conv(x), m.conv(m.wrap(torch.ones(1, 8, 3, 3), x.type))
    return y.tensor.sum() + z.tensor


def with_gradients_after_all(m, x):
    with torch.enable_grad():
        y = m.conv(m.norm(x))
    assert y.tensor.requires_grad
    return y


def on_another_thread(m, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.no_grad()(lambda: m.elu(m.conv(x)).tensor)).result()


@pytest.mark.parametrize(
    "script",
    [
        residual,
        with_weights_that_then_change,
        with_an_input_that_then_changes,
        with_a_skip_read_later,
        with_a_norm_that_then_trains,
        with_two_batches,
        with_gradients_after_all,
        on_another_thread,
    ],
)
def test_awkward_uses(chains, script):
    assert_same(script)
    assert chains


def test_random_scripts(chains):
    model, x = trained(Scripted(None, p=0.3)).train().eval(), torch.randn(2, 8, 3, 3)
    fast = sf.accelerate(model)
    for seed in 2 * [*range(60)]:
        model.script = fast.script = random_script(seed)
        with torch.no_grad(), poisoned():
            assert relative_error(fast(x), model(x)) < 1e-4, seed
    assert len(chains) >= 120


def test_no_convolution_runs_twice():
    fast = sf.accelerate(Scripted(with_a_skip_read_later)).eval()
    with torch.no_grad(), backends.record() as calls:
        fast(torch.randn(1, 8, 4, 4))
    assert calls["steerable_conv", "native"] == 3


@torch.no_grad()
def test_autocast_reaches_only_the_layers_in_its_block():
    def lowered_once(m, x):
        with torch.autocast("cpu"):
            y = m.conv(x)
        assert (x.tensor.dtype, y.tensor.dtype) == (torch.float32, torch.bfloat16)
        return y

    model, x = Scripted(lowered_once).eval(), torch.randn(2, 8, 4, 6)
    assert (
        relative_error(call(sf.accelerate(model), x), call(model, x)) < TOLERANCE[torch.bfloat16][0]
    )


def test_python_threads_may_share_a_model(pair):
    model, fast = pair
    inputs = [torch.randn(1 + n % 3, 3, 8 + n % 4, 8) for n in range(12)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(torch.inference_mode()(fast), inputs))
    assert all(relative_error(y, model(x)) < 1e-5 for x, y in zip(inputs, found, strict=True))


@torch.no_grad()
def test_the_copies_of_the_weights_go_when_training_resumes(pair):
    fast = sf.accelerate(pair[0])
    fast(torch.randn(1, 3, 8, 8))
    assert copy.deepcopy(fast.blocks[0]._slot).frozen is None
    weight = weakref.ref(fast.blocks[0]._slot.frozen.steps[0].weight)
    fast.train()
    gc.collect()
    assert weight() is None


def assert_trains_alike(script):
    model, x = trained(Scripted(script)).train(), torch.randn(3, 8, 4, 6)
    fast = sf.accelerate(model)
    with poisoned(), sf.use_backend("native"):
        found = outcome(fast, x)
    assert max(map(relative_error, found, outcome(model, x))) < 1e-4
    assert_same_state(fast, model)


def convolutions(calls):
    return sum(call.function == "conv" for call in calls)


def test_a_block_trains_as_one_chain(programs):
    assert_trains_alike(lambda m, x: m.elu(m.branch(residual(m, x))))
    assert len(programs) == 2 and convolutions(programs[0]) == 2


def test_a_first_layer_joins_the_training_chain(programs):
    image, fields = ESCNN.trivial(space := ESCNN.plane(4), 1), ESCNN.regular(space, 2)
    model = ESCNN.SequentialModule(ESCNN.conv(image, fields, 3), ESCNN.InnerBatchNorm(fields))
    x = ESCNN.GeometricTensor(torch.randn(2, 1, 8, 8), image)
    fast = sf.accelerate(model)
    with sf.use_backend("native"):
        assert relative_error(fast(x).tensor, model(x).tensor) < 1e-5
    assert [*map(convolutions, programs)] == [1]


def test_no_convolution_runs_twice_in_training(programs):
    def read_later(m, x):
        y = m.norm(m.conv(x))
        return m.conv(m.elu(y)).tensor * y.tensor

    assert_trains_alike(read_later)
    assert [*map(convolutions, programs[:2])] == [2, 0] and len(programs) == 4


def test_a_waiting_step_keeps_the_weights_that_it_was_called_with(programs):
    def edited(m, x):
        y = m.conv(m.norm(m.conv(x)))
        for tensor in (m.conv.weights, *m.norm.parameters()):
            tensor.data.mul_(1.5)
        return y

    model, x = trained(Scripted(edited)).train(), torch.randn(3, 8, 4, 6)
    fast = sf.accelerate(model)
    with sf.use_backend("native"):
        assert relative_error(call(fast, x), call(model, x)) < 1e-5
    assert len(programs) == 1
