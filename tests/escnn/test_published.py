"""The published kinds of model, made thin, with only the import changed."""

import copy
import cProfile
import pickle
import subprocess
import sys

import pytest
import torch
from torch.optim import swa_utils

import sanain_fast as sf
from sanain_fast.escnn import nn, transfer_weights
from sanain_fast.interop.catalogue import COVERED
from tests.escnn.libraries import BOTH, OURS, PUBLISHED, Initialising, launched, shaken
from tests.escnn.resnet18 import WIDTHS, ResNet18
from tests.harness import relative_error
from tests.manual import ROOT
from tests.nn.onnx_files import QUIET, exported


def each(names, *quick):
    """The others are left to `--full`."""
    marked = [pytest.param(name, marks=[pytest.mark.full] * (name not in quick)) for name in names]
    return pytest.mark.parametrize("name", marked)


def twin(name):
    """Return a model whose running statistics have moved, and an input."""
    case = PUBLISHED[name]
    model = shaken(case.build(8, OURS))
    model(torch.randn(case.small))
    return model, torch.randn(case.small)


def assert_same_after_transfer(theirs, ours, x):
    for model in theirs, ours:
        for layer in model.modules():
            if type(layer).__name__ == "PointwiseDropout":
                layer.p = 0.0
    with torch.no_grad():
        shaken(theirs)(torch.randn_like(x))
        transfer_weights(theirs, ours)
        for training in (False, True, False):
            assert relative_error(ours.train(training)(x), theirs.train(training)(x)) < 1e-4


def test_there_are_twelve():
    assert len(PUBLISHED) == 12


def test_they_train_and_unpickle_without_escnn(tmp_path):
    names = "WideResNet, escnn", "SO(3) ResNet", "gated SO(2) stack"
    paths = [tmp_path / f"{number}.pt" for number in range(len(names))]
    for name, path in zip(names, paths, strict=True):
        model, x = twin(name)
        y, calls = launched(model.eval(), x)
        torch.save((model, x, y.detach(), calls), path)
    command = [sys.executable, "-m", "tests.escnn.without_escnn", *paths]
    said = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert (said.count("unpickled"), said.count("trains")) == (3, 12)


@each(PUBLISHED, "gated SO(2) stack")
def test_outputs_match_once_the_weights_are_across(name):
    case = PUBLISHED[name]
    assert_same_after_transfer(*(case.build(8, lib) for lib in BOTH), torch.randn(case.small))


@each(WIDTHS, "C4")
def test_a_resnet_18_comes_across(name):
    models = (ResNet18(library, name, 2) for library in BOTH)
    assert_same_after_transfer(*models, torch.randn(2, 3, 65, 65))


@each(PUBLISHED, "gated SO(2) stack", "U-Net, escnn")
def test_a_step_makes_no_more_calls_than_under_accelerate(name, monkeypatch):
    for mixin in COVERED:  # or these thin layers would be left to escnn
        monkeypatch.setattr(mixin, "_least_work", 1, raising=False)
    case = PUBLISHED[name]
    x, models = torch.randn(case.small), (sf.accelerate(case.build(8)), case.build(8, OURS))
    theirs, ours = (launched(model, x)[1] for model in models)
    assert ours["norm_conv"] >= theirs["norm_conv"]
    assert 0 < ours.total() <= theirs.total()


def test_building_takes_a_thirtieth_of_escnns_python_calls():
    """Both have made their bases already, which is the part that does not grow with the width."""
    case, counts = PUBLISHED["C8 robot encoder"], []
    for library in BOTH:
        case.build(64, Initialising(library.name))
        with cProfile.Profile() as profile:
            case.build(2, Initialising(library.name))
        counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert counts[0] > 30 * counts[1]


@each(PUBLISHED, "gated SO(2) stack", "SO(3) ResNet", "WideResNet, escnn")
def test_copies_and_averages(name):
    model, x = twin(name)
    for training in (True, False):
        model.train(training)(x).sum().backward()
        for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
            with torch.no_grad():
                assert torch.equal(other.eval()(x), copy.deepcopy(model).eval()(x))
    average = swa_utils.AveragedModel(
        model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9), use_buffers=True
    )
    moved, expected = shaken(copy.deepcopy(model)), copy.deepcopy(model)
    states = model.state_dict(), moved.state_dict()
    expected.load_state_dict(
        {key: 0.9 * states[0][key] + 0.1 * states[1][key] for key in states[0]}
    )
    with torch.no_grad():
        for each_model in model, moved:
            average.update_parameters(each_model)
            found = average(x)
        assert relative_error(found, expected(x)) < 1e-5 < relative_error(found, model(x))


@each(PUBLISHED)
def test_it_compiles_as_one_graph(name):
    model, x = twin(name)
    for layer in model.modules():
        if isinstance(layer, nn.PointwiseDropout):
            layer.p = 0.0
    torch.compiler.reset()
    copied = copy.deepcopy(model)
    compiled = torch.compile(copied, fullgraph=True, backend="aot_eager")
    for training in (True, False):
        outputs = [each.train(training)(x) for each in (compiled, model)]
        assert relative_error(*outputs) < 1e-5
        grads = [
            torch.autograd.grad(y.sin().sum(), next(each.parameters()))[0]
            for y, each in zip(outputs, (copied, model), strict=True)
        ]
        assert relative_error(*grads) < 1e-3


@QUIET
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.full)])
@each(PUBLISHED, "C8 robot encoder")
def test_it_exports_to_onnx(name, dynamo, tmp_path):
    model, x = twin(name)
    run = exported(model.eval(), x, tmp_path, dynamo)
    x = torch.randn_like(x)
    assert relative_error(run(x), model(x)) < 1e-4


def test_sanain_takes_one_as_its_backbone():
    space = OURS.plane(4)
    hidden = OURS.regular(space, 2)
    conv = nn.R2Conv(OURS.trivial(space, 1), hidden, 3)
    pool = nn.PointwiseAdaptiveAvgPool(hidden, 1)
    model = sf.SANAIN(nn.SequentialModule(conv, nn.ReLU(hidden), pool, nn.GroupPooling(hidden)))
    model(torch.randn(3, 1, 9, 9), torch.tensor([0, 1, 1])).loss.backward()
    assert conv.weights.grad.any()


@each(PUBLISHED, "gated SO(2) stack")
def test_it_trains_under_autocast(name):
    model, x = twin(name)
    with torch.autocast("cpu", torch.bfloat16):
        y = model.eval()(x)
        model.train()(x).float().square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert y.dtype == torch.bfloat16
