"""Objects get a frame unless the evidence is against it."""

import numpy as np
import pytest
import torch

from sanain_fast.training.planning import new_run, trials
from sanain_fast.training.world import World
from tests.cli.test_framed_run import ellipse
from tests.tasks.shapes import save
from tests.training.planning.test_doubts import blob, planned


def rings(count=80, side=32, length=(8, 14)):
    """Discs and rings, of any size and in any place."""
    rng, y, x = np.random.default_rng(0), np.arange(count) % 2, []
    for label in y:
        size = rng.uniform(*length)
        shape = *rng.uniform(size / 2 + 1, side - size / 2 - 1, 2), size, size / rng.uniform(1, 1.5)
        x.append(ellipse((side, side), *shape, rng.uniform(0, 180), 0.5 * label))
    return np.array(x), y


def rigged(monkeypatch, loss):
    """Let a function of a trial's settings stand for its training."""
    monkeypatch.setattr(
        trials.Trial, "losses", lambda trial: torch.full((len(trial.val),), loss(trial.settings))
    )


@pytest.mark.parametrize(
    ("plain", "framed", "chosen"),
    [
        (0.5, 0.2, "affine"),
        (0.2, 0.21, "affine"),
        (0.2, 0.25, "none"),
        (0.8, 0.68, "none"),
        (0.55, 0.54, "none"),
        (0.65, 0.54, "affine"),
    ],
    ids=["wins", "draws", "loses", "learns nothing", "learns little and draws", "and wins"],
)
def test_on_an_empty_ground_the_frame_stands_unless_it_loses(
    tmp_path, monkeypatch, plain, framed, chosen
):
    rigged(monkeypatch, lambda settings: framed if settings.framed else plain)
    settings, said = planned(tmp_path, *rings())
    assert settings.frame == chosen and f"loss was {framed} with it, and {plain} without" in said
    assert settings.copies == (3 if settings.framed else 2) and not settings.frame_head


@pytest.mark.parametrize(("framed", "chosen"), [(0.54, "none"), (0.4, "affine")])
def test_a_trial_that_learned_little_must_lead_with_a_second_seed(
    tmp_path, monkeypatch, framed, chosen
):
    rigged(monkeypatch, lambda settings: framed if settings.framed and settings.seed == 0 else 0.65)
    assert planned(tmp_path, *rings())[0].frame == chosen


@pytest.mark.parametrize(("framed", "chosen"), [(0.2, "affine"), (0.38, "none")])
def test_on_a_noisy_ground_it_must_win_clearly(tmp_path, monkeypatch, framed, chosen):
    rigged(monkeypatch, lambda settings: framed if settings.framed else 0.4)
    monkeypatch.setattr(trials.Trial, "corner_auc", lambda trial: 0.5)
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    x = [8 * blob(rng, 48, rng.uniform(-9, 9, 2), rng.uniform(1.5, 3), 1 + c) for c in y]
    settings, _ = planned(tmp_path, x + rng.normal(size=np.shape(x)), y)
    assert settings.frame == chosen and (settings.group is None) == settings.framed


@pytest.mark.parametrize(
    ("best", "expected"),
    [
        ({"frame_head": True}, ("affine", 0.5, False)),  # the classes are alike in size
        ({"frame_share": 1}, ("affine", 1, False)),
        ({"frame_share": 0}, ("size", 0.5, False)),
    ],
    ids=str,
)
def test_trials_settle_what_the_frame_takes_out(tmp_path, monkeypatch, best, expected):
    rigged(monkeypatch, lambda settings: 0.1 if best.items() <= vars(settings).items() else 0.3)
    settings, _ = planned(tmp_path, *rings())
    assert (settings.frame, settings.frame_share, settings.frame_head) == expected


@pytest.mark.parametrize("wins", [True, False])
def test_classes_of_different_sizes_get_a_head_if_it_wins(tmp_path, monkeypatch, wins):
    rigged(monkeypatch, lambda settings: 0.1 if settings.frame_head and wins else 0.3)
    (small, y), (large, _) = rings(length=(6, 14)), rings(length=(10, 22))
    settings, _ = planned(tmp_path, np.where(y[:, None, None], large, small), y)
    assert settings.framed and settings.frame_head == wins


def test_the_grid_grows_with_the_large_objects(tmp_path, monkeypatch):
    rigged(monkeypatch, lambda settings: 0.3)
    x, y = rings(40, 96, (20, 70))
    assert planned(tmp_path, x, y)[0].frame_side == 48
    assert planned(tmp_path, x, y, frame_reach=4.5)[0].frame_side == 72


@pytest.mark.parametrize(
    ("count", "given", "erase"), [(80, {}, 0.5), (80, {"augment": 0.0}, 0), (300, {}, 0)], ids=str
)
def test_few_objects_are_partly_erased(tmp_path, monkeypatch, count, given, erase):
    rigged(monkeypatch, lambda settings: 0.3)
    settings, _ = planned(tmp_path, *rings(count), **given)
    assert settings.framed and settings.erase == erase


def test_scenes_and_telling_places_get_none_without_a_trial_of_it(tmp_path, monkeypatch):
    rigged(monkeypatch, lambda settings: pytest.fail() if settings.framed else 0.5)
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    assert "--frame none: no one object" in planned(tmp_path, rng.random((80, 32, 32)), y)[1]
    tiles = np.pad(1 + rng.random((80, 32, 32)), [(0, 0), (2, 2), (2, 2)])  # within a dark margin
    assert "--frame none: no one object" in planned(tmp_path, tiles, y)[1]
    x = [blob(rng, 32, (rng.uniform(-3, 3), 12 * c - 6), rng.uniform(2, 3)) for c in y]
    assert "--frame none: it would hide the size or place" in planned(tmp_path, x, y)[1]


def test_small_objects_in_large_files_keep_their_detail(tmp_path, monkeypatch):
    rigged(monkeypatch, lambda settings: 0.1 if settings.framed else 0.3)
    for index, (image, label) in enumerate(zip(*rings(24, 200, (14, 20)), strict=True)):
        save(tmp_path / "ab"[label] / f"{index}.png", image)
    for given, side in (({}, 200), ({"size": 64}, 64), ({"frame": "none"}, 128)):
        flags = {"data": f"folder:{tmp_path}", "pose": "any", **given}
        config, data = new_run.planned(flags, {}, World(torch.device("cpu")), 0.0)
        assert data.splits["val"].batch(np.arange(1))[0].shape[2:] == (side, side)
        assert new_run.fold(config.settings, None)[0].preprocessing == config.preprocessing


def test_real_trials_find_the_frame_for_small_objects(tmp_path):
    settings, said = planned(tmp_path, *rings(), epochs=8, pose="any", frame_share=1.0)
    assert (settings.frame, settings.frame_side) == ("affine", 32), said


@pytest.mark.full
def test_real_trials_refuse_a_frame_that_drops_what_tells_the_class(tmp_path):
    """The class is whether a far corner holds a dot."""
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = np.array([blob(rng, 40, rng.uniform(-12, -4, 2), rng.uniform(1.5, 3.5)) for _ in y])
    x[y == 1, 33:35, 33:35] = 0.6
    settings, said = planned(tmp_path, x, y, pose="any")
    assert settings.frame == "none" and "with it, and" in said, said
