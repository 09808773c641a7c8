"""Scenes get zoomed copies if their validation samples show that the scale varies."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.training.planning import new_run, scenes, trials
from sanain_fast.training.world import World
from tests.tasks.shapes import save

SIDE = 64


def texture(rng, period, contrast=1.0):
    """Noise of about one wavelength."""
    down, across = np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2, indexing="ij")
    octaves = np.log2(np.hypot(down, across) * period + 1e-9)
    x = np.fft.ifft2(np.fft.fft2(rng.normal(size=(SIDE, SIDE))) * np.exp(-(octaves**2))).real
    return contrast * rng.uniform(0.95, 1.05) * x / x.std()


def planned(folder, make, scales, **given):
    """The training samples have one scale, and the others take `scales` in turn."""
    rng, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 30), ("val", 48), ("test", 3)):
        y = np.arange(count) % 3
        sizes = np.resize([1] if split == "train" else scales, count)
        x = [make(rng, *each) for each in zip(y, sizes, strict=True)]
        arrays |= {f"x_{split}": np.float32(x), f"y_{split}": y}
    np.savez(folder / "d.npz", **arrays)
    given = {"data": f"npz:{folder / 'd.npz'}", "pose": "any", "micro_batch": 0, **given}
    config, data = new_run.planned(given, {}, World(torch.device("cpu")), 0.0)
    return config.settings, "\n".join(data.notes)


def by_contrast(rng, label, scale):
    return texture(rng, 7 * scale, 1.6**label)


def by_grain(rng, label, scale):
    return texture(rng, 4 * 1.4**label * scale)


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    monkeypatch.delattr(trials.Trial, "trainer")
    monkeypatch.setattr(trials.Trial, "corner_auc", lambda trial: 1.0)


@pytest.mark.parametrize("zoom", [1.4, 2.0])
def test_the_range_is_that_of_the_validation_samples(tmp_path, zoom):
    settings, said = planned(tmp_path, by_contrast, np.geomspace(1 / zoom, zoom, 5))
    assert settings.zoom == zoom and f"--zoom {zoom:g}: the scale varies" in said
    assert (settings.crop, settings.per_class, settings.prefer_later) == (0.5, 334, True)


@pytest.mark.parametrize("make", [by_contrast, by_grain])
def test_scenes_of_one_scale_get_no_copies(tmp_path, make):
    settings, said = planned(tmp_path, make, [1])
    assert settings.zoom == 1 and settings.unstretched and "no better at other scales" in said


def test_a_scale_that_tells_the_class_is_kept_though_it_varies(tmp_path):
    assert planned(tmp_path, by_grain, [0.85, 1, 1.1, 1.2])[0].zoom == 1


def test_a_texture_that_hardly_tells_the_class_earns_no_copies(tmp_path, monkeypatch):
    losses = {1.0: torch.full((48,), 1.0), 2.0: torch.full((48,), 0.7)}  # a guess has log 3
    monkeypatch.setattr(scenes, "match_losses", lambda facts: losses)
    settings, said = planned(tmp_path, by_contrast, [1])
    assert settings.zoom == 1 and "texture says too little" in said


@pytest.mark.parametrize(
    "given", [{"method": "backbone"}, {"augment": 0.0}, {"zoom": 1.0}], ids=str
)
def test_a_flag_turns_the_copies_off(tmp_path, given):
    settings, said = planned(tmp_path, by_contrast, [0.5, 2], **given)
    assert settings.zoom == 1 and "--zoom" not in said


@pytest.mark.parametrize("largest", [60, 200])
def test_scenes_of_about_one_size_are_padded_with_mirror_images(tmp_path, monkeypatch, largest):
    monkeypatch.setattr(trials.Trial, "losses", lambda trial: torch.ones(len(trial.val)))
    rng = np.random.default_rng(0)
    for index in range(20):
        side = largest if index < 4 else 52
        image = rng.integers(0, 256, (side, side), np.uint8)
        save(tmp_path / "data" / "ab"[index % 2] / f"{index}.png", image)
    given = {"data": f"folder:{tmp_path / 'data'}", "pose": "any", "micro_batch": 0}
    config, data = new_run.planned(given, {}, World(torch.device("cpu")), 0.0)
    if largest == 200:
        assert config.settings.resize == "alike" and not config.preprocessing.mirrored
        return
    assert (config.settings.resize, config.settings.fill) == ("mirror", "reflect")
    assert not any(note.startswith("--frame") for note in data.notes)  # none was tried
    read = Preprocessing.stored(asdict(config.preprocessing), config.preprocessing.reading)
    x = read(image)[0]
    assert x.shape == (64, 64) and x[:6].equal(x[6:12].flip(0))
    assert x[:, -6:].equal(x[:, -12:-6].flip(1))
    assert x[6:-6, 6:-6].equal(replace(read, mirrored=False)(image)[0, 6:-6, 6:-6])
