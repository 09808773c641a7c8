import copy
import io
import json

import pytest
import torch
from torch import nn

import sanain_fast as sf
from sanain_fast.nn import FieldType, SteerableConv, StretchedConv, stretches
from tests.cli.runs import QUICK, call, succeeds, without_report, write_npz
from tests.harness import relative_error, running_on
from tests.nn.onnx_files import QUIET, exported

IMAGE, FIELDS = FieldType("C4", 2, "trivial"), FieldType("C4", 3)


def model(**options):
    layers = [StretchedConv(IMAGE, FIELDS, 3, padding=1, **options), sf.nn.FieldActivation(FIELDS)]
    head = [sf.nn.InvariantPool(FIELDS), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 5)]
    net = sf.nn.Sequential(*layers, *head)
    return sf.SANAIN(net, copies=1, init_range=1, learn_range=False, variance_weight=2)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("group", "size", "scaling", "copies"),
    [
        ("C4", 3, "crossed", 2),
        ("C4", 3, "crossed", 4),
        ("C4", 11, "uniaxial", 3),
        ("C4", 3, "isotropic", 1),
        ("O", 3, "crossed", 3),
    ],
)
def test_it_has_the_moments_of_sanains_copies(group, size, scaling, copies, training):
    ends, options = (FieldType(group, 2, "trivial"), FieldType(group, 1)), {"fill": "reflect"}
    options |= {"copies": copies, "scaling": scaling, "init_range": 1.7}
    layer = StretchedConv(*ends, size, padding="same", **options).train(training)
    nn.init.normal_(layer.bias)
    plain = SteerableConv(*ends, size, padding="same")
    plain.load_state_dict(layer.state_dict(), strict=False)
    sanain = sf.SANAIN(nn.Sequential(plain, nn.Flatten()), **options).train(training)
    x, found = torch.randn(2, 2, *(5, 6, 7)[-len(plain.stride) :]), []
    for run in (sanain.moments, layer.moments, layer):
        torch.manual_seed(0)
        found.append(run(x))
    expected, moments, alone = found
    assert relative_error(moments[0].flatten(1), expected[0]) < 1e-5
    assert relative_error(moments[1].flatten(1), expected[1]) < 1e-5
    assert relative_error(alone.flatten(1), expected[0]) < 1e-5


def test_its_range_and_its_variance_join_the_loss_and_the_rest_runs_once():
    net, x, target = model(init_range=1.5).eval(), torch.randn(4, 2, 9, 9), torch.arange(4)
    layer, seen = net.backbone[0], []
    net.backbone[1].register_forward_hook(lambda _, given, y: seen.append(len(y)))
    with running_on("native") as calls:
        output = net(x, target)
    assert calls["warp_conv", "native"] == 1 and seen == [4]
    theta, variance = nn.functional.softplus(layer.raw_theta), layer.moments(x)[1].mean()
    expected = nn.functional.cross_entropy(net(x), target) - 0.1 * theta + 2 * variance
    assert output.variance > 0.01 and relative_error(output.loss, expected) < 1e-6
    wanted = layer.raw_theta, layer.weight
    ours, true = (torch.autograd.grad(loss, wanted) for loss in (output.loss, expected))
    assert all(relative_error(*pair) < 1e-4 for pair in zip(ours, true, strict=True))
    assert layer.scale_range == pytest.approx((1 / 1.5, 1.5))


def test_an_error_leaves_no_loss_open():
    with pytest.raises(ValueError, match="channels"):
        model()(torch.randn(4, 3, 9, 9), torch.arange(4))
    assert stretches.LOSS.terms is None


def test_it_is_equivariant_to_quarter_turns_and_is_not_planned_as_a_plain_convolution():
    net, x = model(init_range=2).eval(), torch.randn(2, 2, 9, 9)
    with torch.no_grad():
        assert relative_error(net(x.rot90(1, (2, 3))), net(x)) < 1e-5
        assert relative_error(net(x), nn.Sequential(*net.backbone)(x)) < 1e-5


def test_it_is_copied_pickled_and_loaded():
    net, other, x = model(init_range=2), model().eval(), torch.randn(2, 2, 9, 9)
    net(x, torch.arange(2)).loss.backward()
    torch.save(net.eval(), file := io.BytesIO())
    other.load_state_dict(net.state_dict())
    for twin in (
        other,
        copy.deepcopy(net),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert torch.equal(twin(x), net(x))


@QUIET
@pytest.mark.full
def test_it_exports_and_compiles(tmp_path):
    net, x, target = model().eval(), torch.randn(2, 2, 9, 9), torch.arange(2)
    assert relative_error(exported(net, x, tmp_path, False)(x), net(x)) < 1e-5
    compiled = torch.compile(net, backend="aot_eager", fullgraph=True)
    assert relative_error(compiled(x, target).loss, net(x, target).loss) < 1e-6


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="copies must be a multiple of 2"):
        StretchedConv(IMAGE, FIELDS, 3, copies=3)
    with pytest.raises(ValueError, match="scaling must be one of"):
        StretchedConv(IMAGE, FIELDS, 3, scaling="both")


@without_report()
def test_the_command_trains_it_and_the_run_loads(tmp_path):
    train = "train", "--data", write_npz(tmp_path / "d.npz"), "--method", "stretched-conv", *QUICK
    succeeds(*train, "--out", tmp_path / "run", "--epochs", 2, "--width", 0.25, "--augment", 1)
    (layer,) = (m for m in sf.load(tmp_path / "run").modules() if isinstance(m, StretchedConv))
    learned = json.loads((tmp_path / "run/metrics.json").read_text())["learned"]["scale_max"]
    assert learned == pytest.approx(layer.scale_range[1]) and abs(learned - 1.25) > 1e-4
    status, _, error = call(*train, "--out", tmp_path / "other", "--backbone", "net-k")
    assert status and "--method stretched-conv takes no" in error
