"""A run folder of format 1 serves every command, and gives what it gave when it was written."""

import csv
import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.cli import main
from tests.cli.runs import FIXTURES

SPOTS = FIXTURES / "spots.npz"
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "format1", tmp_path / "run")


@pytest.fixture
def stored():
    """The logits of all of SPOTS as "spots", and those of the inputs "x" as "y"."""
    with np.load(FIXTURES / "format1_logits.npz") as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def command(*arguments):
    assert main(list(map(str, arguments))) == 0


def test_the_fixture_was_never_rewritten():
    paths = [*sorted((FIXTURES / "format1").iterdir()), FIXTURES / "format1_logits.npz", SPOTS]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    assert digest == "9c71a1ff5897a968b7e10478ca5efe8ec92a357f3df99d0d1e9552ac515f4683"


def test_it_loads(run, stored):
    model = sf.load(run)
    assert isinstance(model, sf.SANAIN) and not model.training and model.classes == ("0", "1")
    assert_close(model(stored["x"]), stored["y"], **CLOSE)


def test_it_predicts(run, stored, capsys):
    command("predict", run, SPOTS, "--device", "cpu")
    header, *rows = csv.reader(capsys.readouterr().out.splitlines())
    confidences, labels = stored["spots"].softmax(1).max(1)
    assert header == ["path", "label", "confidence"]
    assert [int(row[1]) for row in rows] == labels.tolist()
    assert_close(torch.tensor([float(row[2]) for row in rows]), confidences, **CLOSE)


def test_it_scores_the_same_test_split(run, capsys):
    config = run / "config.json"
    config.write_text(config.read_text().replace("/data/spots.npz", SPOTS.as_posix()))
    command("eval", run, "--device", "cpu")
    found, old = json.loads(capsys.readouterr().out), json.loads((run / "metrics.json").read_text())
    assert (found["samples"], found["test_error"]) == (16, old["test_error"])
    assert found["test_loss"] == pytest.approx(old["test_loss"], rel=1e-3)


def test_it_resumes_from_its_weights_and_optimiser(run):
    history, before = (run / "history.csv").read_text(), load_file(run / "checkpoint.safetensors")
    command("train", "--resume", "--out", run, "--epochs", 3, "--data", SPOTS, "--device", "cpu")
    after = load_file(run / "checkpoint.safetensors")
    assert (run / "history.csv").read_text().startswith(history)
    assert after["optimizer0/model.raw_theta/step"] == 3 * 16
    name = "last/model.backbone.stem.weight"
    assert 0 < (after[name] - before[name]).norm() < 0.1 * before[name].norm()


def test_it_exports(run, stored):
    command("export", run, "--format", "torch")
    x = torch.from_numpy(np.load(SPOTS)["x"])[:, None] / 255
    assert_close(torch.export.load(run / "model.pt2").module()(x), stored["spots"], **CLOSE)
