"""A run folder of format 2 gives what it gave, and one of format 1 becomes one unchanged."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from tests.cli.runs import FIXTURES, succeeds

SPOTS = FIXTURES / "spots.npz"


def resumed(name, folder, data):
    """Return the config before and after one more epoch on a copy of a fixture."""
    config = shutil.copytree(FIXTURES / name, folder / "run") / "config.json"
    before = json.loads(config.read_text())
    flags = ("--epochs", 3, "--data", data, "--device", "cpu")
    assert "resuming after epoch 2" in succeeds("train", "--resume", "--out", config.parent, *flags)
    return before, json.loads(config.read_text())


def test_the_fixture_was_never_rewritten():
    paths = [*sorted((FIXTURES / "format2").iterdir()), FIXTURES / "format2_logits.npz"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    assert digest == "c31c3ca64d05a00f0a090d00faf647f6d8d4b4b9dd514839660bdb3cc2fa8c89"


def test_it_gives_the_same_inputs_and_logits():
    model = sf.load(FIXTURES / "format2")
    with np.load(SPOTS) as spots, np.load(FIXTURES / "format2_logits.npz") as stored:
        x = torch.stack([model.preprocess(sample) for sample in spots["x"][:8]])
        assert_close(x, torch.from_numpy(stored["x"]))
        assert_close(model(x), torch.from_numpy(stored["y"]), rtol=1e-4, atol=1e-4)


def test_it_scores_the_same_test_split(tmp_path):
    config = shutil.copytree(FIXTURES / "format2", tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace("/data/spots.npz", SPOTS.as_posix()))
    found = json.loads(succeeds("eval", config.parent, "--device", "cpu"))
    old = json.loads((config.parent / "metrics.json").read_text())
    assert found["test_loss"] == pytest.approx(old["test_loss"], rel=1e-3)


def test_it_resumes_with_its_statistics(tmp_path):
    before, after = resumed("format2", tmp_path, SPOTS)
    assert after["preprocessing"]["statistics"].pop("clarity") == []  # format 3's, and no floor
    assert after["preprocessing"].items() >= before["preprocessing"].items()


def test_format_1_migrates_with_its_scaling_and_its_splits(tmp_path):
    """A new run would use the groups and the test split, which format 1 did not know."""
    with np.load(SPOTS) as spots:
        x, y = spots["x"], spots["y"]
    np.savez(tmp_path / "d.npz", x=x, y=y, groups=np.arange(len(y)) // 4, xtest=x, ytest=y)
    before, after = resumed("format1", tmp_path, tmp_path / "d.npz")
    assert (before["format"], before["fingerprint"]) == (1, after["fingerprint"])
    assert after["format"] >= 2 and json.loads(succeeds("eval", tmp_path / "run"))["samples"] == 16
    assert sf.load(tmp_path / "run").preprocess(x[0]).equal(torch.from_numpy(x[:1]) / 255)
