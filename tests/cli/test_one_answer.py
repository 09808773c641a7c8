"""Every way to ask a classifier gives the same calibrated answer."""

import csv
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.runs import run_folder
from sanain_fast.tasks import class_scores
from tests.cli.runs import FIXTURES, QUICK, call, spots, succeeds, without_report

X, Y = spots(80)
SHIFTED = {"scale": 3.0, "offsets": [0.0, 20.0]}  # changes labels, so it shows wherever it is lost


def trained(root, y, *flags):
    splits = {"train": slice(32), "val": slice(32, 72), "test": slice(72, None)}
    arrays = {f"{k}_{name}": a[at] for k, a in (("x", X), ("y", y)) for name, at in splits.items()}
    np.savez(root / "d.npz", **arrays)
    np.save(root / "test.npy", X[72:])
    flags = "--epochs", 6, "--width", 0.25, *QUICK, *flags
    with without_report():
        succeeds("train", "--data", root / "d.npz", "--out", root / "run", *flags)
    return root / "run"


def predicted(run, path, *flags):
    """Return the rows, and their probabilities."""
    out = succeeds("predict", run, path, "--probabilities", *flags)
    rows = list(csv.DictReader(out.splitlines()))
    return rows, torch.tensor([[float(row["p_0"]), float(row["p_1"])] for row in rows])


def inputs(model):
    return torch.stack([model.preprocess(x) for x in X[72:]])


def test_a_model_that_is_always_right_is_confident(tmp_path):
    run = trained(tmp_path, Y, "--label-smoothing", 0.5)
    rows, _ = predicted(run, tmp_path / "test.npy")
    assert [int(row["label"]) for row in rows] == Y[72:].tolist()
    assert np.mean([float(row["confidence"]) for row in rows]) > 0.95


@pytest.mark.parametrize("flags", [(), ("--method", "backbone"), ("--backbone", "small")])
def test_all_answers_agree(tmp_path, monkeypatch, flags):
    fitted_on = set()

    def fit(logits, _):
        fitted_on.add(len(logits))
        return SHIFTED

    monkeypatch.setattr(class_scores, "fit_calibration", fit)
    run = trained(tmp_path, Y, "--epochs", 1, *flags)
    assert fitted_on == {40}
    shared = tmp_path / "shared"
    shutil.copytree(run, shared, ignore=shutil.ignore_patterns("[hr]*", "check*", "metrics*"))
    model, plain = sf.load(shared), run_folder.read_config(run).method().model.eval()
    plain.load_state_dict(model.state_dict())
    assert type(model) is type(plain)
    x = inputs(model)
    logits = (3 * plain(x) + torch.tensor([0, 20])).detach()

    sf.save(model, tmp_path / "saved")
    for each in (model, sf.load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        assert_close(each(x), logits)
    if isinstance(model, sf.SANAIN):
        assert_close(model.moments(x)[0], logits)
        sf.save(model.backbone, tmp_path / "backbone")
        assert_close(sf.load(tmp_path / "backbone")(x), model.backbone(x))
    more = ["--variance"] if isinstance(model, sf.SANAIN) else []
    rows, chances = predicted(shared, tmp_path / "test.npy", *more)
    assert_close(chances, logits.softmax(1), atol=1e-4, rtol=0)
    assert {(row["label"], row["confidence"] == row["p_1"]) for row in rows} == {("1", True)}
    loss = torch.nn.functional.cross_entropy(logits, torch.as_tensor(Y[72:])).item()
    metrics = json.loads((run / "metrics.json").read_text())
    for found in (metrics, json.loads(succeeds("eval", run))):
        assert found["class_recall"] == {"0": 0, "1": 1}
        assert found["test_loss"] == pytest.approx(loss, 1e-4)
    assert metrics["val_error"] == 50
    if not flags:
        succeeds("export", shared, "--format", "torch")
        exported = torch.export.load(shared / "model.pt2").module()
        assert_close(exported(x), logits, atol=1e-4, rtol=1e-4)


def test_several_labels_agree(tmp_path):
    run = trained(tmp_path, np.stack([Y, Y], 1))
    assert json.loads((run / "metrics.json").read_text())["calibration"]["scale"] != 1
    rows, chances = predicted(run, tmp_path / "test.npy")
    model = sf.load(run)
    assert_close(model(inputs(model)).sigmoid(), chances, atol=1e-4, rtol=0)
    assert [row["labels"] for row in rows] == ["", "0;1"] * 4


def test_a_finished_run_of_format_2_keeps_its_answers(tmp_path):
    run, data = shutil.copytree(FIXTURES / "format2", tmp_path / "run"), FIXTURES / "spots.npz"
    before = succeeds("predict", run, data)
    assert "has no calibration" in call("predict", run, data, "--probabilities")[2]
    with without_report():
        succeeds("train", "--resume", "--out", run, "--data", data, "--device", "cpu")
    assert succeeds("predict", run, data) == before

    (run / "metrics.json").write_text(json.dumps({"calibration": SHIFTED}))
    model = sf.load(run)
    np.save(tmp_path / "test.npy", X[72:])
    expected = (3 * model(inputs(model)) + torch.tensor([0, 20])).softmax(1)
    assert_close(predicted(run, tmp_path / "test.npy")[1], expected, atol=1e-4, rtol=0)
