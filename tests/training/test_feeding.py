"""What keeps a GPU busy, as far as it shows without one."""

import json

import pytest
import torch

from sanain_fast.data.sources import catalogue
from sanain_fast.runs.methods import Sanain
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks import task
from sanain_fast.training import world
from sanain_fast.training.augment import Augmentation
from sanain_fast.training.step import Step
from tests.cli.runs import QUICK, TWO_CLASSES, succeeds, write_npz


@pytest.mark.parametrize(
    ("shape", "backbone", "fill"),
    [((3, 12, 10), "compact64", "reflect"), ((1, 6, 6, 8), "compact3d32", "zeros")],
)
def test_a_step_and_its_augmentation_stay_on_the_device_and_read_no_value(shape, backbone, fill):
    """A meta tensor has no values, so a read by the host raises, as does a tensor left on it."""
    options = {"pose": "any", "augment": 1, "crop": 0.75, "max_shift": 1, "label_smoothing": 0.1}
    settings = Settings(backbone=backbone, fill=fill, train_copies=1, mirrors=True, **options)
    device = torch.device("meta")
    method = Sanain(settings, shape, TWO_CLASSES, 4).to(device)
    step = Step(method, TWO_CLASSES.batch_score, device)
    step.precision = torch.enable_grad  # autocast has no such device
    batch = torch.empty(4, *shape, device=device), torch.empty(4, dtype=torch.long, device=device)
    assert step(*Augmentation(settings, shape, device)(*batch, TWO_CLASSES)).is_meta
    assert all(parameter.grad.is_meta for parameter in method.parameters())


def test_a_gpu_gets_cudnns_autotuner(monkeypatch):
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    with world.joined(torch.device("cuda")):
        assert torch.backends.cudnn.benchmark


def test_autocast_leaves_the_batches_alone():
    split = catalogue.read("digits").splits["train"]
    expected = next(split.batches(4, key=(0, 1)))[0]
    with torch.autocast("cpu", torch.bfloat16):
        assert next(split.batches(4, key=(0, 1)))[0].equal(expected)


def test_validation_has_the_steps_precision_and_the_backends_are_the_steps(
    tmp_path, monkeypatch, no_reports
):
    lowered, outputs_of = [], task.outputs_of

    def spy(*args):
        lowered.append(torch.is_autocast_enabled("cpu"))
        with monkeypatch.context() as patch:
            patch.setenv("SANAIN_BACKEND", "reference")
            return outputs_of(*args)

    monkeypatch.setattr(task, "outputs_of", spy)
    monkeypatch.setattr(Step, "precision", lambda _: torch.autocast("cpu", torch.bfloat16))
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    flags = "--epochs", 1, "--width", 0.2, "--augment", 1, *QUICK  # which leaves nothing to a trial
    succeeds("train", "--data", data, "--out", run, *flags)
    assert lowered == [True, False, False]  # the test split is scored as `eval` scores it
    assert json.loads((run / "metrics.json").read_text())["backends"]["steerable_conv"] == "native"


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_cpu_trains_in_the_precision_that_is_asked(
    precision, tmp_path, monkeypatch, no_reports
):
    seen, forward = set(), Sanain.forward

    def spy(method, x, target):
        loss, logits = forward(method, x, target)
        seen.add(logits.dtype)
        return loss, logits

    monkeypatch.setattr(Sanain, "forward", spy)
    data, run = write_npz(tmp_path / "data.npz", 60), tmp_path / "run"
    flags = "--epochs", 3, "--width", 0.2, "--augment", 1, "--precision", precision, *QUICK
    succeeds("train", "--data", data, "--out", run, "--backbone", "small", *flags)
    assert seen == {getattr(torch, precision)}
    assert json.loads((run / "metrics.json").read_text())["test_error"] == 0
