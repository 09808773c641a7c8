"""The defaults that could lose what decides a label follow the evidence."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.training.planning import new_run, trials
from sanain_fast.training.world import World
from tests.cli.runs import succeeds
from tests.tasks.shapes import save

pytestmark = pytest.mark.usefixtures("no_reports")
SMALL = ("--width", 0.25, "--device", "cpu")


def planned(folder, x, y, **given):
    """Return the settings and the printed reasons."""
    np.savez(folder / "d.npz", x=np.float32(x), y=y)
    given = {"data": f"npz:{folder / 'd.npz'}", "epochs": 10, "batch_size": 16, **given}
    config, data = new_run.planned(given, {}, World(torch.device("cpu")), 0.0)
    return config.settings, "\n".join(data.notes)


def blob(rng, side, centre, radius, stretch=1.0, angle=None):
    angle = rng.uniform(0, np.pi) if angle is None else angle
    y, x = np.indices((side, side)) - (side - 1) / 2 - np.reshape(centre, (2, 1, 1))
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return np.exp(-((along / stretch) ** 2 + (across * stretch) ** 2) / (2 * radius**2))


def arrows(directions, count=120):
    """Triangles of any size and place, whose class is the way that they point."""
    rng, (y, x) = np.random.default_rng(0), np.indices((16, 16)) - 7.5
    found = []
    for index in range(count):
        size, (down, right) = rng.uniform(3.5, 5), rng.uniform(-3, 3, 2)
        inside = (y - down < size) & (y - down > 2 * abs(x - right) - size)
        found.append(
            np.rot90(inside, directions[index % len(directions)]) + rng.random(y.shape) / 9
        )
    return np.array(found), np.arange(count) % len(directions)


@pytest.mark.parametrize("directions", [(0, 2), (0, 1, 2, 3)])
def test_classes_that_differ_by_a_turn_get_a_learned_pose(tmp_path, directions):
    settings, said = planned(tmp_path, *arrows(directions), epochs=20)
    assert settings.pose == "learned" and "--pose learned: similar samples tend to lie" in said


def test_upright_classes_are_learned_with_no_flag(tmp_path):
    x, y = arrows((0, 2))
    np.savez(tmp_path / "d.npz", x=x, y=y)
    flags = "--epochs", 16, "--batch-size", 16, *SMALL
    said = succeeds("train", "--data", tmp_path / "d.npz", "--out", tmp_path / "run", *flags)
    assert "--pose learned:" in said
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test_error"] == 0


def test_a_flag_is_not_questioned(tmp_path, monkeypatch):
    monkeypatch.delattr(trials.Trial, "trainer")
    settings, said = planned(tmp_path, *arrows((0, 2)), pose="any")
    assert settings.pose == "any" and "--pose" not in said


@pytest.mark.parametrize("seed", range(3))
def test_data_without_a_top_stays_invariant_and_needs_no_trial(tmp_path, monkeypatch, seed):
    monkeypatch.delattr(trials.Trial, "trainer")
    rng, y = np.random.default_rng(seed), np.arange(120) % 2
    x = [blob(rng, 16, rng.uniform(-2, 2, 2), rng.uniform(1.5, 2.5), 1 + c) for c in y]
    settings, said = planned(tmp_path, x, y)
    assert (settings.pose, settings.augment) == ("any", 1) and "lie at all angles" in said


def test_a_top_that_does_not_help_leaves_the_model_invariant(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    x = [(1 - 2 * c) * blob(rng, 16, rng.uniform(-2, 2, 2), 1.5, 2, angle=0) for c in y]
    settings, said = planned(tmp_path, x, y)
    assert settings.pose == "any" and "tend to lie the same way, but" in said


@pytest.mark.parametrize("reach", [2, 18], ids=["in the middle", "anywhere"])
def test_a_small_source_on_a_noisy_sky_is_not_cropped(tmp_path, reach):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = [6 * blob(rng, 48, rng.uniform(-reach, reach, 2), 2, 1 + c) for c in y]
    settings, said = planned(tmp_path, x + rng.normal(size=np.shape(x)), y, epochs=4, frame="none")
    assert settings.crop == 1 and "--crop 1: a part may lack" in said


def test_a_texture_is_cropped(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(60, 48, 48)), np.arange(60) % 2
    x[y == 1] = x[y == 1, :24, :24].repeat(2, 1).repeat(2, 2)
    settings, said = planned(tmp_path, x, y, pose="any")
    assert settings.crop == 0.625 and "--crop 0.625: a part shows the class" in said


@pytest.mark.parametrize("decides", ["size", "place"])
def test_a_size_or_a_place_that_gives_the_class_is_left_as_it_is(tmp_path, decides):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    if decides == "size":
        x = [blob(rng, 24, rng.uniform(-3, 3, 2), 2.5 + 0.2 * c) for c in y]
    else:
        x = [blob(rng, 24, (rng.uniform(-3, 3), 8 * c - 4), rng.uniform(2, 3)) for c in y]
    settings, said = planned(tmp_path, x, y, pose="learned")
    assert settings.augment == 0 and settings.unstretched and "--augment 0:" in said


@pytest.mark.parametrize("arbitrary", [True, False])
def test_each_sample_is_standardised_only_if_its_scale_says_nothing(tmp_path, arbitrary):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    if arbitrary:
        x = [
            10 ** rng.uniform(0, 4) * blob(rng, 16, (0, 0), rng.uniform(1.5, 2.5), 1 + c) for c in y
        ]
    else:
        x = [(1 + 9 * c) * blob(rng, 16, (0, 0), rng.uniform(1.5, 2.5), 1.5) for c in y]
    settings, said = planned(tmp_path, x, y, pose="any")
    assert settings.standardise_each == arbitrary and "differ much in contrast" in said


def test_pictures_of_8_bits_keep_their_brightness(tmp_path, monkeypatch):
    monkeypatch.delattr(trials.Trial, "trainer")
    contrasts = np.geomspace(3, 250, 40)[:, None, None]
    x = np.uint8(contrasts * np.random.default_rng(0).random((40, 8, 8)))
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(40) % 2)
    given = {"data": f"npz:{tmp_path / 'd.npz'}", "pose": "any"}
    config, _ = new_run.planned(given, {}, World(torch.device("cpu")), 0.0)
    assert not config.settings.standardise_each


def disc(rng, radius, side):
    inside = np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) < radius
    return np.uint8(30 + 150 * inside + rng.normal(0, 4, inside.shape)), inside.sum()


def test_the_area_of_a_cutout_does_not_depend_on_its_margin(tmp_path):
    rng, rows = np.random.default_rng(0), ["path,label"]
    for index, radius in enumerate(rng.uniform(2.5, 7, 120)):
        image, area = disc(rng, radius, 2 * int(radius) + 6)
        rows.append(f"{save(tmp_path / f'{index}.png', image).name},{area + 0.5}")
    (tmp_path / "areas.csv").write_text("\n".join(rows))
    flags = "--epochs", 20, "--batch-size", 16, "--task", "regress", *SMALL
    succeeds("train", "--data", tmp_path / "areas.csv", "--out", tmp_path / "run", *flags)
    model = sf.load(tmp_path / "run")
    images, areas = zip(*(disc(rng, 4.5, side) for side in (14, 24, 60)), strict=True)
    found = model(torch.stack([model.preprocess(image) for image in images]))
    assert_close(found[:, 0], torch.tensor(areas).float(), rtol=0.15, atol=0)
    assert model(torch.randn(64, *model.preprocess.shape) - 1).min() >= 0
    with pytest.raises(ValueError, match="it is 60 x 60, but the model has room for 24 x 24"):
        model.preprocess(disc(rng, 20, 60)[0])


@pytest.mark.parametrize("matters", [True, False])
def test_files_keep_their_relative_scale_unless_it_is_in_the_way(tmp_path, matters):
    rng = np.random.default_rng(0)
    for index in range(160):
        if matters:  # the same cutout at two sizes
            side = 12 + 10 * (index % 2) + rng.integers(4)
            image = blob(rng, side, (0, 0), side / 6)
        else:  # a round or a long thing, pictured at any resolution
            side = round(12 * 20 ** rng.random())
            image = blob(rng, side, (0, 0), side * rng.uniform(0.1, 0.14), 1 + index % 2 / 2)
        save(tmp_path / "data" / "ab"[index % 2] / f"{index}.png", np.uint8(255 * image))
    given = {"data": f"folder:{tmp_path / 'data'}", "epochs": 5, "batch_size": 16, "pose": "any"}
    config, data = new_run.planned(given | {"size": 16}, {}, World(torch.device("cpu")), 0.0)
    assert config.settings.resize == ("alike" if matters else "each")
    assert bool(config.preprocessing.scale) == matters
    assert data.splits["test"].batch(np.arange(2))[0].shape[1:] == config.preprocessing.shape


def test_a_regression_keeps_its_scale_though_it_starts_from_a_run_that_did_not(tmp_path):
    rng, rows = np.random.default_rng(0), ["path,label,area"]
    for index, radius in enumerate(rng.uniform(2.5, 7, 24)):
        image, area = disc(rng, radius, 2 * int(radius) + 6)
        rows.append(f"{save(tmp_path / f'{index}.png', image).name},{'ab'[index % 2]},{area}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    train = "train", "--data", tmp_path / "t.csv", "--epochs", 1
    succeeds(*train, "--out", tmp_path / "first", "--resize", "each", *SMALL)
    numbers = "--task", "regress", "--label-column", "area", "--init", tmp_path / "first"
    assert "--resize alike: " in succeeds(*train, "--out", tmp_path / "next", *numbers, *SMALL)
    first, model = sf.load(tmp_path / "first"), sf.load(tmp_path / "next")
    assert first.scale_range[1] > 1.2 and model.scale_range == (1, 1)
    assert model.preprocess.scale and model.preprocess.keeps_scale
