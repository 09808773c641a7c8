"""What a run leaves for a paper: its splits, its test's predictions, and a wanted sensitivity."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import sanain_fast as sf
from sanain_fast.runs import run_folder, tables
from sanain_fast.tasks import sensitivity
from tests.cli.runs import QUICK, call, fails, spots, succeeds, without_report

RELEASE = Path(__file__).parents[1] / "promises/releases/0.2.0"


@pytest.fixture(autouse=True)
def no_report():
    with without_report():
        yield


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.mark.parametrize("task", ["classify", "multilabel", "regress", "segment"])
def test_a_stored_run_of_any_task_gains_its_tables(task, tmp_path):
    run, data = shutil.copytree(RELEASE / task, tmp_path / "run"), RELEASE / f"{task}.npz"
    succeeds("train", "--resume", "--out", run, "--data", data, "--device", "cpu")
    splits, metrics = run_folder.read_config(run).data().splits, metrics_of(run)
    listed = [(row["split"], row["sample"]) for row in rows_of(run / "splits.csv")]
    assert listed == [(name, s.name(at)) for name, s in splits.items() for at in range(len(s))]
    test, rows = splits["test"], rows_of(run / "test-predictions.csv")
    assert [row["sample"] for row in rows] == [name for split, name in listed if split == "test"]
    said = sf.load(run).predict(list(test.items))
    if task == "classify":
        assert [row["label"] for row in rows] == [each.label for each in said]
        wrong = np.mean([row["label"] != row["true"] for row in rows])
        assert 100 * wrong == pytest.approx(metrics["test_error"])
    elif task == "multilabel":
        assert [row["labels"] for row in rows] == [";".join(each.labels) for each in said]
    elif task == "regress":
        true, own = np.split(np.float64([[*row.values()][1:] for row in rows]), 2, 1)
        assert np.abs(true - own).mean() == pytest.approx(metrics["test_mae"], 1e-4)
    else:
        masks = np.load(run / "test-masks.npz")
        assert np.array_equal([masks[row["sample"]] for row in rows], [x.mask for x in said])
        for name, dice in metrics["class_dice"].items():
            own = [float(row[f"dice_{name}"]) for row in rows if row[f"dice_{name}"]]
            assert np.mean(own) == pytest.approx(dice, 1e-5)


def test_a_table_that_the_user_made_or_edited_is_never_lost(tmp_path):
    (tmp_path / "splits.csv").write_text("mine")
    edited, plain, read = (
        tables.write(tmp_path / name, [["a"]])
        for name in (tables.SPLITS, tables.PREDICTIONS, tables.LABEL_NEXT)
    )
    assert edited.name == "splits-2.csv" and plain.exists()
    edited.write_text("edited")
    run_folder.clear(tmp_path, keep=[read])
    left = {path.name: path.read_text("utf-8-sig") for path in tmp_path.glob("*.csv")}
    assert left == {"splits.csv": "mine", "splits-2.csv": "edited", "label-next.csv": "a\n"}


@pytest.mark.parametrize("positive", [0, 1])
def test_a_threshold_gives_the_wanted_sensitivity_on_new_samples(positive):
    rng, labels, found = np.random.default_rng(0), np.arange(4080) % 2, []
    for _ in range(100):
        logits = torch.tensor(np.eye(2)[labels] + rng.normal(size=(4080, 2)))
        fitted = {"scale": 2.0, "offsets": [0.3, -0.3]}
        moved = sensitivity.shifted(fitted, logits[:80], labels[:80], positive, 0.9)
        hit = (2 * logits.numpy() + moved["offsets"]).argmax(1)[labels == positive] == positive
        assert hit[:40].mean() >= 0.9
        assert sensitivity.unshifted(moved)["offsets"] == pytest.approx(fitted["offsets"])
        found.append(hit[40:].mean())
    assert 0.9 < np.mean(found) < 0.95


def test_a_sensitivity_is_part_of_the_model_and_can_be_set_afterwards(tmp_path):
    (x, y), run = spots(240), tmp_path / "run"
    y[::6] = 1  # a quarter of the positive samples look negative
    parts = {"train": slice(48), "val": slice(48, 144), "test": slice(144, None)}
    columns = {"x": x, "y": y, "groups": np.array([f"={at // 4}" for at in range(240)])}
    arrays = {f"{k}_{name}": a[at] for k, a in columns.items() for name, at in parts.items()}
    np.savez(tmp_path / "d.npz", **arrays)
    flags = "--epochs", 3, "--width", 0.25, "--pose", "any", "--augment", 0, *QUICK
    train = "train", "--data", tmp_path / "d.npz", "--out", run, *flags
    assert "--positive '0' or --positive '1'" in fails(*train, "--sensitivity", 0.9)
    printed = succeeds(*train, "--sensitivity", 0.95, "--positive", 1)
    metrics = metrics_of(run)
    said = np.array([int(each.label) for each in sf.load(run).predict(x)])
    for name in ("val", "test"):
        own, true = said[parts[name]], y[parts[name]]
        assert metrics[f"{name}_sensitivity"] == own[true == 1].mean()
        assert metrics[f"{name}_specificity"] == pytest.approx(1 - own[true == 0].mean())
    assert metrics["val_sensitivity"] >= 0.95 and "test sensitivity for 1" in printed
    for key in ("sensitivity", "auc"):
        assert (
            metrics[f"{key}_interval"][0] < metrics[f"test_{key}"] <= metrics[f"{key}_interval"][1]
        )
    assert "95% interval of AUC" in printed
    assert rows_of(run / "splits.csv")[0] == {"split": "train", "sample": "#0", "group": "'=0"}

    (run / "model.pt2").write_text("of the old threshold")
    succeeds(*train, "--resume", "--sensitivity", 0)
    assert "test_sensitivity" not in metrics_of(run) and not (run / "model.pt2").exists()
    plain = np.array([int(each.label) for each in sf.load(run).predict(x[48:144])])
    assert plain[y[48:144] == 1].mean() < 0.95
    assert metrics_of(run)["test_auc"] == pytest.approx(metrics["test_auc"])
    status, _, warned = call(*train, "--resume", "--sensitivity", 1)
    assert status == 0 and "expect no more than 0.985" in warned
    assert metrics_of(run)["val_sensitivity"] == 1
    assert sorted(path.name for path in run.glob("*s*.csv")) == [
        *("history.csv", "splits.csv", "test-predictions.csv")
    ]
