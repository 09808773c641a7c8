import pytest
import torch

from sanain_fast.runs.settings import Settings
from sanain_fast.training.augment import Augmentation
from tests.cli.runs import TWO_CLASSES


def augmented(x, **settings):
    augment = Augmentation(Settings(**settings), x.shape[1:], x.device)
    return augment(x, torch.zeros(len(x)), TWO_CLASSES)[0]


def moments(x):
    """Return each sample's mass, its centre, and the covariance about that."""
    points = torch.cartesian_prod(*map(torch.arange, x.shape[2:])).float()
    mass = x.flatten(1).sum(1)
    weights = x.flatten(1) / mass[:, None]
    offsets = points - (centre := weights @ points)[:, None]
    return mass, centre, torch.einsum("np,npa,npb->nab", weights, offsets, offsets)


def bars(size):
    x = torch.zeros(100, 1, *size)
    x[(..., *[slice(2, 4)] * (len(size) - 1), slice(1, 9))] = 1
    return x


@pytest.mark.parametrize("size", [(24, 36), (16, 18, 20)])
def test_an_upright_object_goes_anywhere_in_the_frame_and_stays_whole(size):
    mass, centre, spread = moments(augmented(x := bars(size), augment=1, pose="learned"))
    assert (mass / x[0].sum()).min() > 0.45 and (mass / x[0].sum()).median() == pytest.approx(1)
    assert ((centre.amax(0) - centre.amin(0)) > 0.5 * torch.tensor(size)).all()
    assert (torch.linalg.eigh(spread)[1][:, -1, -1].abs() > 0.9).all()


@pytest.mark.parametrize("size", [(24, 36), (16, 18, 20)])
def test_any_pose_turns_without_shearing_in_an_oblong_frame(size):
    x = torch.zeros(100, 1, *size)
    x[
        (
            ...,
            *(slice(n // 2 - 1, n // 2 + 1) for n in size[:-1]),
            slice(size[-1] // 2 - 4, size[-1] // 2 + 4),
        )
    ] = 1
    lengths, axes = torch.linalg.eigh(
        moments(augmented(x, augment=1, pose="any", fill="reflect"))[2]
    )
    assert axes[:, -1, -1].abs().min() < 0.2
    assert (lengths[:, -1] / 5.25 - 1).abs().quantile(0.85) < 0.25  # a few show a reflection


def test_a_scene_gets_no_bars_and_some_crops_stay_sharp():
    x = (1 + torch.rand(1, 2, 16, 20)).expand(40, -1, -1, -1)
    y = augmented(x, augment=1, pose="any", fill="reflect", crop=0.75)
    assert y.shape == (40, 2, 12, 15) and y.min() >= 1
    windows = x[0].unfold(1, 12, 1).unfold(2, 15, 1).movedim(0, 2).flatten(0, 1)
    sharp = (y[:, None] - windows).abs().flatten(2).amax(2).amin(1) < 1e-4
    assert 10 < sharp.sum() < 30


def test_mirrors_alone_only_flip_and_no_setting_changes_nothing():
    x = torch.rand(20, 1, 5, 6)
    y = augmented(x, mirrors=True)
    same, flipped = ((y - z).abs().flatten(1).amax(1) < 1e-5 for z in (x, x.flip(-1)))
    assert (same ^ flipped).all() and same.any() and flipped.any()
    assert augmented(x) is x


@pytest.mark.parametrize("sides", [(20, 30), (10, 20, 10)])
def test_erasing_blanks_one_box_anywhere(sides):
    torch.manual_seed(0)
    augment = Augmentation(Settings(erase=0.3), (2, *sides), torch.device("cpu"))
    x, _ = augment(torch.ones(400, 2, *sides), torch.zeros(400), TWO_CLASSES)
    blank = (x == 0).flatten(2)
    assert blank[:, 0].equal(blank[:, 1]) and blank.any(0).float().mean() > 0.99
    assert blank.float().mean(2).max() == pytest.approx(0.3 ** len(sides))
