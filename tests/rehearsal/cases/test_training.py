"""The command, and its training loop, on a GPU."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from tqdm import tqdm

from sanain_fast.data.dataset import Data, Split
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.ops.gpu import support
from sanain_fast.runs import run_folder
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.methods import BackboneAlone, Sanain
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.regress import Regress
from sanain_fast.training import pace, resident
from sanain_fast.training.guessing import Guesses
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World
from tests.cli.runs import (
    TWO_CLASSES,
    call,
    checkpoint,
    fails,
    spots,
    succeeds,
    without_report,
    write_npz,
)
from tests.tasks.shapes import TINY, blocks
from tests.tasks.test_every_task import TARGETS, X
from tests.training.test_devices import LOOPBACK

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", 0)
full = pytest.mark.full
SAMPLES = 24


class Small(BackboneAlone):
    """A plain network with a norm, which costs the pretend GPU little."""

    def build(self):
        layers = torch.nn.Conv2d(1, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten()
        return self.task.finished(
            torch.nn.Sequential(*layers, torch.nn.Linear(144, self.task.outputs))
        )


class Waiting(Small):
    def forward(self, x, target):
        return super().forward(x * float(x.max() > -9), target)


class Synchronising(Small):
    """torch does not report this wait, so it breaks the capture."""

    def forward(self, x, target):
        if torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        return super().forward(x, target)


class SynchronisingBackward(Small):
    """The same, on autograd's thread."""

    def build(self):
        def wait(gradient):
            if torch.cuda.is_current_stream_capturing():
                torch.cuda.synchronize()

        network = super().build()
        next(network.parameters()).register_hook(wait)
        return network


def split_for(task=TWO_CLASSES, **options):
    x, y = spots(SAMPLES)
    labels = y if task is TWO_CLASSES else np.float32(y[:, None])
    return Split(torch.from_numpy(x)[:, None] / 255, labels, torch.as_tensor, **options)


class Framed(Sanain):
    def backbone(self):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, self.task.outputs))


def trainer_for(kind=Small, task=TWO_CLASSES, graphs=True, **settings):
    torch.manual_seed(0)
    settings = {"batch_size": 4, "epochs": 5, "augment": 1, "precision": "float32"} | settings
    method = kind(Settings(**settings), (1, 8, 8), task, SAMPLES).to(GPU)
    method.capturable = graphs
    return Trainer(method, World(GPU), 0)


def trained(trainer, split, epochs=2):
    rows = [trainer.epoch(epoch + 1, split, tqdm(disable=True)) for epoch in range(epochs)]
    with trainer.averaged():
        return rows, {name: t.cpu() for name, t in trainer.method.state_dict().items()}


def replays(trainer):
    return all(part.graph is not None for part in trainer.gpu.parts)


@pytest.mark.parametrize(
    "settings",
    [
        {"average": True, "micro_batch": 2, "erase": 0.3},
        {"optimizer": "sgd", "precision": "float16"},
        {"optimizer": "rmsprop", "crop": 1, "max_shift": 1, "mirrors": True},
        {"kind": Framed, "frame": "affine", "frame_side": 6, "frame_head": True, "pose": "any"},
        pytest.param({"kind": Sanain, "backbone": "compact64", "width": 0.1}, marks=full),
    ],
    ids=str,
)
def test_replayed_steps_equal_eager_ones(settings):
    graphed, eager = (trainer_for(graphs=graphs, **settings) for graphs in (True, False))
    assert_close(trained(graphed, split_for()), trained(eager, split_for()))
    assert replays(graphed) and not replays(eager)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "rmsprop"])
def test_the_optimiser_in_the_graph_is_the_cpus(optimizer):
    options = {"optimizer": optimizer, "augment": 0, "learning_rate": 1e-3}
    graphed = trainer_for(**options)
    on_cpu = Trainer(trainer_for(**options).method.cpu(), World(torch.device("cpu")), 0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        (rows, _), (expected, _) = trained(graphed, split_for()), trained(on_cpu, split_for())
    assert_close(rows, expected, rtol=1e-3, atol=1e-5)


def test_a_regression_is_captured_anew_once_its_norms_are_fixed():
    task = Regress(("value",), {"centre": [0.5], "spread": [0.5], "signed": [True]})
    graphed, eager = (trainer_for(task=task, graphs=graphs) for graphs in (True, False))
    assert_close(trained(graphed, split_for(task), 5), trained(eager, split_for(task), 5))
    assert replays(graphed)


@pytest.mark.parametrize(("streams", "launches"), [(False, 2), (True, 5)])
def test_a_warm_step_launches_next_to_nothing_and_never_waits(gpu, streams, launches):
    split = split_for(transform=(lambda x, draws: x) if streams else None)
    trainer = trainer_for()
    trained(trainer, split, 1)
    with gpu.watching() as seen:
        for given in trainer._supply(2, split, 6):
            trainer.gpu(given, 0.5)
    assert (seen.launches.count("graph"), len(seen.launches), seen.waits) == (
        6,
        6 + 6 * launches,
        0,
    )


def test_minutes_are_planned_with_replayed_steps(gpu):
    with gpu.watching() as seen:
        pace.measure(trainer_for().method, split_for().batch(np.arange(4)), World(GPU))
    assert seen.launches.count("graph") > 1


def test_replayed_steps_read_the_newest_guesses(tmp_path):
    x, y = spots(SAMPLES)
    np.save(tmp_path / "more.npy", spots(20)[0])
    read = Preprocessing(1, (8, 8))
    held = Split(spots(2)[0], y[:2], read)
    data = Data({"train": Split(x, y, read), "val": held, "test": held}, ("0", "1"), read)
    settings = {"augment": 0, "learning_rate": 1e-3, "unlabelled": str(tmp_path / "more.npy")}
    found = []
    for device in (torch.device("cpu"), GPU):
        method = trainer_for(**settings).method.to(device)
        guesses = Guesses(method.settings, data)
        trainer, rows = Trainer(method, World(device), 0, guesses), []
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for epoch in (1, 2, 3):
                rows.append(trainer.epoch(epoch, guesses.split, tqdm(disable=True)))
                guesses.take((np.arange(20) + epoch) % 2)  # first all wrong, and then all right
            found.append((rows, trainer.described(guesses.split, np.arange(SAMPLES, 44))))
    assert replays(trainer) and isinstance(trainer.gpu.split, resident.Resident)
    assert_close(*found, rtol=1e-2, atol=1e-3)
    assert rows[1]["train_error"] > rows[2]["train_error"] + 20


def test_data_that_does_not_fit_is_streamed(gpu):
    split = split_for()
    with gpu.memory_limit(3 * split.items.nbytes):
        assert resident.kept_on(GPU, split, 0) is split
    kept = resident.kept_on(GPU, split, 0)
    assert_close(list(kept.batches(5, GPU)), list(split.batches(5, GPU)), rtol=0, atol=0)


@pytest.mark.parametrize("axes", [2, pytest.param(3, marks=full)])
def test_resident_patches_are_the_hosts(tmp_path, axes):
    for number, sides in enumerate([(20, 9, 12), (5, 14, 9), (11, 11, 6), (6, 7, 8)] * 3):
        for folder, array in zip(("images", "masks"), blocks(number, sides[:axes]), strict=True):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "data" / folder / f"{number}.npy", array)
    flags = "--patch", 8, "--epochs", 1, "--batch-size", 64, *TINY, "--device", "cpu"
    with without_report():
        succeeds("train", "--data", tmp_path / "data", "--out", tmp_path / "run", *flags)
    split = run_folder.read_config(tmp_path / "run").data().splits["train"].ready()
    kept, order = resident.kept_on(GPU, split, 0), np.split(np.arange(60), 3)
    assert isinstance(kept, resident.Resident)
    found, expected = (list(each.batches(order, GPU, (3, 1))) for each in (kept, split))
    assert_close(found, expected, rtol=0, atol=0)
    assert not all(target.sum(1).all() for _, target in found)  # some reach past their sample


@pytest.mark.parametrize(
    ("kind", "cause"),
    [(Waiting, "host waits"), (Synchronising, "failed"), (SynchronisingBackward, "failed")],
)
def test_a_model_that_waits_trains_eagerly_with_one_notice(kind, cause, capsys):
    assert_close(trained(trainer_for(kind), split_for()), trained(trainer_for(), split_for()))
    (notice,) = capsys.readouterr().err.splitlines()
    assert "without a CUDA graph" in notice and cause in notice


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_step_that_overflows_in_float16_is_skipped(optimizer):
    trainer = trainer_for(precision="float16", optimizer=optimizer)
    trainer.step.scaler.load_state_dict(trainer.step.scaler.state_dict() | {"scale": 2.0**30})
    before = [each.detach().clone() for each in trainer.method.parameters()]
    trained(trainer, split_for(), 1)
    assert_close(list(trainer.method.parameters()), before, rtol=0, atol=0)
    assert replays(trainer) and trainer.step.scaler.get_scale() == 2.0**24
    rows, _ = trained(trainer, split_for(), 5)
    assert rows[-1]["train_loss"] < rows[0]["train_loss"]


def test_a_gpu_without_bfloat16_takes_float16(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda emulated=True: emulated)
    step = trainer_for(precision=None).step
    assert step.dtype == torch.float16 and step.scaler.is_enabled()
    flags = "--data", write_npz(tmp_path / "d.npz"), "--out", tmp_path / "run", "--augment", 0
    assert "lacks that type" in fails("train", *flags, "--precision", "bfloat16")


@pytest.mark.filterwarnings("error:.*is not used for this shape")
def test_a_short_run_learns_from_replayed_steps(gpu, tmp_path):
    data, run = write_npz(tmp_path / "d.npz", 60), tmp_path / "run"
    flags = "--epochs", 3, "--batch-size", 8, "--width", 0.2, "--augment", 1, "--device", "cuda"
    with without_report(), gpu.watching() as seen:
        printed = succeeds("train", "--data", data, "--out", run, *flags)
    assert f"--precision {'float16' if gpu.state.arch < 80 else 'bfloat16'}: this GPU" in printed
    assert seen.launches.count("graph") > 10
    if not support.why_not(GPU, torch.float32):
        assert "triton" in json.loads((run / "metrics.json").read_text())["backends"].values()
    assert json.loads((run / "metrics.json").read_text())["test_error"] == 0


def train_flags(task, folder):
    np.savez(folder / "d.npz", x=X, y=TARGETS[task][0] if task in TARGETS else np.arange(24) % 2)
    return "train", "--data", folder / "d.npz", *TINY, "--batch-size", 4, "--device", "cuda"


@full
@pytest.mark.parametrize("task", ["classify", *TARGETS])
def test_every_task_and_its_report_need_no_float64(gpu, task, tmp_path):
    with gpu.without_float64(), gpu.watching() as seen:
        status, _, err = call(
            *train_flags(task, tmp_path), "--out", tmp_path / "run", "--epochs", 2
        )
        assert status == 0 and "CUDA graph" not in err, err
        succeeds("eval", tmp_path / "run")
        if task not in ("segment", "objects"):
            succeeds("invariance", tmp_path / "run")
    assert "graph" in seen.launches


@full
@without_report()
def test_lila_needs_no_float64(gpu, tmp_path):
    flags = "--method", "lila", "--copies", 1, "--burn-in", 0, "--epochs", 1, "--width", 0.2
    with gpu.without_float64():
        succeeds(
            "train", "--data", write_npz(tmp_path / "d.npz"), "--out", tmp_path / "run", *flags
        )


@full
@without_report()
def test_a_resumed_run_in_float16_ends_as_an_unbroken_one(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("sanain_fast.training.step._STEPS_TO_DOUBLE", 3)
    train = *train_flags("classify", tmp_path), "--precision", "float16", "--epochs", 3, "--out"
    succeeds(*train, tmp_path / "whole")
    save = State.save

    def interrupted(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(State, "save", interrupted)
        assert call(*train, tmp_path / "broken")[0] == 130
    succeeds("train", "--resume", "--out", tmp_path / "broken")
    assert_close(*(checkpoint(tmp_path / name) for name in ("whole", "broken")), rtol=0, atol=0)


def in_two_processes(gpu, *arguments):
    """Start a program as torchrun would, on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": LOOPBACK}
    command = [sys.executable, "-m", "tests.rehearsal", "--kernels", "none", *map(str, arguments)]
    ranks = [shared | {"WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    processes = [subprocess.Popen(command, env=os.environ | rank) for rank in ranks]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


@full
def test_gpu_check_times_a_step_eagerly_and_as_graphs(gpu, tmp_path):
    script = "bench/gpu/timing.py", "ours", "tiny", "--out", tmp_path / "report"
    subprocess.run(
        [sys.executable, "-m", "tests.rehearsal", "--kernels", "none", *script], check=True
    )
    row = json.loads((tmp_path / "report").read_text().splitlines()[-1])
    assert row.keys() >= {"eager_ms", "graph_ms", "graphed_ms"} and "fault" not in row


@full
def test_two_processes(gpu):
    in_two_processes(gpu, "-m", "tests.rehearsal.two_processes")


@full
@pytest.mark.parametrize("more", [(), ("--sync-norm",)], ids=["graphs", "sync-norm"])
def test_the_command_in_two_processes(gpu, tmp_path, more, capfd):
    data, run = write_npz(tmp_path / "d.npz", 60), tmp_path / "run"
    flags = "--epochs", 3, "--batch-size", 8, "--width", 0.2, "--augment", 1, *more
    in_two_processes(gpu, "-m", "sanain_fast", "train", "--data", data, "--out", run, *flags)
    printed = capfd.readouterr()
    assert "2 x cuda" in printed.out and "CUDA graph" not in printed.err
    assert json.loads((run / "metrics.json").read_text())["test_error"] == 0
