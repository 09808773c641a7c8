import json

import pytest
import torch

from sanain_fast.nn import SANAIN
from sanain_fast.training.planning import memory
from tests.cli.runs import call, succeeds, write_npz


def test_the_count_leaves_out_weights_and_takes_each_tensor_once():
    layers = torch.nn.Linear(1000, 30), torch.nn.ReLU(), torch.nn.Linear(30, 2)
    kept, largest = 1000 + 30, 1000  # the ReLU and the next layer keep the same tensor
    assert memory.sample_bytes(torch.nn.Sequential(*layers), (1, 1000)) == 4 * (kept + 2 * largest)


@pytest.fixture
def passes(monkeypatch, narrow, no_reports):
    """Make five samples fit, and list the size of each pass."""
    sizes, forward = [], SANAIN.forward
    monkeypatch.setattr(memory, "sample_bytes", lambda *_: memory.LIMIT // 5)

    def spy(model, x, *target):
        sizes.append(len(x))
        return forward(model, x, *target)

    monkeypatch.setattr(SANAIN, "forward", spy)
    return sizes


def test_no_command_passes_more_than_fits(tmp_path, passes):
    data, run = write_npz(tmp_path / "d.npz", 60), tmp_path / "run"
    assert "parts of at most 5" in succeeds("train", "--data", data, "--out", run, "--epochs", 1)
    settings = json.loads((run / "config.json").read_text())["settings"]
    assert (settings["batch_size"], settings["micro_batch"]) == (32, 5)
    succeeds("eval", run)
    succeeds("predict", run, data)
    succeeds("invariance", run, "--angles", 1)
    assert max(passes) == 5


def test_a_whole_batch_that_is_asked_for_is_kept_with_a_warning(tmp_path, passes):
    flags = ("--epochs", 1, "--batch-size", 10, "--device", "cpu", "--out", tmp_path / "run")
    train = "train", "--data", write_npz(tmp_path / "d.npz"), *flags, "--overwrite"
    assert "--micro-batch 5: " in succeeds(*train) and max(passes) == 5
    status, _, err = call(*train, "--micro-batch", 0)
    assert (status, max(passes)) == (0, 10)
    assert "10 samples at once take up to 8.0 GiB" in err and "--micro-batch 5" in err


@pytest.mark.parametrize(
    ("flags", "largest", "warning"),
    [
        ("", 4, "4 samples at once take up to 16.0 GiB; if that is too much, give a lower --size"),
        ("--micro-batch 1", 1, "batch norm learns badly from 1 at once"),
        ("--backbone net-k", 1, ""),
    ],
)
def test_norms_get_four_samples_at_any_cost(tmp_path, passes, monkeypatch, flags, largest, warning):
    monkeypatch.setattr(memory, "sample_bytes", lambda *_: memory.LIMIT)
    data = ("--data", write_npz(tmp_path / "d.npz"), "--out", tmp_path / "run")
    status, _, err = call("train", *data, "--epochs", 1, "--device", "cpu", *flags.split())
    assert (status, max(passes), err.count("warning")) == (0, largest, bool(warning))
    assert warning in err
