"""What a new run takes from its data."""

import numpy as np
import pytest
import torch

import sanain_fast as sf
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import Settings
from sanain_fast.training.loop import Trainer
from sanain_fast.training.planning import defaults, new_run, reading, trials
from sanain_fast.training.planning.decisions import Decisions
from sanain_fast.training.planning.facts import Facts
from sanain_fast.training.world import World
from tests.cli.runs import (
    QUICK,
    TWO_CLASSES,
    call,
    succeeds,
)

WORLD = World(torch.device("cpu"))


def planned(tmp_path, x=None, y=None, **given):
    if x is not None:
        np.savez(tmp_path / "data.npz", x=x, y=np.arange(len(x)) % 2 if y is None else y)
        given["data"] = f"npz:{tmp_path / 'data.npz'}"
    return new_run.planned(given, {}, WORLD, 0.0)[0].settings


def noise(*shape):
    return np.random.default_rng(0).integers(1, 255, shape, np.uint8)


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


def test_scenes_get_four_turns_and_no_stretch(tmp_path, parts_show_the_class):
    def chosen(**given):
        found = planned(tmp_path, noise(20, 48, 48), **given)
        return found.group, found.width, found.crop, found.weight_decay, found.unstretched

    assert chosen() == chosen(method="sanain") == ("C4", 2, 0.625, 0.3, True)
    assert chosen(copies=2) == chosen(init_range=1.5) == ("C4", 2, 0.625, 0.3, False)
    assert chosen(width=1) == ("C4", 1, 0.625, 0.3, True)
    assert chosen(backbone="small") == (None, 1, 0.625, 0.3, True)
    assert chosen(task="regress") == (None, 1, 1, 0.05, False)


@pytest.mark.parametrize(("samples", "decay", "width"), [(3_000, 0.1, 2), (50_000, 0.05, 3)])
def test_more_scenes_get_less_decay_and_more_width(tmp_path, samples, decay, width):
    np.savez(tmp_path / "d.npz", x=noise(20, 48, 48), y=np.arange(20) % 2)
    decisions = Decisions({"data": f"npz:{tmp_path / 'd.npz'}"})
    data = reading.completed(reading.read(decisions), decisions.settings)
    facts = Facts(data, TWO_CLASSES, "npz", None)
    facts.samples = samples
    defaults.complete(decisions, facts)
    assert (decisions.settings.weight_decay, decisions.settings.width) == (decay, width)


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
    assert planned(tmp_path, frame="none").pose == "learned"
    paper = planned(tmp_path, recipe="paper")
    assert paper == Settings(recipe="paper", backbone="small", epochs=12, learning_rate=5e-3)


def test_rare_classes_are_drawn_more_often(tmp_path):
    labels = (np.arange(200) % 10 == 0).astype(int)
    settings = planned(tmp_path, noise(200, 8, 8), labels)
    trainer = Trainer(BackboneAlone(settings, (1, 8, 8), TWO_CLASSES, 200), WORLD, 0)
    drawn = np.concatenate([trainer._order((0, epoch), labels) for epoch in range(20)])
    assert labels[drawn].mean() == pytest.approx(0.25, abs=0.03)


def test_the_copies_are_crossed_if_the_axes_can_share_them(tmp_path):
    odd = planned(tmp_path, noise(20, 8, 8), copies=3)
    assert (odd.copies, odd.scaling, odd.train_copies) == (3, "uniaxial", 1)
    volumes = planned(tmp_path, noise(20, 6, 6, 6))
    assert (volumes.copies, volumes.scaling, volumes.backbone) == (3, "crossed", "compact3d32")
