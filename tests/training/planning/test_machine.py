"""What a new run takes from its minutes."""

import csv
import json
import time

import pytest

from sanain_fast.training import pace
from sanain_fast.training.planning import machine
from sanain_fast.training.step import Step
from tests.cli.runs import (
    QUICK,
    succeeds,
    write_npz,
)


def history(folder):
    return list(csv.DictReader((folder / "history.csv").open()))


@pytest.mark.parametrize("more", [(), pytest.param(("--folds", 2), marks=pytest.mark.full)])
def test_a_run_ends_within_its_minutes_though_the_machine_slows(tmp_path, monkeypatch, more):
    now, step, start = [0.0], Step.__call__, time.monotonic()

    def slow_step(self, *batch):
        now[0] += 2 if now[0] < 40 else 3
        return step(self, *batch)

    monkeypatch.setattr(pace, "clock", lambda: start + now[0])
    monkeypatch.setattr(Step, "__call__", slow_step)
    monkeypatch.setattr(pace.Pace, "probes", lambda *args: 0)
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--minutes", 3, "--epochs", 4, *more, *QUICK)
    assert 0.8 * 180 < now[0] <= 181
    assert float(history(run)[-1]["learning_rate"]) < 1e-3
    assert json.loads((run / "config.json").read_text())["settings"]["width"] == 0.5


def test_more_time_buys_width_and_more_data_takes_it_back():
    widths = [machine.width_for(*args) for args in [(500, 30), (8_000, 30), (8_000, 300)]]
    assert widths == [0.5, 2, 0.75]
