"""Finding nothing where there is nothing earns no score."""

import csv
import json

import numpy as np
import pytest
import torch
from torch import nn
from tqdm import tqdm

from sanain_fast.data.dataset import Split
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.multilabel import Multilabel
from sanain_fast.tasks.segment import Segment
from sanain_fast.training.loop import Trainer
from sanain_fast.training.step import Step
from sanain_fast.training.world import joined
from tests.cli.runs import QUICK, spots, succeeds
from tests.tasks.shapes import TINY

CPU = torch.device("cpu")


class Echo(nn.Module):
    """A model whose outputs are its inputs."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.gain * x.flatten(1)


class Echoing(BackboneAlone):
    def build(self):
        return Echo()


@pytest.mark.parametrize("micro_batch", [0, 1])
@pytest.mark.parametrize(("labels", "expected"), [([1, 1, *[0] * 6], 0.5), ([0] * 8, None)])
def test_an_epochs_f1_leaves_out_the_empty_batches(labels, expected, micro_batch):
    """Of two labelled samples one is found. Each is scored alone, beside six empty ones."""
    target = np.float32(labels)[:, None]
    logits = -torch.ones(8, 1, 1, 1)
    logits[0] = 2 * labels[0] - 1
    settings = Settings(batch_size=1 + 3 * micro_batch, micro_batch=micro_batch, learning_rate=0)
    with joined(CPU) as world:
        trainer = Trainer(Echoing(settings, (1, 1, 1), Multilabel(("a",)), 8), world, 0)
        row = trainer.epoch(1, Split(logits, target, torch.as_tensor), tqdm(disable=True))
    assert row.get("train_f1") == expected


def test_a_patch_without_objects_has_no_weight_in_the_dice():
    gain = torch.ones((), requires_grad=True)
    objective = nn.Module()
    objective.forward = lambda x, _: (gain * x.sum(), x)
    task = Segment(("ground", "cell"), {"legend": {"kind": "classes"}})
    # The first patch has three pixels of a cell, of which one is found. The second is empty.
    true, said = torch.tensor([[[1, 1, 1, 0], [0] * 4], [[1, 0, 0, 0], [0] * 4]]).float()
    target, outputs = (torch.stack([1 - each, each], 1) for each in (true, said))
    _, score, weight = Step(objective, task.batch_score, CPU, micro_batch=1)(outputs, target)
    assert (score / weight, weight) == (0.5, 0.5)


def test_a_split_without_labels_has_no_f1(tmp_path):
    (x, y), (other, _), run = spots(16), spots(8), tmp_path / "run"
    none = np.zeros((4, 2), int)
    splits = {"x_val": other[:4], "y_val": none, "x_test": other[4:], "y_test": none}
    np.savez(data := tmp_path / "d.npz", x=x, y=np.stack([y, y], 1), **splits)
    out = succeeds("train", "--data", data, "--out", run, "--epochs", 2, *QUICK, *TINY)
    metrics = json.loads((run / "metrics.json").read_text())
    assert "no test F1" in out and metrics["best_epoch"] == 2 and metrics["label_f1"] == {}
    assert not {"test_f1", "val_f1"} & {*metrics, *json.loads(succeeds("eval", run))}
    columns = next(csv.reader((run / "history.csv").read_text().splitlines()))
    assert "train_f1" in columns and "val_f1" not in columns
