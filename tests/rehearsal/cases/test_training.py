"""The command on a GPU."""

import json

import pytest

from tests.cli.runs import succeeds, without_report, write_npz

pytestmark = pytest.mark.gpu


def test_a_short_run_learns_from_replayed_steps(gpu, tmp_path):
    data, run = write_npz(tmp_path / "d.npz", 60), tmp_path / "run"
    flags = "--epochs", 3, "--batch-size", 8, "--width", 0.2, "--augment", 1, "--device", "cuda"
    with without_report(), gpu.watching() as seen:
        succeeds("train", "--data", data, "--out", run, *flags)
    assert seen.launches.count("graph") > 10
    assert json.loads((run / "metrics.json").read_text())["test_error"] == 0
