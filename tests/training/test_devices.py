import json
import socket
import weakref
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from tqdm import tqdm

import sanain_fast as sf
from sanain_fast.data.sources import catalogue
from sanain_fast.nn import SANAIN
from sanain_fast.runs.methods import Sanain
from sanain_fast.runs.settings import Settings
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World, joined
from tests.cli.runs import (
    FIXTURES,
    QUICK,
    TWO_CLASSES,
    checkpoint,
    finish,
    spots,
    start,
    succeeds,
    write_npz,
)
from tests.harness import relative_error

LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def method(side=8):
    torch.manual_seed(0)
    return Sanain(Settings(backbone="small", batch_size=8), (1, side, side), TWO_CLASSES, 20)


def two_processes(*arguments, **options):
    """Start the command as torchrun would, on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": LOOPBACK}
    ranks = [shared | {"WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    finish(*[start(*arguments, environment=rank, **options) for rank in ranks])


@pytest.fixture
def train(tmp_path):
    x, y = spots(24)  # neither the one validation sample nor the 7 test samples divide evenly
    splits = {"train": slice(16), "val": slice(16, 17), "test": slice(17, 24)}
    np.savez(
        tmp_path / "d.npz",
        **{f"{k}_{s}": v[part] for s, part in splits.items() for k, v in (("x", x), ("y", y))},
    )
    return ("train", "--data", tmp_path / "d.npz", "--epochs", 2, "--optimizer", "sgd", *QUICK)


def test_two_processes_end_as_one_given_the_whole_batch(train, tmp_path):
    train = (*train, "--recipe", "paper")  # whose only draws are the copies'
    finish(start(*train, "--out", tmp_path / "one", fixed_eps=True))
    two_processes(*train, "--out", tmp_path / "two", "--sync-norm", fixed_eps=True)
    assert_close(checkpoint(tmp_path / "two"), checkpoint(tmp_path / "one"), rtol=1e-3, atol=1e-5)


def test_the_test_metrics_of_two_processes_are_exact(train, tmp_path):
    two_processes(*train, "--out", tmp_path / "run")
    stored = json.loads((tmp_path / "run" / "metrics.json").read_text())
    found = json.loads(succeeds("eval", tmp_path / "run", "--device", "cpu"))
    assert found["test_error"] == stored["test_error"]
    assert found["test_loss"] == pytest.approx(stored["test_loss"], rel=1e-5)


def test_the_reducer_is_freed_before_the_process_group(monkeypatch):
    """The other order deadlocks, now and then."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    alone = partial(dist.init_process_group, store=dist.HashStore(), rank=0, world_size=1)
    alive, destroy = [], dist.destroy_process_group
    monkeypatch.setattr(dist, "init_process_group", alone)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: (alive.append(reducer()), destroy()))
    with pytest.raises(FloatingPointError), joined(torch.device("cpu")) as world:
        wrapped = world.wrap(torch.nn.Linear(2, 2))
        reducer = weakref.ref(wrapped.reducer)
        wrapped(torch.ones(1, 2)).sum().backward()
        raise FloatingPointError
    assert alive == [None]


def test_each_rank_has_its_own_samples_and_its_own_eps(monkeypatch):
    split = catalogue.read(str(FIXTURES / "spots.npz")).splits["train"]
    seen, draw = [], SANAIN._draw

    def spy(model, x):
        seen.append((x, draw(model, x)))
        return seen[-1][1]

    monkeypatch.setattr(SANAIN, "_draw", spy)
    monkeypatch.setattr(Trainer, "_measure_norms", lambda *_: None)  # it has batches of its own
    for name in ("wrap", "sum", "agree"):
        monkeypatch.setattr(World, name, lambda world, value: value)
    for rank in (0, 1):
        Trainer(method(), World(torch.device("cpu"), rank, 2), 0).epoch(
            1, split, tqdm(disable=True)
        )
    samples, eps = (torch.cat(each) for each in zip(*seen, strict=True))
    assert len(samples.unique(dim=0)) == 16
    assert len(eps.unique()) == eps.numel()


@pytest.mark.gpu
def test_a_run_moves_between_devices(tmp_path):
    data, run = write_npz(tmp_path / "d.npz", 80), tmp_path / "run"
    train = ("train", "--data", data, "--out", run, "--batch-size", 8, "--resume")
    for epochs, device in ((4, "cuda"), (5, "cpu"), (8, "cuda")):
        succeeds(*train, "--epochs", epochs, "--device", device)
    assert json.loads((run / "metrics.json").read_text())["test_error"] == 0
    x = torch.rand(4, 1, 8, 8)
    assert relative_error(sf.load(run, "cuda")(x.cuda()), sf.load(run)(x)) < 1e-2
