"""The work of a step outside the network."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from sanain_fast.data.dataset import Split
from sanain_fast.data.sources import catalogue
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import Settings
from sanain_fast.training import optimizers, resident
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World
from tests.cli.runs import TWO_CLASSES

CPU = torch.device("cpu")


def method(samples=8, **settings):
    settings = Settings(backbone="small", method="backbone", width=0.25, **settings)
    return BackboneAlone(settings, (1, 8, 8), TWO_CLASSES, samples)


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "rmsprop"])
def test_the_fused_optimiser_goes_on_from_the_state_of_an_unfused_one(name, monkeypatch):
    plain = method(optimizer=name, weight_decay=0.1).double()
    unfused = optimizers.create(plain, torch.device("meta"))

    def differentiate(model, step):
        torch.manual_seed(step)
        for number, parameter in enumerate(model.parameters()):
            parameter.grad = torch.randn_like(parameter) if number != step else None

    differentiate(plain, -1)
    unfused.step()
    fused = optimizers.create(twin := copy.deepcopy(plain), CPU)
    fused.load_state_dict(
        fused.state_dict() | copy.deepcopy({"state": unfused.state_dict()["state"]})
    )
    if "adam" in name:
        monkeypatch.delattr(torch.optim.Adam, "_init_group")  # which `step` would call
    versions = [each._version for each in twin.parameters()]
    for step in range(3):
        differentiate(twin, step)
        optimizers.step_on_cpu(fused)
    monkeypatch.undo()
    for step in range(3):
        differentiate(plain, step)
        unfused.step()
    torch.testing.assert_close(twin.state_dict(), plain.state_dict(), rtol=1e-10, atol=1e-12)
    assert all(each._version > was for each, was in zip(twin.parameters(), versions, strict=True))


def test_a_split_in_memory_gives_the_same_batches_and_reads_each_sample_once(monkeypatch):
    digits, read = catalogue.read("digits").splits["val"], []
    counted = replace(digits, read=lambda item: read.append(item) or digits.read(item))
    kept = resident.in_memory(counted)
    read.clear()
    for epoch, indices in enumerate(map(np.array, ([3, 1, 3], [1, 7], [7, 3, 1]))):
        assert all(map(torch.equal, kept.batch(indices, (epoch,)), digits.batch(indices, (epoch,))))
    assert len(read) == 3
    monkeypatch.setattr(resident, "_MOST_IN_MEMORY", 28 * 28 * 4 * len(digits) - 1)
    assert resident.in_memory(digits) is digits


def test_batches_that_are_built_together_keep_their_order_and_their_labels():
    numbers = np.arange(70)
    x = torch.from_numpy(numbers).float().view(-1, 1, 1, 1).expand(-1, 1, 8, 8)
    split = Split(x, numbers % 2, torch.as_tensor)
    trainer = Trainer(method(70, batch_size=4, augment=1, fill="reflect"), World(CPU), None)
    assert 1 < trainer.together < trainer.steps_per_epoch < 20
    order = [each for order, _ in trainer._sweeps(1, split, 20) for each in order]
    for indices, (x, target) in zip(order, trainer._supply(1, split, 20), strict=True):
        assert x.mean((1, 2, 3)).round().tolist() == indices.tolist()
        assert target.tolist() == (indices % 2).tolist()
