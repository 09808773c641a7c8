"""`sf.graphed` gives what the same model gives eagerly, whatever is done to it between calls."""

import copy
import io
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import sanain_fast as sf
from sanain_fast.fusion.replay.recording import Recording
from tests.interop.peers import ESCNN
from tests.interop.published import MODELS

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:graphed")]
WARM = 6  # steps, after which both passes are replayed


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.3))
        self.head, self.other = nn.Linear(6, 3), nn.Linear(6, 1)
        self.gain, self.gains, self.options = 1.0, [1.0], SimpleNamespace(gain=1.0)
        self.on_host, self.array = torch.tensor(1.0), np.ones(1)

    def forward(self, x, power=1):
        features = self.body(x)
        gain = self.gain * self.gains[0] * self.options.gain * float(self.array[0])
        y = self.head(features) ** power * gain * self.on_host
        # The gradient of "steep" is infinite, so it must not be followed unless it is used.
        return {"y": y, "steep": (self.other(features) * 0).sqrt(), "best": y.argmax(1)}


def batch(size=5):
    return torch.randn(size, 4, device="cuda")


def step(model, *inputs, loss=lambda outputs: outputs["y"].square().sum()):
    """Return all that a training step gives or changes."""
    outputs = model(*inputs or [batch()])
    model.zero_grad()
    loss(outputs).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter -= 0.01 * parameter.grad
    return outputs, [each.grad for each in model.parameters()], copy.deepcopy(model.state_dict())


def steps(model, count=WARM):
    return [step(model) for _ in range(count)]


@pytest.fixture
def replays(monkeypatch):
    """Counts the forward passes that are replayed."""
    count, call = [], Recording.__call__
    monkeypatch.setattr(Recording, "__call__", lambda *args: count.append(1) or call(*args))
    return count


def assert_same(script, build=Net, **tolerances):
    """Run a script on a plain model and on a graphed one, and compare what it returns."""
    found = []
    for wrap in (lambda model: model, sf.graphed):
        torch.manual_seed(0)
        random.seed(0)
        found.append(script(wrap(build().cuda())))
    assert_close(found[1], found[0], **tolerances)


def test_a_warm_step_is_two_graphs_and_their_copies(gpu):
    model, x = sf.graphed(Net().cuda()), batch()
    steps(model)
    seed = torch.ones(5, 3, device="cuda")
    model.zero_grad()
    with gpu.watching() as seen:
        model(x)["y"].backward(seed)
    assert (seen.launches.count("graph"), len(seen.launches), seen.waits) == (2, 8, 0)


def test_outputs_and_gradients_that_are_kept_stay_as_they_were(replays):
    assert_same(lambda model: steps(model, 10))
    assert len(replays) == 7


def doubled(tensor):
    tensor.data.mul_(2)


EDITS = {
    "weights through .data": lambda m: doubled(m.head.weight),
    "a weight's memory": lambda m: setattr(m.head.weight, "data", m.head.weight.data * 2),
    "a parameter": lambda m: setattr(m.head, "bias", nn.Parameter(torch.ones(3, device="cuda"))),
    "a layer": lambda m: m.body.__setitem__(2, nn.ReLU()),
    "a buffer": lambda m: setattr(m.body[1], "running_mean", torch.ones(6, device="cuda")),
    "a state_dict": lambda m: m.load_state_dict(Net().state_dict()),
    "a move and back": lambda m: m.cpu().cuda(),
    "freezing": lambda m: m.body.requires_grad_(False),
    "eval()": lambda m: m.eval(),
    "one layer's eval()": lambda m: m.body[1].eval(),
    "an option": lambda m: setattr(m.body[3], "p", 0.0),
    "a number": lambda m: setattr(m, "gain", 2.0),
    "a list": lambda m: m.gains.__setitem__(0, 2.0),
    "an object": lambda m: setattr(m.options, "gain", 2.0),
    "a tensor on the host": lambda m: m.on_host.fill_(2),
    "an array": lambda m: m.array.fill(2),
    "a weight's hook": lambda m: m.head.weight.register_hook(lambda grad: 3 * grad),
    "the model's hook": lambda m: m.register_forward_pre_hook(lambda _, args: 2 * args[0]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_takes_effect_at_once_and_replays_go_on(edit, replays):
    def script(model):
        before = steps(model)
        EDITS[edit](model)
        after = steps(model)
        replays.clear()
        return before, after, step(model)

    assert_same(script)
    assert replays


def test_a_layers_hook_is_called_until_it_is_removed(replays):
    def script(model):
        seen = steps(model)
        with model.head.register_forward_hook(lambda *args: seen.append(args[2].detach())):
            steps(model)
        replays.clear()
        return seen, steps(model)

    with pytest.warns(UserWarning, match="hooks of its layers"):
        assert_same(script)
    assert replays


def test_modes_shapes_and_arguments_may_take_turns(replays):
    modes = torch.no_grad, torch.inference_mode, lambda: torch.autocast("cuda", torch.float16)

    def script(model):
        found = []
        for _ in range(WARM):
            found += [step(model.train(), batch(size)) for size in (5, 2)]
            found.append(model(batch(), power=2)["y"].detach())
            for mode in modes:
                with mode():
                    found.append(model.eval()(batch())["y"].detach())
        return found

    assert_same(script)
    assert len(replays) == 6 * 3


def test_shapes_without_end_run_eagerly(replays):
    assert_same(lambda model: [step(model, batch(2 + n // 4)) for n in range(32)])
    assert len(replays) == 4


def test_autocast_casts_the_present_weights(replays):
    def script(model):
        found = []
        for _ in range(WARM + 1):
            with torch.autocast("cuda", torch.float16):
                y = model(batch())["y"]
            found.append((y, *torch.autograd.grad(y.float().sum(), model.head.weight)))
            doubled(model.head.weight)
        return found

    assert_same(script)
    assert replays


def test_two_passes_before_a_backward_and_gradients_that_add_up(replays):
    def script(model):
        steps(model)
        for _ in range(3):
            first, second = model(batch())["y"], model(batch())["y"]
            with torch.no_grad():
                model(batch())
            model(batch())  # which is never differentiated
            first.sum().backward(retain_graph=True)
            model(batch())["y"].sum().backward()
            (first * second).sum().backward()
        return [each.grad for each in model.parameters()], model.state_dict()

    assert_same(script)
    assert len(replays) == 3 + 3


def test_each_choice_of_outputs_has_its_own_backward_pass(replays):
    losses = [lambda found: found["y"].sum(), lambda found: found["steep"].sum()]

    def script(model):
        found = []
        for number in range(2 * WARM):
            model.zero_grad()
            losses[number % 2](model(batch())).backward()
            found.append([each.grad for each in model.parameters()])
        return found

    assert_same(script, equal_nan=True)
    assert len(replays) == 2 * WARM - 3


def test_gradients_to_the_input_and_of_gradients(replays):
    def script(model):
        found = []
        for _ in range(WARM):
            y = model(x := batch().requires_grad_())["y"]
            (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
            model(batch().requires_grad_())
            (y.sum() + slope.square().sum()).backward()
            found.append((slope, x.grad, model.head.weight.grad.clone()))
        return found

    assert_same(script, rtol=1e-4, atol=1e-4)
    assert len(replays) == WARM - 1


def test_a_weight_that_changes_before_the_backward_pass_is_an_error():
    model = sf.graphed(Net().cuda())
    steps(model)
    y = model(batch())["y"]
    model.head.weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def when_capturing(model, x):
    if torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize()  # torch reports no such wait, so it breaks the capture
    return x


def counting(model, x):
    model.gain += 0.1
    return x


def waiting_backward(model, x):
    x = x * model.other.bias
    x.register_hook(lambda grad: grad * grad.sum().item())
    return x


OBSTACLES = {
    "waits for the device": lambda model, x: x * x.max().item(),
    "capture failed": when_capturing,
    "random numbers on the host": lambda model, x: x * random.random(),
    "changes its attributes": counting,
    "changes its input": lambda model, x: x.relu_(),
    "checkpointing": lambda m, x: checkpoint(torch.sin, x * m.other.bias, use_reentrant=False),
    "uses activation": lambda m, x: checkpoint(torch.sin, x * m.other.bias, use_reentrant=True),
    "its own parameter": lambda model, x: x * model.listed[0],
    "in its backward pass": waiting_backward,
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_what_cannot_be_replayed_runs_eagerly_with_one_notice(cause):
    class Awkward(Net):
        def __init__(self):
            super().__init__()
            self.listed = [self.other.bias]

        def forward(self, x):
            return super().forward(OBSTACLES[cause](self, x))

    with pytest.warns(
        UserWarning, match=f"Awkward runs without a CUDA graph, since.*{cause}"
    ) as seen:
        assert_same(lambda model: steps(model, 8), Awkward)
    assert len(seen) == 1


@pytest.mark.parametrize(("maps", "cause"), [(8, "out of memory"), (12, "too little memory")])
def test_a_graph_that_does_not_fit_leaves_the_model_eager(gpu, replays, maps, cause):
    model, x = sf.graphed(nn.Sequential(*[nn.Tanh()] * 8)), torch.ones(2**14, device="cuda")
    x.requires_grad_()
    with gpu.memory_limit(maps * x.nbytes), pytest.warns(UserWarning, match=cause):
        for _ in range(WARM):
            model(x)
    assert not replays


def test_a_copy_or_a_pickle_has_its_own_weights_and_graphs(replays):
    def script(model):
        steps(model)
        twin = copy.deepcopy(model)
        torch.save(model.cpu(), file := io.BytesIO())
        file.seek(0)
        loaded = torch.load(file, weights_only=False).cuda()
        doubled(model.head.weight)
        return steps(twin), steps(loaded)

    assert_same(script)
    assert len(replays) == 3 * 3


def test_sanain(replays):
    def script(model):
        images = torch.randn(WARM + 1, 3, 1, 8, 8, device="cuda")
        target = torch.tensor([0, 1, 1], device="cuda")
        found = [step(model, x, target, loss=lambda each: each.loss) for x in images]
        with torch.no_grad():
            return found, [model.eval()(x) for x in images]

    assert_same(script, lambda: sf.SANAIN(sf.models.create("compact64", 2, 1, width=0.1)))
    assert len(replays) == 2 * 4


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_published_models(name, replays):
    pytest.importorskip(MODELS[name].peer.name)

    def script(model):
        # Each is aligned, as a graph's copy is. cuDNN takes another algorithm for one that is not.
        inputs = [torch.randn(case.small, device="cuda") for _ in range(WARM + 1)]
        found = [step(model, x, loss=lambda y: y.square().mean()) for x in inputs]
        model.eval()
        with torch.no_grad():
            for x in inputs:
                found.append(model(x))
                for parameter in model.parameters():
                    parameter.data.mul_(0.9)
        return found

    case = MODELS[name]
    original = case.build(8)
    assert_same(script, lambda: sf.accelerate(original))
    assert len(replays) == 2 * 4


def test_typed_tensors_go_in_and_out(replays):
    pytest.importorskip("escnn")
    enn, space = ESCNN, ESCNN.plane(4)
    fields = enn.FieldType(space, [space.regular_repr])
    original = enn.SequentialModule(enn.R2Conv(fields, fields, 3), enn.InnerBatchNorm(fields))

    def script(model):
        inputs = torch.randn(WARM, 2, 4, 5, 5, device="cuda")
        outputs = [model(model.in_type(x)) for x in inputs[:1]]
        with torch.no_grad():
            outputs += [model(model.in_type(x)) for x in inputs]
        assert {(type(y), y.type) for y in outputs} == {(enn.GeometricTensor, model.out_type)}
        return [y.tensor for y in outputs]

    assert_same(script, lambda: sf.accelerate(original))
    assert len(replays) == 3


def test_a_default_device_does_not_stop_the_replays(replays):
    with torch.device("cuda"):
        assert_same(steps)
    assert replays


@pytest.mark.parametrize("wrap", [lambda model: model, sf.graphed], ids=["eager", "graphed"])
@pytest.mark.filterwarnings("ignore:graphed")
def test_a_layer_that_is_left_to_escnn_follows_its_weights(wrap):
    escnn = pytest.importorskip("escnn")
    enn, space = ESCNN, escnn.gspaces.no_base_space(escnn.group.cyclic_group(4))
    fields = enn.FieldType(space, [space.regular_repr])
    model = wrap(sf.accelerate(enn.Linear(fields, fields, bias=False)).cuda().eval())
    x = model.in_type(batch())
    with torch.no_grad():
        before = [model(x).tensor for _ in range(WARM)][-1]
        doubled(model.weights)
        assert_close(model(x).tensor, 2 * before)
