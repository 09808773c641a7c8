"""A run's own cuts keep identical samples in one split."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sanain_fast.runs import run_folder
from sanain_fast.training.planning import reading
from sanain_fast.training.planning.decisions import Decisions
from tests.cli.runs import QUICK, call, fails, spots, succeeds, without_report
from tests.tasks.shapes import TINY

X, Y = spots(40)
THRICE = np.tile(np.arange(40), 3)


def completed(tmp_path, arrays, fold=None, **flags):
    np.savez(tmp_path / "d.npz", **arrays)
    found = reading.read(decisions := Decisions({"data": str(tmp_path / "d.npz"), **flags}))
    return reading.completed(found, decisions.settings, fold)


def shared(data):
    """Count the times that the same values are in a further split."""
    held = [{x.tobytes() for x in split.items} for split in data.splits.values()]
    return sum(map(len, held)) - len(set.union(*held))


TARGETS = {
    "classes": Y,
    "numbers": np.arange(40) / 4,
    "labels": np.stack([Y, np.arange(40) % 3 == 0], 1),
    "masks": np.pad(np.ones((40, 4, 4), np.uint8), ((0, 0), (2, 2), (2, 2))),
}


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("fold", [None, 2])
def test_copies_stay_in_one_split(tmp_path, targets, fold):
    data = completed(tmp_path, {"x": X[THRICE], "y": TARGETS[targets][THRICE]}, fold, folds=4)
    assert shared(data) == 0 and data.warnings == ()
    assert len(data.splits["test"]) == pytest.approx(30 if fold else 12, abs=3)
    assert not any("group" in note for note in data.notes)


def test_a_copy_under_another_patient_joins_the_two(tmp_path):
    x, groups = X.copy(), np.arange(40) // 4
    x[4::8] = x[::8]
    for seed in range(3):
        data = completed(tmp_path, {"x": x, "y": Y, "groups": groups}, seed=seed)
        assert shared(data) == 0
        assert sum(len(set(split.groups)) for split in data.splits.values()) == 10
        assert len(set(data.splits["test"].groups)) == 2


def test_a_class_of_two_patterns_still_reaches_every_split(tmp_path):
    order = np.where(Y[THRICE], THRICE, THRICE % 4)
    data = completed(tmp_path, {"x": X[order], "y": Y[order]})
    assert all(set(split.labels) == {0, 1} for split in data.splits.values())
    assert {Y[order[members[0]]] for members in data.identical} == {1}
    assert len(data.identical) == 20 and "identical to training" in data.warnings[0]


def test_numbers_that_each_have_one_image_can_be_cut(tmp_path):
    order = np.arange(3).repeat(30)
    data = completed(tmp_path, {"x": X[order], "y": order + 0.5})
    assert [len(split) for split in data.splits.values()] == [73, 8, 9]


def test_blank_tiles_are_not_copies(tmp_path):
    x = X.copy()
    x[1::2][:15] = 0
    data = completed(tmp_path, {"x": x, "y": Y})
    assert data.identical == data.warnings == () and shared(data) > 0


def test_own_splits_are_kept_with_a_warning(tmp_path):
    data = completed(tmp_path, {"x": X, "y": Y, "x_test": X[:4], "y_test": Y[:4]})
    assert len(data.splits["test"]) == 4 and "identical to training" in data.warnings[0]


@without_report()
def test_a_stored_run_cuts_as_it_did(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=X[THRICE], y=Y[THRICE])
    train = ("train", "--data", path, "--out", run := tmp_path / "run", *QUICK, *TINY)
    status, out, err = call(*train, "--epochs", 1, "--folds", 2)
    assert status == 0 and "identical" not in err and " groups" not in out
    for folder in (run, run / "folds/1", run / "folds/2"):
        assert shared(run_folder.read_config(folder).data()) == 0
    stored = json.loads((run / "metrics.json").read_text())
    again = json.loads(succeeds("eval", run))
    assert "groups" not in again and again["test_loss"] == pytest.approx(stored["test_loss"], 1e-4)
    succeeds(*train, "--resume")
    config = run_folder.read_config(run)
    assert len(config.identical) == 40
    with pytest.raises(ValueError, match="cannot be rebuilt"):  # a run without them cuts otherwise
        replace(config, identical=()).data()
    np.savez(path, x=X, y=Y)
    assert "samples were added, removed" in fails("eval", run)
