"""What a new run takes from its data and its minutes, and the flags that steer its fit."""

import csv
import json
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sanain_fast as sf
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import Settings
from sanain_fast.training import defaults, pace, plan, trials
from sanain_fast.training.loop import Trainer
from sanain_fast.training.step import Step
from sanain_fast.training.world import World
from tests.cli.runs import (
    QUICK,
    TWO_CLASSES,
    call,
    checkpoint,
    fails,
    succeeds,
    write_folder,
    write_npz,
)

WORLD = World(torch.device("cpu"))


def planned(tmp_path, x=None, y=None, **given):
    if x is not None:
        np.savez(tmp_path / "data.npz", x=x, y=np.arange(len(x)) % 2 if y is None else y)
        given["data"] = f"npz:{tmp_path / 'data.npz'}"
    return plan.new(given, tmp_path / "run", WORLD, 0.0)[0].settings


def noise(*shape):
    return np.random.default_rng(0).integers(1, 255, shape, np.uint8)


def history(folder):
    return list(csv.DictReader((folder / "history.csv").open()))


@pytest.fixture
def parts_show_the_class(monkeypatch):
    monkeypatch.setattr(trials.Trial, "corner_auc", lambda trial: 1.0)


def test_the_fill_and_the_crop_follow_the_images(tmp_path, parts_show_the_class):
    scene, thing = noise(20, 48, 48), np.pad(noise(20, 20, 20), [(0, 0), (14, 14), (14, 14)])
    found = [planned(tmp_path, x) for x in (scene, thing)]
    assert [(each.fill, each.crop) for each in found] == [("reflect", 0.625), ("zeros", 1)]
    assert {(each.pose, each.backbone, each.train_copies) for each in found} == {
        ("any", "compact64", 1)
    }


def test_scenes_get_four_turns_and_no_stretch_unless_a_flag_says_otherwise(
    tmp_path, parts_show_the_class
):
    def chosen(**given):
        found = planned(tmp_path, noise(20, 48, 48), **given)
        return found.group, found.width, found.crop, found.weight_decay, found.copies

    assert chosen() == ("C4", 2, 0.625, 0.3, 1)
    assert chosen(method="sanain") == chosen(init_range=1.5) == ("C4", 2, 0.625, 0.3, 2)
    assert chosen(width=1) == chosen(backbone="small") == (None, 1, 0.75, 0.05, 2)
    assert chosen(task="regress") == (None, 1, 1, 0.05, 2)
    assert [defaults._for_scenes(n)["weight_decay"] for n in (3_000, 50_000)] == [0.1, 0.05]


def test_a_run_on_scenes_is_its_backbone_yet_serves_as_a_sanain(tmp_path, request):
    data, run = tmp_path / "d.npz", tmp_path / "run"
    np.savez(data, x=noise(20, 48, 48), y=np.arange(20) % 2)
    said = succeeds("train", "--data", data, "--out", run, "--epochs", 1, *QUICK)
    assert "backbone alone" in said
    assert "learned range" not in (said + (run / "report.html").read_text()).lower()
    request.getfixturevalue("no_reports")
    model, x = sf.load(run), torch.randn(2, 1, 48, 48)
    torch.testing.assert_close(model(x.rot90(1, (2, 3))), model.backbone(x), atol=1e-4, rtol=1e-4)
    assert model.scale_range == (1, 1)
    status, out, err = call("predict", run, data, "--variance")
    assert status == 0 and out.splitlines()[1].endswith(",0") and "has one copy" in err
    train = "train", "--data", data, "--init", run, "--epochs", 1, "--overwrite", *QUICK
    for flags, copies, most in (((), 1, 1), (("--copies", 2), 2, 1.25)):
        succeeds(*train, "--out", tmp_path / "next", *flags)
        tuned = sf.load(tmp_path / "next")
        assert (tuned.copies, tuned.scale_range[1]) == (copies, pytest.approx(most, 0.01))


def test_digits_learn_their_pose_and_a_recipe_keeps_the_papers_method(tmp_path):
    assert planned(tmp_path).pose == "learned"
    paper = planned(tmp_path, recipe="paper")
    assert paper == Settings(recipe="paper", backbone="small", epochs=12, learning_rate=5e-3)


def test_rare_classes_are_drawn_more_often(tmp_path):
    labels = (np.arange(200) % 10 == 0).astype(int)
    settings = planned(tmp_path, noise(200, 8, 8), labels)
    trainer = Trainer(BackboneAlone(settings, (1, 8, 8), TWO_CLASSES, 200), WORLD, 0)
    drawn = np.concatenate([trainer._order((0, epoch), labels) for epoch in range(20)])
    assert labels[drawn].mean() == pytest.approx(0.25, abs=0.03)


def test_flags_of_the_copies_keep_their_meaning(tmp_path):
    odd = planned(tmp_path, noise(20, 8, 8), copies=3)
    assert (odd.copies, odd.scaling, odd.train_copies) == (3, "uniaxial", 0)
    volumes = planned(tmp_path, noise(20, 6, 6, 6))
    assert (volumes.copies, volumes.scaling, volumes.backbone) == (3, "crossed", "compact3d32")


def test_label_smoothing_is_torchs():
    settings = Settings(backbone="compact64", width=0.1, label_smoothing=0.2)
    method, target = BackboneAlone(settings, (1, 8, 8), TWO_CLASSES, 4), torch.tensor([0, 1, 1])
    loss, logits = method(torch.randn(3, 1, 8, 8), target)
    torch.testing.assert_close(loss, F.cross_entropy(logits, target, label_smoothing=0.2))


def test_the_default_model_ignores_quarter_turns_and_mirrors_if_asked(tmp_path):
    data, run = write_folder(tmp_path / "data"), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, "--mirrors", *QUICK)
    model, x = sf.load(run), torch.randn(3, 1, 8, 8)
    for moved in (x.rot90(1, (2, 3)), x.flip(2)):
        torch.testing.assert_close(model(moved), model(x), atol=1e-4, rtol=1e-4)
    header, row = succeeds("predict", run, data / "spot" / "00.png", "--pose").splitlines()
    assert header.endswith(",pose") and float(row.split(",")[-1].removesuffix("°")) % 45 == 0


def test_a_model_without_a_pose_says_so(tmp_path):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, "--backbone", "net-k", *QUICK)
    assert "--pose needs" in fails("predict", run, data, "--pose")


def test_patience_stops_a_run_for_good(tmp_path, monkeypatch):
    flat = {"error": 1, "loss": 1, "balanced_error": 1}
    monkeypatch.setattr(type(TWO_CLASSES), "scores", lambda *args: flat)
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    for _ in range(2):
        flags = "--epochs", 9, "--patience", 2, "--width", 0.1, "--resume"
        assert "stopping early" in succeeds("train", "--data", data, "--out", run, *flags, *QUICK)
        assert len(history(run)) == 3


def test_averaging_keeps_the_mean_and_trains_on_from_the_last_step(tmp_path, monkeypatch):
    seen, add = [], Trainer._add_to_means

    def spy(self, count):
        seen.append(self.method.model.raw_theta.item())
        add(self, count)

    monkeypatch.setattr(Trainer, "_add_to_means", spy)
    data, run = write_npz(tmp_path / "data.npz", 40), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, "--average", *QUICK)
    assert len(set(seen)) == 4
    assert sf.load(run).raw_theta.item() == pytest.approx(np.mean(seen))
    assert checkpoint(run)["last/model.raw_theta"].item() == seen[-1]


@pytest.mark.parametrize("more", [(), pytest.param(("--folds", 2), marks=pytest.mark.full)])
def test_a_run_ends_within_its_minutes_though_the_machine_slows(tmp_path, monkeypatch, more):
    now, step, start = [0.0], Step.__call__, time.monotonic()

    def slow_step(self, *batch):
        now[0] += 2 if now[0] < 40 else 3
        return step(self, *batch)

    monkeypatch.setattr(pace, "clock", lambda: start + now[0])
    monkeypatch.setattr(Step, "__call__", slow_step)
    monkeypatch.setattr(pace.Pace, "probes", lambda *args: 0)
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--minutes", 3, "--epochs", 4, *more, *QUICK)
    assert 0.8 * 180 < now[0] <= 181
    assert float(history(run)[-1]["learning_rate"]) < 1e-3
    assert json.loads((run / "config.json").read_text())["settings"]["width"] == 0.5


def test_more_time_buys_width_and_more_data_takes_it_back():
    widths = [defaults.width_for(*args) for args in [(500, 30), (8_000, 30), (8_000, 300)]]
    assert widths == [0.5, 2, 0.75]
