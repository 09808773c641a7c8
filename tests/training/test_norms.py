"""A trained model's norms hold the statistics of its own weights."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from tqdm import tqdm

from sanain_fast.data.dataset import Split
from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.regress import Regress
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World
from tests.cli.runs import QUICK, TWO_CLASSES, spots, succeeds


@pytest.mark.parametrize("method", ["sanain", "backbone", "cnn", "augerino"])
def test_a_dim_split_is_still_learned_in_eval_mode(method, narrow):
    x, y = spots(32)
    split = Split(torch.from_numpy(x)[:, None] / 65535, y, torch.as_tensor)
    settings = Settings(
        method=method, backbone="small", batch_size=16, epochs=8, learning_rate=0.03
    )
    torch.manual_seed(0)
    built = method_named(method)(settings, (1, 8, 8), TWO_CLASSES, len(y))
    trainer = Trainer(built, World(torch.device("cpu")), 0)
    for epoch in range(8):
        trainer.epoch(epoch + 1, split, tqdm(disable=True))
    assert TWO_CLASSES.scores(trainer.outputs(split), y)["error"] == 0


def test_they_do_not_lag_behind_a_large_step(narrow):
    x, y = spots(16)
    split = Split(torch.from_numpy(x)[:, None] / 255, y, torch.as_tensor)
    settings = Settings(backbone="small", schedule="step", learning_rate=1)
    built = method_named("backbone")(settings, (1, 8, 8), TWO_CLASSES, len(y))
    trainer = Trainer(built, World(torch.device("cpu")), 0)
    trainer.epoch(1, split, tqdm(disable=True))
    assert_close(trainer.outputs(split), built.model.train()(split.items), rtol=0.01, atol=0.01)


def test_a_network_that_learned_from_crops_has_those_of_whole_samples(narrow):
    x, y = spots(16, side=12)
    split = Split(torch.from_numpy(x)[:, None] / 255, y, torch.as_tensor)
    built = method_named("backbone")(
        Settings(backbone="small", crop=0.5), (1, 12, 12), TWO_CLASSES, 16
    )
    Trainer(built, World(torch.device("cpu")), 0).epoch(1, split, tqdm(disable=True))
    whole = split.items
    assert_close(built.model.eval()(whole), built.model.train()(whole), rtol=0.05, atol=0.05)


@pytest.mark.parametrize("bright", range(0, 160, 40))
def test_one_bright_sample_does_not_move_them(narrow, bright):
    x, y = spots(160)
    x = torch.from_numpy(x)[:, None] / 255
    settings = Settings(backbone="small", learning_rate=0, batch_size=16)
    trainer = Trainer(
        method_named("backbone")(settings, (1, 8, 8), TWO_CLASSES, 160), World(x.device), 0
    )

    def outputs(epoch, samples):
        trainer.epoch(epoch, Split(samples, y, torch.as_tensor), tqdm(disable=True))
        return trainer.outputs(Split(x, y, torch.as_tensor))

    usual, spoiled = outputs(1, x), x.clone()
    spoiled[bright] *= 38
    first, second = outputs(1, spoiled), outputs(2, spoiled)
    assert first.equal(second) and (first - usual).std() < 0.1 * usual.std(0).mean()


def test_a_regression_ends_on_the_statistics_that_it_predicts_with(narrow):
    x, y = spots(16)
    split = Split(torch.from_numpy(x)[:, None] / 255, np.float32(y[:, None]), torch.as_tensor)
    task = Regress(("value",), {"centre": [0.5], "spread": [0.5], "signed": [True]})
    built = method_named("backbone")(Settings(backbone="small", epochs=5), (1, 8, 8), task, 16)
    trainer, means = Trainer(built, World(torch.device("cpu")), 0), []
    for epoch in range(1, 6):
        trainer.epoch(epoch, split, tqdm(disable=True))
        means.append(built.state_dict()["model.unscaled.body.0.norm.running_mean"].clone())
    assert [mean.equal(means[-1]) for mean in means] == [False, False, True, True, True]


def test_8_bits_stored_in_16_train_as_bright_images_do(tmp_path, narrow, no_reports):
    x, y = spots(60)
    np.savez(tmp_path / "d.npz", x=x.astype(np.uint16), y=y)
    flags = ("--epochs", 4, "--learning-rate", 0.03, *QUICK)
    succeeds("train", "--data", tmp_path / "d.npz", "--out", tmp_path / "run", *flags)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test_error"] == 0
