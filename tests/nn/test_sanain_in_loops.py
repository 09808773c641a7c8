"""`SANAIN` with the arguments and targets that other people's training loops have."""

from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import sanain_fast as sf


class Recorder(nn.Module):
    def forward(self, x, **further):
        self.x, self.further = x, further
        return x.flatten(1)[:, :4]


class Conditioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(36, 4)

    def forward(self, x, age, scale=1.0):
        return scale * self.linear(x.flatten(1)) * age[:, None]


def test_each_copy_gets_its_own_samples_entry():
    model = sf.SANAIN(Conditioned(), copies=4).eval()
    x, age = torch.randn(3, 1, 6, 6), torch.tensor([1.0, -2.0, 5.0], requires_grad=True)
    logits, unit = model(x, age=age, scale=2.0), model(x, age=torch.ones(3))
    assert_close(logits, 2 * unit * age[:, None])
    assert_close(torch.autograd.grad(logits.sum(), age)[0], 2 * unit.sum(1))
    assert_close(model.moments(x, age=age, scale=2.0)[0], logits)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(x, age=age, scale=2.0), logits)


@pytest.mark.parametrize("train_copies", [None, 1, 3])
def test_arguments_are_repeated_stretched_or_shared(train_copies):
    treatments = {"mask": "stretched", "table": "shared", "noise": "repeated"}
    options = dict(scaling="crossed", fill="reflect", init_range=2, train_copies=train_copies)
    model = sf.SANAIN(Recorder(), 4, arguments=treatments, **options)
    x, table, step = torch.randn(2, 3, 6, 7), torch.randn(2, 5), torch.tensor(7)
    pair = namedtuple("Pair", "ids name")
    nested = {"all": [pair(torch.tensor([4, 9]), "a")]}
    model(x, mask=x[:, 1:2], table=table, noise=x, step=step, nested=nested, nothing=None)
    got, copies = model.backbone.further, train_copies or 4
    assert_close(got["mask"], model.backbone.x[:, 1:2])
    assert_close(got["noise"], x.repeat(copies, 1, 1, 1))
    assert got["table"] is table and got["step"] is step and got["nothing"] is None
    assert got["nested"]["all"][0].ids.tolist() == [4, 9] * copies


def classifier(**options):
    return sf.SANAIN(sf.models.create("small", 5, 1), **options).eval()


def segmenter(**options):
    return sf.SANAIN(nn.Conv2d(1, 5, 3, padding=1), output="dense", **options).eval()


def assert_has_torchs_entropy(model, x, target, **options):
    out, expected = model(x, target), F.cross_entropy(model(x), target, **options)
    assert_close(out.cross_entropy, expected)
    parameters = [*model.parameters()]
    assert_close(*(torch.autograd.grad(loss, parameters) for loss in (out.cross_entropy, expected)))
    assert_close(out.loss, expected - 0.1 * out.theta + 1e-3 * out.variance)


@pytest.mark.parametrize("build", [classifier, segmenter])
def test_soft_labels(build):
    model, x = build(), torch.randn(4, 1, 12, 12)
    assert_has_torchs_entropy(model, x, torch.randn_like(model(x)).softmax(1))


@pytest.mark.parametrize("build", [classifier, segmenter])
@pytest.mark.parametrize("options", [{}, {"ignore_index": 255}, {"ignore_index": 0}])
def test_ignored_targets(build, options):
    model, x = build(**options), torch.randn(4, 1, 12, 12)
    target = torch.randint(1, 5, model(x)[:, 0].shape)
    target.view(-1)[::3] = model.ignore_index
    assert_has_torchs_entropy(model, x, target, **options)
    out = model(x, target.fill_(model.ignore_index))
    out.loss.backward()
    assert out.cross_entropy == 0 and all(p.grad.isfinite().all() for p in model.parameters())


def test_the_options_are_saved(tmp_path):
    sf.save(classifier(ignore_index=255, arguments={"mask": "shared"}), tmp_path)
    loaded = sf.load(tmp_path)
    assert (loaded.ignore_index, loaded.arguments) == (255, {"mask": "shared"})


@pytest.mark.parametrize(
    ("arguments", "given", "error", "message"),
    [
        (None, dict(table=torch.zeros(5, 3)), ValueError, "'table': 'shared'"),
        (None, dict(mask=torch.zeros(2, 6, 7)), ValueError, "'mask': 'stretched'"),
        ({"mask": "stretched"}, dict(mask=torch.zeros(2, 6, 7)), ValueError, "shaped like x"),
        ({"mask": "stretched"}, dict(mask=torch.zeros(2, 1, 6, 7).bool()), TypeError, "mask"),
        ({"mask": "warped"}, {}, ValueError, "must be one of"),
        (["mask"], {}, TypeError, "arguments must be a dict"),
        (None, dict(target=torch.zeros(2, 3)), ValueError, r"probabilities as \[2, 4\]"),
        (None, dict(target=torch.zeros(2)), TypeError, "class indices"),
        (None, dict(target=torch.tensor([0, -1])), ValueError, "from 0 to 3"),
    ],
)
def test_bad_arguments_are_named(arguments, given, error, message):
    with pytest.raises(error, match=message):
        sf.SANAIN(Recorder(), arguments=arguments)(torch.zeros(2, 1, 6, 7), **given)
