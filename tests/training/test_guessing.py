"""--unlabelled: which files are used, what is guessed of them, and what is listed."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from sanain_fast.data.sources import catalogue, pool
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.settings import Settings
from sanain_fast.training import guessing
from sanain_fast.training.guessing import NONE
from sanain_fast.training.loop import Trainer
from tests.cli.runs import (
    QUICK,
    TWO_CLASSES,
    call,
    checkpoint,
    fails,
    spots,
    succeeds,
    without_report,
)
from tests.tasks.shapes import save
from tests.training.test_devices import two_processes

SMALL = ("--width", 0.25, "--pose", "any", "--augment", 0, *QUICK)


@pytest.fixture(autouse=True)
def no_report():
    with without_report():
        yield


def cloud(seed):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(32, 32)), 2)
    return Image.fromarray((128 + 200 * smooth).clip(0, 255).astype(np.uint8))


def clouds(root, grouped):
    """Clouds 0 to 7 are for training, 8 to 11 for validation, and 12 to 15 for the test."""
    rows = ["path,label,split" + ",patient" * grouped]
    for seed, split in enumerate(["train"] * 8 + ["val"] * 4 + ["test"] * 4):
        save(root / f"{seed}.png", cloud(seed))
        rows.append(f"{seed}.png,{seed % 2},{split}" + f",p{seed // 2}" * grouped)
    (root / "d.csv").write_text("\n".join(rows))
    return catalogue.complete(catalogue.read(str(root / "d.csv")), "d.csv", 0)


def test_copies_of_held_out_samples_are_left_out_whatever_their_names(tmp_path):
    data, more = clouds(tmp_path, False), tmp_path / "more"
    save(more / "same.bmp", cloud(8))
    cloud(12).save(more / "lossy.jpg", quality=85)
    save(more / "larger.png", cloud(13).resize((64, 64)))
    save(more / "turned.png", np.rot90(np.array(cloud(14))).T[::-1].copy())
    save(more / "mirrored.png", np.array(cloud(9)).T.copy())
    save(more / "labelled.png", cloud(0))
    for seed in range(20, 90):
        save(more / f"{seed - 10}.png", cloud(seed))  # some have a held-out sample's name
    (more / "cut.png").write_bytes((more / "10.png").read_bytes()[:90])
    found = pool.gathered(more, data, ["path"], "group")
    assert sorted(Path(name).stem for name in found.names) == [*map(str, range(10, 80))]
    assert found.left_out == {"are validation or test samples": 5, "are training samples": 1}
    assert "1 cannot be read" in found.warnings[0] and "cut.png" in found.warnings[0]
    x, _ = found.joined.batch(np.array([3, 8, 77]))
    assert x[0].equal(data.splits["train"].batch(np.array([3]))[0][0])
    assert x[1:].equal(torch.stack([data.preprocessing(found.names[at]) for at in (0, -1)]))


def test_files_of_held_out_groups_are_left_out(tmp_path):
    data, table = clouds(tmp_path, True), tmp_path / "more.csv"
    given = {20: "p0", 21: "p4", 22: "p7", 23: "new", 12: "alias", 24: "alias"}
    for seed in given:
        save(tmp_path / f"more/{seed}.png", cloud(seed))
    table.write_text("path,patient\n" + "".join(f"more/{s}.png,{g}\n" for s, g in given.items()))
    found = pool.gathered(table, data, ["path"], "patient")
    assert [Path(name).stem for name in found.names] == ["20", "23"]
    with pytest.raises(ValueError, match="give a table with their paths and 'patient'"):
        pool.gathered(tmp_path / "more", data, ["path"], "patient")
    for rows, cause in (("20.png,", "the group is empty"), ("21.png,p4", "no sample is left")):
        table.write_text(f"path,patient\nmore/{rows}\n")
        with pytest.raises(ValueError, match=cause):
            pool.gathered(table, data, ["path"], "patient")


def test_each_class_takes_only_its_quota_of_its_surest():
    first = torch.tensor([0.6, 0.9, 0.8, 0.7, 0.4])
    found = guessing.confident(torch.stack([first, 1 - first], 1), np.array([2, 2]))
    assert found.tolist() == [NONE, 0, 0, NONE, 1]


def test_neighbours_mend_a_stray_guess_and_a_class_that_is_absent_is_not_forced():
    first = torch.tensor([0.3] + [0.9] * 19 + [0.1] * 20)
    chances, features = torch.stack([first, 1 - first], 1), torch.eye(2).repeat_interleave(20, 0)
    assert guessing.with_neighbours(chances, features).argmax(1).tolist() == [0] * 20 + [1] * 20
    even = torch.tensor([0.5, 0.5])
    assert not guessing.evened(chances[1:20], even).argmax(1).any()
    leaning = torch.tensor([[0.8, 0.2], [0.55, 0.45]])
    assert guessing.evened(leaning, even).argmax(1).tolist() == [0, 1]


def test_the_doubtful_come_first_from_each_class_in_turn():
    logits = torch.tensor([[3.0, 0], [0.2, 0], [0.1, 0], [0, 2], [0, 4]])
    assert guessing.worth_labelling(logits).tolist() == [2, 3, 1, 4, 0]


def test_renewals():
    assert [guessing.renewals(epochs) for epochs in (1, 3)] == [[], [1, 2]]
    assert guessing.renewals(60) == [20, 25, 30, 35, 40, 45, 50, 55]


@pytest.fixture
def train(tmp_path):
    x, y = spots(24)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    for index, image in enumerate([*spots(36)[0], *x]):
        save(tmp_path / f"more/{index:02}.png", image)
    return "train", "--data", tmp_path / "d.npz", "--unlabelled", tmp_path / "more", *SMALL, "--out"


def test_a_run_trains_on_growing_guesses_and_resumes_exactly(train, tmp_path, monkeypatch):
    whole, broken, flags = tmp_path / "whole", tmp_path / "broken", ("--epochs", 4, "--average")
    seen, differentiate = [], Trainer._differentiate

    def spy(trainer, x, target):
        seen.extend(zip((each.numpy().tobytes() for each in x), target.tolist(), strict=True))
        differentiate(trainer, x, target)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_differentiate", spy)
        printed = succeeds(*train, whole, *flags)
    assert "--prefer-later" in printed and "4 are validation or test samples" in printed
    taken = [int(row["guesses"]) for row in csv.DictReader((whole / "history.csv").open())]
    assert taken[1] == 0 < taken[2] < taken[3] <= 28
    assert len({*seen[: len(seen) // 4]}) == 20 and len({*seen[-len(seen) // 4 :]}) > 30
    guesses = checkpoint(whole)["guesses"]
    assert (guesses == torch.arange(36) % 2)[guesses != NONE].all()
    assert json.loads((whole / "metrics.json").read_text())["unlabelled"]["used"] == 36
    rows = list(csv.DictReader((whole / "label-next.csv").open(encoding="utf-8-sig")))
    said = csv.DictReader(succeeds("predict", whole, *(row["path"] for row in rows)).splitlines())
    assert len({row["path"] for row in rows}) == 36
    for row, own in zip(rows, said, strict=True):
        assert row["guess"] == own["label"] != row["runner_up"]
        assert float(row["confidence"]) == pytest.approx(float(own["confidence"]), abs=2e-4)

    save_state = State.save

    def interrupted(state, folder):
        save_state(state, folder)
        if len(state.history) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(State, "save", interrupted)
        assert call(*train, broken, *flags)[0] == 130
    moved = shutil.move(tmp_path / "more", tmp_path / "moved")
    succeeds("train", "--resume", "--out", broken, "--unlabelled", moved, "--device", "cpu")
    torch.testing.assert_close(checkpoint(whole), checkpoint(broken), atol=0, rtol=0)
    (tmp_path / "moved/00.png").unlink()
    assert "added, removed or renamed" in fails("train", "--resume", "--out", broken)


@pytest.mark.full
@pytest.mark.parametrize(
    "flags", [("--folds", 2, "--minutes", 0.01), ("--balance", 1, "--mirrors"), None]
)
def test_with_other_ways_to_train(train, tmp_path, flags):
    (succeeds if flags else two_processes)(*train, tmp_path / "run", "--epochs", 2, *flags or ())
    assert (checkpoint(tmp_path / "run")["guesses"] != NONE).any()


def test_what_is_refused(train, tmp_path):
    run, more = tmp_path / "run", tmp_path / "more"
    assert "No such file" in fails(*train, run, "--unlabelled", tmp_path / "none")
    assert "is inside --unlabelled" in fails(*train, more / "run")
    assert "is inside --data" in fails(*train, tmp_path.parent / "elsewhere", "--data", tmp_path)
    np.savez(tmp_path / "d.npz", x=spots(24)[0], y=np.linspace(0, 1, 24))
    assert "classification alone" in fails(*train, run) and not run.exists()


@pytest.mark.parametrize(("validated", "kept"), [(33, 4), (200, 3), (1000, 2)])
def test_a_later_epoch_is_kept_unless_it_is_clearly_worse(validated, kept):
    method = SimpleNamespace(settings=Settings(prefer_later=True), task=TWO_CLASSES)
    state = State(method, None, None, validated)
    errors = enumerate([70, 40, 46, 55], 1)
    state.history = [{"epoch": epoch, "val_error": x, "val_loss": 1} for epoch, x in errors]
    assert state.best_row["epoch"] == kept
