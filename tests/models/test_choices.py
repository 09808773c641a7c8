import pytest
import torch
import torch.nn.functional as F

import sanain_fast as sf
from sanain_fast.evaluation.pose import PoseReader
from sanain_fast.models.averaged import GridAverage, grid_motions, moved
from sanain_fast.nn import SteerableConv
from tests.harness import relative_error


def convolutions(model):
    return [layer for layer in model.modules() if isinstance(layer, SteerableConv)]


@pytest.mark.parametrize(
    ("name", "group", "size"),
    [
        ("compact64", None, (21, 18)),
        ("compact256", "D4", (37, 40)),
        ("compact128", "SO2", (20, 20)),
        ("cifar10", "C4", (9, 8)),
        ("compact3d64", None, (17, 10, 12)),
    ],
)
def test_any_pose_is_exactly_invariant_under_sanain(name, group, size):
    backbone = sf.models.create(name, 3, 2, group, width=0.25 if len(size) == 2 else 0.6)
    model = sf.SANAIN(backbone, len(size), "crossed", fill="reflect").double()
    model(x := torch.randn(2, 2, *size, dtype=torch.float64))  # which moves the norms' statistics
    y = model.eval()(x)
    assert relative_error(y[0], y[1]) > 1e-4
    for motion in grid_motions(len(size), True, group == "D4"):
        assert relative_error(model(moved(x, motion)), y) < 1e-7


def test_width_and_group_reach_every_layer():
    narrow, wide = (sf.models.create("compact64", group="D2", width=w) for w in (1, 2))
    for one, other in list(zip(convolutions(narrow), convolutions(wide), strict=True))[:-1]:
        assert (other.out_type.group, other.out_type.count) == ("D2", 2 * one.out_type.count)


@pytest.mark.parametrize(
    ("name", "pose", "right"),
    [("compact64", "learned", 8), ("affnist", "learned", 8), ("compact64", "any", 4)],
)
def test_only_a_learned_pose_tells_an_image_from_its_half_turn(name, pose, right):
    model = sf.models.create(name, 2, width=0.15, pose=pose)
    x = 0.1 * torch.randn(4, 1, 8, 8) + torch.linspace(0, 1, 8)
    x, target = torch.cat([x, x.rot90(2, (2, 3))]), torch.arange(8) // 4
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(25):
        optimizer.zero_grad()
        F.cross_entropy(model(x), target).backward()
        optimizer.step()
    assert (model(x).argmax(1) == target).sum() == right


@pytest.mark.parametrize("group", ["C8", "SO2"])
def test_the_estimated_pose_turns_with_the_image(group):
    backbone = sf.models.create("compact64", 3, group=group, width=0.25)
    model = sf.SANAIN(GridAverage(backbone, 2, False, True), scaling="crossed").double().eval()
    reader, x = PoseReader(model, 3), torch.randn(3, 1, 16, 16, dtype=torch.float64)

    def degrees(x):
        with reader.watching():
            outputs = model(x)
        return [float(pose.removesuffix("°")) for pose in reader.poses(x, outputs)]

    assert degrees(x.rot90(1, (2, 3))) == [(angle + 90) % 360 for angle in degrees(x)]


@pytest.mark.parametrize(
    ("ndim", "turns", "mirrors", "count"),
    [(2, True, False, 4), (2, True, True, 8), (3, True, False, 24), (3, False, True, 2)],
)
def test_an_average_over_the_grid_makes_any_network_invariant(ndim, turns, mirrors, count):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3**ndim, 4), torch.nn.Tanh())
    model, x = GridAverage(network, ndim, turns, mirrors).eval(), torch.randn(2, 1, *[3] * ndim)
    assert len(set(model.motions)) == count
    assert all(relative_error(model(moved(x, each)), model(x)) < 1e-5 for each in model.motions)
    assert (relative_error(model(x.flip(-1)), model(x)) < 1e-5) == mirrors
    assert torch.equal(model.train()(x), network(x))


def test_training_on_one_copy_runs_the_backbone_once_along_any_axis(monkeypatch):
    model = sf.SANAIN(torch.nn.Flatten(), scaling="crossed", train_copies=1)
    scales, run = [], model._run_backbone
    monkeypatch.setattr(model, "_run_backbone", lambda x, s: scales.append(s) or run(x, s))
    out = model(x := torch.rand(64, 1, 3, 3), torch.zeros(64, dtype=torch.long))
    model.eval()(x)
    assert [scale.shape for scale in scales] == [(1, 64, 2), (2, 64, 2)] and out.variance == 0
    stretched = scales[0][0] != 1
    assert (stretched.sum(1) == 1).all() and (stretched.sum(0) > 16).all()
    assert torch.autograd.grad(out.cross_entropy, model.raw_theta)[0] != 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"group": "O"}, "one in 2D"), ({"width": 0}, "width must be"), ({"pose": "up"}, "pose must")],
)
def test_bad_choices(options, message):
    with pytest.raises(ValueError, match=message):
        sf.models.create("compact64", **options)
