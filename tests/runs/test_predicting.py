"""`sf.load(run).predict` gives what the command gives."""

import copy
import csv
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sanain_fast as sf
from sanain_fast.tasks import tiling
from tests.cli.runs import spots, succeeds, write_folder
from tests.tasks.shapes import blocks, save

RUNS = Path(__file__).parents[1] / "promises/releases/0.2.0"


def table(*arguments):
    return list(csv.DictReader(succeeds("predict", *arguments, "--raw").splitlines()))


@pytest.fixture(scope="module")
def model():
    return sf.load(RUNS / "classify")


def test_a_classifier_with_every_flag(model, tmp_path):
    folder, saved = write_folder(tmp_path / "new", count=5), tmp_path / "e.npy"
    flags = "--probabilities", "--variance", "--pose", "--embeddings", saved
    rows = table(RUNS / "classify", folder, *flags)
    found = model.predict(folder, probabilities=True, variance=True, pose=True, embeddings=True)
    assert len(rows) == 5 and isinstance(found[0], sf.Prediction)
    assert rows == [
        {"path": each.path, "label": each.label, "confidence": f"{each.confidence:.4f}"}
        | {"variance": f"{each.variance:.6g}", "pose": each.pose}
        | {f"p_{name}": f"{p:.4f}" for name, p in each.probabilities.items()}
        for each in found
    ]
    assert np.array_equal(np.load(saved), [each.embedding for each in found])
    logits = model(torch.stack([model.preprocess(each.path) for each in found]))
    assert [each.confidence for each in found] == pytest.approx(logits.softmax(1).amax(1).tolist())


def test_labels_and_numbers():
    run, data = RUNS / "multilabel", RUNS / "multilabel.npz"
    said = [";".join(each.labels) for each in sf.load(run).predict(data)]
    assert said == [row["labels"] for row in table(run, data)] and any(said)
    run, data = RUNS / "regress", RUNS / "regress.npz"
    said = [[f"{x:.7g}" for x in each.values.values()] for each in sf.load(run).predict(data)]
    assert said == [[*row.values()][1:] for row in table(run, data)]


def test_arrays_and_images_are_read_as_their_files_are(model, tmp_path):
    x, _ = spots(4)
    np.save(tmp_path / "x.npy", x)
    expected = [each.confidence for each in model.predict(str(tmp_path / "x.npy"))]
    assert len({*expected}) == 4
    for inputs, names in (
        (x, ["#0[0]", "#0[1]", "#0[2]", "#0[3]"]),
        (iter([x[0], Image.fromarray(x[1]), x[2:]]), ["#0", "#1", "#2[0]", "#2[1]"]),
    ):
        found = model.predict(inputs)
        assert [each.confidence for each in found] == expected
        assert [each.path for each in found] == names
    assert model.predict([]) == []
    with pytest.raises(TypeError, match="got Tensor"):
        model.predict(torch.from_numpy(x))


def test_a_mask_in_tiles_with_its_variance(tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "TILE", {2: 16})
    monkeypatch.setattr(tiling, "OVERLAP", {2: 8})
    run, image = RUNS / "segment", blocks(0, (21, 30))[0]
    path, model = save(tmp_path / "a.png", image), sf.load(run)
    (row,) = table(run, path, "--out", tmp_path / "masks", "--variance")
    for each in model.predict([path, image], variance=True):
        assert np.array_equal(each.mask, Image.open(row["mask"])) and np.ptp(each.mask)
        assert np.array_equal(each.variance, Image.open(row["variance"]))
        assert {f"share_{k}": f"{v:.6g}" for k, v in each.shares.items()}.items() < row.items()
    with pytest.raises(ValueError, match="makes masks"):
        model.predict(path, pose=True)


def test_a_bad_sample_is_raised_or_handed_over(model, tmp_path):
    inputs, errors = [tmp_path / "no.png", np.zeros(3), spots(1)[0][0]], []
    with pytest.raises(FileNotFoundError):
        model.predict(inputs)
    assert [each.path for each in model.predict(inputs, on_error=errors.append)] == ["#2"]
    assert "no.png" in str(errors[0]) and str(errors[1]).startswith("#1: a sample must have")
    with pytest.warns(UserWarning, match="far from the training values"):
        model.predict(inputs[2] * 1e3 + 1e6)


def test_a_copy_predicts_with_its_own_weights_and_keeps_its_mode(model):
    x = spots(2)[0]
    before = model.predict(x)[0].confidence
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.train().predict(x)[0].confidence == before
        assert all(module.training for module in other.modules())
        for parameter in other.parameters():
            parameter.data.mul_(0.5)
        assert other.predict(x)[0].confidence != before == model.predict(x)[0].confidence
