"""On a CPU, training measures each sample's frame once."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tqdm import tqdm

from sanain_fast.data.dataset import Split
from sanain_fast.nn.frame import locating
from sanain_fast.runs.methods import Sanain
from sanain_fast.runs.settings import Settings
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World
from tests.cli.runs import TWO_CLASSES
from tests.nn.test_frame import letters

SAMPLES, FOR_THE_NORMS = 12, 12


def trained(split, monkeypatch, **more):
    """Return the mean loss of three epochs, and how many samples were measured in them."""
    shape, measured, located = tuple(split.items.shape[1:]), [], locating.located
    backbone = "compact64" if len(shape) == 3 else "compact3d32"
    table = {"frame": "affine", "frame_side": 8, "frame_head": True, "pose": "any", "width": 0.25}
    settings = Settings(
        backbone=backbone, batch_size=4, epochs=3, learning_rate=1e-5, **table, **more
    )
    torch.manual_seed(0)
    trainer = Trainer(Sanain(settings, shape, TWO_CLASSES, SAMPLES), World(torch.device("cpu")), 0)
    with monkeypatch.context() as patch:
        patch.setattr(locating, "located", lambda x: measured.append(len(x)) or located(x))
        losses = [trainer.epoch(n, split, tqdm(disable=True))["train_loss"] for n in (1, 2, 3)]
    return losses, sum(measured) - 3 * FOR_THE_NORMS


def some_letters(ndim):
    return Split(letters(ndim, 14, SAMPLES), np.arange(SAMPLES) % 2, torch.as_tensor)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_steps_are_those_that_measure_anew(ndim, monkeypatch):
    losses, measured = trained(split := some_letters(ndim), monkeypatch)
    anew, measured_anew = trained(replace(split, transform=lambda x, draws: x), monkeypatch)
    assert (measured, measured_anew) == (SAMPLES, 3 * SAMPLES)
    assert losses == pytest.approx(anew, rel=1e-3)


def test_parts_of_a_batch_are_measured_anew(monkeypatch):
    assert trained(some_letters(2), monkeypatch, micro_batch=2)[1] == 3 * SAMPLES
