import csv
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sanain_fast as sf
from sanain_fast.data.sources import digits
from sanain_fast.evaluation import figures, robustness
from sanain_fast.runs.methods import Sanain
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.classify import Classify
from sanain_fast.training import optimizers
from tests.cli.runs import (
    QUICK,
    TWO_CLASSES,
    fails,
    spots,
    succeeds,
    without_report,
    write_folder,
    write_npz,
)

MARKUP = '<img src=x onerror=alert(1)> & "so" on'


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    data = root / "data"
    for split, count in (("train", 40), ("test", 6)):
        write_folder(data / split, (MARKUP, "細胞"), count)
    shutil.copy(data / "train" / MARKUP / "00.png", data / "test/細胞/<b>odd.png")  # mislabelled
    run = root / "<i>run"
    out = succeeds("train", "--data", data, "--out", run, "--epochs", 10, "--tensorboard", *QUICK)
    with (run / "history.csv").open() as file:
        history = [
            {name: float(value) for name, value in row.items()} for row in csv.DictReader(file)
        ]
    return run, out, json.loads((run / "metrics.json").read_text()), history


def test_help_does_not_import_torch():
    for command in ([], ["train"]):
        arguments = [sys.executable, "-X", "importtime", "-m", "sanain_fast", *command, "--help"]
        result = subprocess.run(arguments, capture_output=True, text=True, check=True)
        assert "usage: sanain-fast" in result.stdout
        assert "argparse" in result.stderr
        assert not re.search(r"\| +(torch|numpy)$", result.stderr, re.MULTILINE)


def test_it_learns_and_says_what_it_decided(trained):
    _, out, metrics, history = trained
    assert metrics["test_error"] == pytest.approx(100 / 7)  # only the mislabelled image
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert len({1.25, history[0]["scale_max"], history[-1]["scale_max"]}) == 3
    for fact in (
        "2 classes",
        "36 train, 4 val, 7 test",
        "1 x 8 x 8",
        "backbone compact64",
        "14.29%",
    ):
        assert fact in out
    assert f"scale_max {metrics['learned']['scale_max']:.3f}" in out
    assert f"steerable_conv {metrics['backends']['steerable_conv']}" in out


@without_report()
def test_the_kept_model_is_the_best_on_validation_data(tmp_path):
    x, y = spots(24)  # learning makes it worse on validation data, and better on test data
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x, y_val=1 - y, x_test=x, y_test=y)
    run = tmp_path / "run"
    flags = "--epochs", 8, "--label-smoothing", 0, *QUICK  # smoothing would make it less sure again
    succeeds("train", "--data", tmp_path / "d.npz", "--out", run, *flags)
    history = np.genfromtxt(run / "history.csv", delimiter=",", names=True)
    best = np.sort(history, order=["val_error", "val_loss"])[0]
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["best_epoch"] == best["epoch"] < 8
    assert metrics["test_error"] == pytest.approx(100 - best["val_error"])
    model = sf.load(run)  # the history has the loss before calibration
    logits = model(torch.stack([model.preprocess(each) for each in x])).detach()
    loss = TWO_CLASSES.scores(logits / metrics["calibration"]["scale"], 1 - y)["loss"]
    assert loss == pytest.approx(best["val_loss"])


def test_the_report_is_complete_self_contained_and_escaped(trained):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((trained[0] / "report.html").read_text("utf-8"))
    names = [tag for tag, _ in tags]
    assert names.count("svg") == 4  # seven test samples give no curves under distortion
    assert names.count("img") == 4 * 3 + 6 * 2 + 1
    assert not {"script", "link", "i", "a"} & set(names)
    assert all(found["src"].startswith("data:image/png") for tag, found in tags if tag == "img")
    assert not any("onerror" in found for _, found in tags)
    assert {MARKUP, "<i>run", "is 細胞", "test/細胞/<b>odd.png"} <= set(texts)


def test_many_classes_get_a_list_of_confusions():
    split = digits.upright().subset(np.arange(3))
    logits = torch.eye(70)[[69, 69, 0]]
    names = [f"<{index}>" for index in range(70)]
    (table,) = Classify(names).sections(logits, split)[1].items
    assert table.rows == [("true", "predicted", "samples"), ("<0>", "<69>", 2)]
    assert "<td>&lt;69&gt;</td>" in figures.item(table)


def test_the_distortions_are_what_their_labels_say():
    x = torch.rand(2, 1, 9, 9)
    close = torch.testing.assert_close
    close(robustness.distort(x, "rotation", 90), x.rot90(1, (2, 3)))
    close(robustness.distort(x, "stretch", 2)[..., ::2], x[..., 2:7])
    close(robustness.distort(x, "shear", 0.5)[..., 6, 1:], x[..., 6, :-1])


def test_tensorboard_gets_the_history(trained):
    run, _, _, history = trained
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("val_loss")
    assert [event.step for event in events] == list(range(1, 11))
    assert [event.value for event in events] == pytest.approx([row["val_loss"] for row in history])


def test_the_default_is_the_embedded_digits(tmp_path, monkeypatch):
    few = digits.upright().subset(np.arange(0, 5000, 166))
    monkeypatch.setattr(digits, "upright", lambda: few)
    monkeypatch.chdir(tmp_path)
    assert "MNIST digits" in succeeds("train", "--epochs", 1)
    (run,) = (tmp_path / "runs").iterdir()
    model = sf.load(run)
    assert model.classes == tuple("0123456789")
    assert model.preprocess.shape == (1, 40, 40)


def test_volumes_and_the_flags_of_sanain(tmp_path):
    data, run = write_npz(tmp_path / "d.npz", 8, side=6, axes=3), tmp_path / "run"
    flags = "--copies 3 --scaling crossed --init-range 1.5 --fixed-range --range-weight 0"
    flags += " --variance-weight 0.5 --optimizer sgd --epochs 1"
    assert "backbone compact3d32" in succeeds("train", "--data", data, "--out", run, *flags.split())
    model = sf.load(run)
    assert (model.copies, model.scaling) == (3, "crossed")
    assert (model.range_weight, model.variance_weight) == (0, 0.5)
    assert model.scale_range[1] == pytest.approx(1.5)
    np.save(tmp_path / "one.npy", np.load(data)["x"][3])
    rows = succeeds("predict", run, data, tmp_path / "one.npy").splitlines()
    assert len(rows) == 10
    assert rows[4].replace("d.npz:x[3]", "one.npy") == rows[9]


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
def test_the_range_gets_no_weight_decay(name):
    method = Sanain(
        Settings(backbone="small", optimizer=name, weight_decay=1), (1, 8, 8), TWO_CLASSES, 8
    )
    before = {name: value.clone() for name, value in method.named_parameters()}
    for parameter in method.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizers.create(method, torch.device("cpu")).step()
    same = {name for name, value in method.named_parameters() if value.equal(before[name])}
    assert {name for name in same if before[name].any()} == {"model.raw_theta"}


def test_schedules():
    def factors(**options):
        return [optimizers.rate_factor(Settings(**options), step, 2) for step in range(0, 10, 2)]

    assert factors(schedule="step", decay_every=2, decay_factor=0.5) == [1, 1, 0.5, 0.5, 0.25]
    assert factors(schedule="step", decay_at=[1, 4], decay_factor=0.5) == [1, 0.5, 0.5, 0.5, 0.25]
    assert factors(epochs=5) == pytest.approx([1, 0.9045, 0.6545, 0.3455, 0.0955], abs=1e-4)
    assert factors(epochs=100)[:2] == pytest.approx([0.1, 0.3], abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--epochs 0", "--epochs must be"),
        ("--init-range 0.5", "--init-range must be"),
        ("--learning-rate nan", "--learning-rate must be"),
        ("--scaling crossed --copies 3", "multiple of 2"),
        ("--backbone shrec17", "does not take images"),
        ("--backbone nothing", "--backbone must be one of"),
        ("--size 5000", "limit of 1024"),
        ("--device cuda:99", "--device cuda:99"),
        ("--data nowhere", "nowhere: no such file"),
    ],
)
def test_bad_flags_leave_no_folder(tmp_path, flags, cause):
    data, run = write_npz(tmp_path / "d.npz"), tmp_path / "run"
    assert cause in fails("train", "--data", data, "--out", run, *flags.split())
    assert not run.exists()
