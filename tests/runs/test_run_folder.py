import errno
import json
import os
import pickle
import random
import shutil
import signal
import time

import numpy as np
import pytest
import torch
from filelock import FileLock
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.runs import storage
from sanain_fast.runs.methods import Sanain
from tests.cli.runs import (
    FIXTURES,
    QUICK,
    checkpoint,
    contents,
    fails,
    finish,
    start,
    succeeds,
    without_report,
    write_npz,
)

DATA = ("--data", FIXTURES / "spots.npz")


@pytest.fixture
def run(tmp_path):
    """A copy of a stored run of two epochs. The original must never be written anew."""
    return shutil.copytree(FIXTURES / "format1", tmp_path / "run")


def longer(run):
    return ("train", "--resume", "--out", run, "--epochs", 3, "--device", "cpu", *DATA)


def test_format_1_gives_the_logits_it_always_gave(run):
    state = torch.get_rng_state()
    model = sf.load(str(run))
    assert state.equal(torch.get_rng_state())
    assert isinstance(model, sf.SANAIN) and not model.training
    assert model.classes == ("0", "1")
    with np.load(FIXTURES / "format1_logits.npz") as stored:
        x = torch.stack([model.preprocess(sample) for sample in np.load(DATA[1])["x"]])
        for inputs, logits in ((x, stored["spots"]), (torch.from_numpy(stored["x"]), stored["y"])):
            assert_close(model(inputs), torch.from_numpy(logits), rtol=1e-4, atol=1e-4)
    assert pickle.loads(pickle.dumps(model)).preprocess == model.preprocess


def test_format_1_resumes(run):
    before = (run / "history.csv").read_text()
    assert "resuming after epoch 2" in succeeds(*longer(run))
    assert (run / "history.csv").read_text().startswith(before)
    assert checkpoint(run)["optimizer0/model.raw_theta/step"] == 3 * 16
    assert json.loads((run / "metrics.json").read_text())["epochs"] == 3


@pytest.mark.parametrize("wanted", [1, pytest.param(20, marks=pytest.mark.full)])
def test_killed_runs_end_as_an_unbroken_one(tmp_path, wanted):
    def train(folder):
        return start("train", *DATA, *QUICK, "--epochs", wanted + 2, "--resume", "--out", folder)

    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    process = train(unbroken)
    began = time.monotonic()
    finish(process)
    duration, rng, kills = time.monotonic() - began, random.Random(0), 0
    while kills < wanted:
        shutil.rmtree(broken, ignore_errors=True)
        while True:
            process = train(broken)
            process.join(rng.uniform(0.1, 0.7) * duration if kills < wanted else 600)
            process.kill()
            process.join()
            if process.exitcode != -signal.SIGKILL or kills == wanted:
                break
            kills += 1
            if (broken / "model.safetensors").exists():
                sf.load(broken)
        assert process.exitcode == 0
        assert_close(checkpoint(broken), checkpoint(unbroken), rtol=0, atol=0)
        assert_close(sf.load(broken).state_dict(), sf.load(unbroken).state_dict(), rtol=0, atol=0)
        assert contents(broken).keys() == contents(unbroken).keys()
        duration *= 0.8  # if the run outpaced the kills, the next ones come sooner


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "model.safetensors", "metrics.json"])
@without_report()
def test_a_full_disk_loses_nothing(run, tmp_path, monkeypatch, name):
    def fsync(descriptor):
        third = len(storage.read_tensors(run / "checkpoint.safetensors")[1]["history"]) == 3
        if (run / f".{name}.partial").exists() and (third or name.startswith("check")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    spared = shutil.copytree(run, tmp_path / "spared")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert f"{name}: cannot write: No space left" in fails(*longer(run))
    assert not list(run.glob(".*.partial"))
    sf.load(run)
    succeeds(*longer(run))
    succeeds(*longer(spared))
    assert_close(checkpoint(run), checkpoint(spared), rtol=0, atol=0)
    assert_close(sf.load(run).state_dict(), sf.load(spared).state_dict(), rtol=0, atol=0)


def test_a_loss_that_is_not_finite_spares_the_checkpoint(run, monkeypatch):
    before, forward = contents(run), Sanain.forward
    monkeypatch.setattr(Sanain, "forward", lambda *args: [y * torch.nan for y in forward(*args)])
    message = fails(*longer(run))
    assert "loss became nan in epoch 3; checkpoint.safetensors keeps epoch 2" in message
    assert contents(run)["checkpoint.safetensors"] == before["checkpoint.safetensors"]
    sf.load(run)


@without_report()
def test_a_run_is_replaced_only_when_asked(run):
    (run / "notes.txt").write_text("mine")
    (run / "model.onnx").write_text("stale")
    before = contents(run)
    assert "already holds a run" in fails("train", *DATA, "--out", run)
    assert "has --copies 2" in fails(*longer(run), "--copies", 4)
    assert "below the 2 already done" in fails(*longer(run), "--epochs", 1)
    assert "splits cannot be rebuilt" in fails(
        *longer(run), "--data", write_npz(run.parent / "d.npz", 22)
    )
    assert "no such file" in fails("train", "--data", "nowhere", "--out", run, "--overwrite")
    with FileLock(run / ".lock"):
        assert "another process" in fails(*longer(run))
    assert contents(run) == before
    succeeds("train", *DATA, "--out", run, "--overwrite", "--epochs", 1, "--copies", 1)
    assert sf.load(run).copies == 1
    assert (run / "notes.txt").read_text() == "mine" and not (run / "model.onnx").exists()


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:-2] + bytes([content[-2] ^ 1]) + content[-1:],
    "pickle": lambda content: pickle.dumps({"weight": torch.ones(1)}),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "checkpoint.safetensors"])
def test_damage_is_named(run, name, damage):
    (run / name).write_bytes(DAMAGE[damage]((run / name).read_bytes()))
    before = contents(run)
    command = ("predict", run, DATA[1]) if name == "model.safetensors" else longer(run)
    assert f"{name}: the file is damaged" in fails(*command)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 4', "config.json: format 4 needs a newer release"),
        ('"seed"', '"novelty": 1, "seed"', "the setting 'novelty' needs a newer release"),
        ('"sanain"', '"novelty"', "the method 'novelty' needs a newer release"),
        ('"classes"', '"other"', "config.json: the file is damaged: it lacks 'classes'"),
        ('"channels": 1', '"channels": 3', "model.safetensors: the weights do not fit"),
    ],
)
def test_a_config_that_cannot_be_honoured(run, old, new, cause):
    (run / "config.json").write_text((run / "config.json").read_text().replace(old, new))
    assert cause in fails("eval", run)


def test_a_newer_or_missing_checkpoint(run):
    storage.write_tensors(run / "checkpoint.safetensors", {}, {"format": 4})
    assert "checkpoint.safetensors: format 4 needs a newer release" in fails(*longer(run))
    (run / "checkpoint.safetensors").unlink()
    assert "checkpoint.safetensors is missing" in fails(*longer(run))
    assert sf.load(run).copies == 2
    assert "not a run folder" in fails("eval", run.parent)
