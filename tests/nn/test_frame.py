"""The frame finds an object whatever lies around it, and shows its affine images alike."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.models.averaged import grid_motions, moved
from sanain_fast.nn import Frame
from sanain_fast.nn.frame import locating, matrices, turns
from tests.nn.onnx_files import QUIET, exported

BARS = [  # the middle and the half sides of each
    ((0.1, -0.6, 0.0), (1.0, 0.3, 0.6)),
    ((-0.7, 0.2, 0.2), (0.25, 0.8, 0.5)),
    ((0.6, 0.1, -0.3), (0.2, 0.4, 0.3)),
]


def drawn(side, linear, centre=0.0, bars=BARS):
    """Return a lopsided letter with soft edges as [1, 1, *sides], exactly at any affine map."""
    linear = torch.as_tensor(linear, dtype=torch.float32)
    ndim = len(linear)
    offsets = torch.tensor(locating.points(*[side] * ndim)).float().T - torch.tensor(centre)
    p = offsets @ linear.inverse().T
    inside = [(torch.tensor(h[:ndim]) - (p - torch.tensor(m[:ndim])).abs()) for m, h in bars]
    values = torch.stack([(each / 0.3 + 0.5).clamp(0, 1).prod(1) for each in inside]).amax(0)
    return values.view(1, 1, *[side] * ndim)


def random_map(ndim, size, stretch, seed):
    rng = torch.Generator().manual_seed(seed)
    a, b = torch.randn(2, ndim, ndim, generator=rng)
    logs = (2 * torch.rand(ndim, generator=rng) - 1) * math.log(stretch)
    return size * (a - a.T).matrix_exp() @ logs.exp().diag() @ (b - b.T).matrix_exp()


def letters(ndim, side, count=3):
    return torch.cat([drawn(side, random_map(ndim, side / 5, 1.3, n), 0.7) for n in range(count)])


def distance(a, b):
    """Return the relative difference at the turn of the grid that brings them nearest."""
    motions = grid_motions(a.ndim - 2, True, False)
    return min(float((moved(a, motion) - b).norm() / b.norm()) for motion in motions)


def network(ndim, **options):
    torch.manual_seed(0)
    name, group = ("compact64", "C4") if ndim == 2 else ("compact3d32", None)
    return sf.models.create(name, 3, 1, group, 0.25, **options)


@pytest.mark.parametrize("ndim", [2, 3])
def test_roots_and_inverses_match_torch(ndim):
    maps = torch.stack([random_map(ndim, 5, 4, seed) for seed in range(20)])
    squares = torch.cat([maps @ maps.mT, 7 * torch.eye(ndim)[None]])
    values, axes = torch.linalg.eigh(squares.double())
    root = (axes * values.sqrt()[:, None]) @ axes.mT
    assert_close(matrices.root(squares), root.float(), rtol=1e-4, atol=1e-4)
    assert_close(matrices.inverse(root), root.inverse())


@pytest.mark.parametrize(("ndim", "side", "most"), [(2, 60, 0.05), (2, 150, 0.05), (3, 44, 0.15)])
def test_affine_images_of_an_object_look_alike(ndim, side, most):
    x = [drawn(side, random_map(ndim, side / 6, 1.5, seed), seed - 1.5) for seed in range(4)]
    first, *others = Frame(side=12).eval()(torch.cat(x)).split(1)
    assert max(distance(first, other) for other in others) < most
    first, *others = Frame(share=0, side=12).eval()(torch.cat(x)).split(1)
    assert max(distance(first, other) for other in others) > 2 * most


def test_a_size_frame_keeps_the_stretch_and_a_learned_pose_the_angle():
    stretch = torch.tensor([[1.0, 0.4], [0.1, 0.6]])
    x = torch.cat([drawn(64, 8 * stretch, (9.0, -12.0)), drawn(64, 16 * stretch)])
    views = Frame(share=0, side=24, pose="learned", reach=2.8).eval()(x)
    assert (views[0] - views[1]).norm() < 0.07 * views[1].norm()
    before, after = locating.outline(x)[1][1], locating.outline(views)[1][1]
    assert_close(after / after.trace(), before / before.trace(), rtol=0, atol=0.01)


def test_the_reach_says_how_much_of_the_grid_the_object_takes():
    views = Frame(side=48, reach=4).eval()(drawn(64, random_map(2, 10, 1.3, 0)))
    assert_close(locating.outline(views)[1][0], 6**2 * torch.eye(2), rtol=0, atol=2)


def spoiled(x, kind):
    rng = torch.Generator().manual_seed(0)
    if kind == "clutter":
        for top, left in ((5, 60), (70, 8), (66, 70), (40, 72), (74, 40), (6, 40)):
            x[..., top : top + 3, left : left + 3] = 1
    return {
        "noise": x + 0.1 * torch.randn(x.shape, generator=rng),
        "clutter": x,
        "a second object": x + drawn(80, 5 * torch.eye(2), (24.0, 22.0)),
        "a bright ground": 0.9 - 0.6 * x,
        "a dark ground": 3 * x - 7,
        "colour": torch.cat([0.2 + x / 2, 0.8 - x / 2, 0.5 + 0 * x], 1),
        "dim": 1e-6 * x,
    }[kind]


@pytest.mark.parametrize(
    "kind",
    ["noise", "clutter", "a second object", "a bright ground", "a dark ground", "colour", "dim"],
)
def test_what_surrounds_an_object_leaves_its_frame_in_place(kind):
    x, frame = drawn(80, random_map(2, 9, 1.3, 0), (-12.0, -14.0)), Frame()
    clean, found = frame.measured(x), frame.measured(spoiled(x.clone(), kind))
    assert_close(found.centre, clean.centre, rtol=0, atol=0.5)
    assert (found.root - clean.root).norm() < 0.08 * clean.root.norm()
    assert found.x[..., -4:, :4].mean().abs() < 0.1


@pytest.mark.parametrize("ndim", [2, 3])
def test_empty_round_and_thin_objects_have_finite_outputs_and_gradients(ndim):
    x = torch.zeros(6, 1, *[15] * ndim)
    x[1], x[2, 0, *[7] * ndim], x[3, 0, *[7] * (ndim - 1)], x[4, 0, *[0] * ndim] = 3, 1, 1, 1
    x[5] = (torch.tensor(locating.points(*x.shape[2:])).norm(dim=0) < 5).view(x.shape[1:])
    model = sf.SANAIN(network(ndim), frame=Frame(side=8, outputs=3, jitter=0.1, erase=0.2))
    out = model(x.requires_grad_(), torch.arange(6) % 3)
    out.loss.backward()
    assert out.logits.isfinite().all() and x.grad.isfinite().all() and x.grad[2:].any()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert not model.frame.eval()(x)[:2].any()


def test_the_gradient_passes_through_the_measurement():
    x = (letters(2, 10, 1) + 0.01 * torch.rand(1, 1, 10, 10)).double().requires_grad_()
    frame = Frame(share=0.5, side=5, pose="learned").eval()
    assert torch.autograd.gradcheck(frame, x, fast_mode=True)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("ndim", [2, 3])
def test_a_bad_pixel_spoils_its_own_sample_alone(ndim, bad):
    x = letters(ndim, 14)
    x[1, 0, *[1] * (ndim - 1), 7] = bad
    logits = sf.SANAIN(network(ndim), frame=Frame(side=8)).eval()(x)
    assert logits[1].isnan().all() and logits[[0, 2]].isfinite().all()


@pytest.mark.parametrize(
    ("shape", "copies", "frame"),
    [
        ((21, 24), 2, "affine"),
        ((70, 67), 3, "size"),
        ((24, 24), 3, Frame(0.5, 15, outputs=3)),
        ((13, 14, 15), 2, "size"),
        ((27, 26, 25), 7, Frame(side=8)),
    ],
    ids=str,
)
def test_quarter_turns_stay_exact(shape, copies, frame):
    ndim = len(shape)
    x = letters(ndim, max(shape))[:, :, *map(slice, shape)]
    model = sf.SANAIN(network(ndim), copies, frame=frame)
    for each in model.frame.parameters():
        nn.init.normal_(each)
    with torch.no_grad():
        for _ in range(3):  # so that the norms let differences through
            model(x)
        logits = model.eval()(x)
        for motion in grid_motions(ndim, True, False)[1 :: 1 if ndim == 2 else 7]:
            assert (model(moved(x, motion)) - logits).abs().max() < 2e-3 * logits.std(0).mean()


def test_a_cube_is_found_at_any_angle():
    for seed in range(8):
        turn = random_map(3, 1, 1, seed)
        x = drawn(24, 6 * turn, bars=[((0, 0, 0), (1, 1, 1))])
        found = Frame().measured(x).turn[0]
        assert_close(found @ found.T, torch.eye(3), rtol=0, atol=1e-3)
        assert (turn.T @ found).abs().amax(1).min() > math.cos(math.radians(5))


@pytest.mark.parametrize(("ndim", "copies"), [(2, 3), (3, 6)])
def test_the_copies_differ_by_turns(ndim, copies):
    spread = turns.spread(ndim, 0.3, copies)
    assert np.allclose(spread @ spread.swapaxes(1, 2), np.eye(ndim))
    assert len(np.unique(spread.round(6), axis=0)) == copies
    model = sf.SANAIN(nn.Flatten(), copies, frame=Frame(side=8)).eval()
    assert model.moments(letters(ndim, 16))[1].mean(1).min() > 1e-4


def test_only_training_is_random_and_only_if_asked():
    x = letters(2, 24, 1).expand(32, -1, -1, -1)

    def handedness(**options):
        frame = Frame(pose="learned", **options)
        maps = frame.maps(frame.measured(x), torch.ones(1, 32, 2), True)[0]
        assert torch.equal(frame.eval()(x), Frame(pose="learned").eval()(x))
        return maps[..., :2].det()

    assert handedness().std() < 1e-5 < handedness(jitter=0.1).std()
    assert handedness(mirrors=True).min() < 0 < handedness(erase=0.5).min()
    assert Frame(erase=0.8)(x).sum() < 0.8 * Frame()(x).sum()


def test_a_stretched_argument_goes_into_the_frame_too():
    class Difference(nn.Module):
        def forward(self, x, same):
            assert x.any()
            return (x - same).flatten(1)

    x = letters(2, 20)
    model = sf.SANAIN(Difference(), arguments={"same": "stretched"}, frame="affine")
    assert not model(x, same=x).any()


def test_a_learned_pose_keeps_its_objects_upright():
    assert sf.SANAIN(network(2, pose="learned"), frame="size").frame.pose == "learned"
    assert sf.SANAIN(network(2), frame="affine").frame.pose == "any"


def test_a_named_frame_adds_nothing_to_the_state():
    assert sf.SANAIN(network(2), frame="affine").state_dict().keys() == {
        *sf.SANAIN(network(2)).state_dict()
    }


def test_bad_arguments_are_named():
    for message, make in {
        "frame must be None, 'size'": lambda: sf.SANAIN(nn.Flatten(), frame="none"),
        "cannot give output='dense'": lambda: sf.SANAIN(nn.ELU(), frame="size", output="dense"),
        "share must be at most 1": lambda: Frame(share=2),
        "side must be at least 1": lambda: Frame(side=0),
        "outputs=4, but the backbone 3": lambda: sf.SANAIN(network(2), frame=Frame(outputs=4))(
            letters(2, 16)
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            make()


def headed(ndim):
    model = sf.SANAIN(network(ndim), 3, frame=Frame(0.5, 8, outputs=3, reach=3))
    nn.init.normal_(model.frame.head.last.weight)
    return model.eval()


def test_it_is_saved_and_loaded(tmp_path):
    model, x = headed(2), letters(2, 16)
    sf.save(model, tmp_path)
    assert torch.equal(sf.load(tmp_path)(x), model(x))


def test_half_precision_leaves_the_measurement_exact():
    frame, x = Frame(side=8).eval(), letters(2, 70)
    with torch.autocast("cpu", torch.bfloat16):
        found = frame.measured(x)
        assert sf.SANAIN(network(2), frame=Frame(side=8, outputs=3))(x).isfinite().all()
    assert torch.equal(found.root, frame.measured(x).root)
    assert frame(x.bfloat16()).dtype == torch.bfloat16


@pytest.mark.full
@pytest.mark.parametrize("ndim", [2, 3])
def test_it_compiles_as_one_graph(ndim):
    plain = nn.Sequential(nn.Flatten(), nn.Linear(8**ndim, 3))
    model = sf.SANAIN(plain, frame=Frame(0.5, 8, jitter=0.1, erase=0.2, outputs=3))
    x, compiled = letters(ndim, 16), torch.compile(model, fullgraph=True, backend="aot_eager")
    assert compiled(x, torch.arange(3)).loss.isfinite()
    model.eval()
    assert_close(compiled(x), model(x))


@QUIET
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(("ndim", "side"), [(2, 66), pytest.param(3, 26, marks=pytest.mark.full)])
def test_it_exports_to_onnx(tmp_path, ndim, side, dynamo):
    plain = nn.Sequential(nn.Flatten(), nn.Linear(16**ndim, 3))
    model, x = sf.SANAIN(plain, frame=Frame(0.5, 16, outputs=3)).eval(), letters(ndim, side)
    run = exported(model, x[:2], tmp_path, dynamo, [0])
    x = torch.cat([x, 0 * x[:1]])
    assert_close(run(x), model(x), rtol=1e-3, atol=1e-4)
