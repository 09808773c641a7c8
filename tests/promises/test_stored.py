"""The folders that a release wrote open, and give what they gave."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.cli.runs import succeeds, without_report
from tests.promises import stored
from tests.promises.record import RELEASES

FOLDERS = sorted(path.parent for path in RELEASES.glob("*/gave.npz"))
assert FOLDERS
CLOSE = {"rtol": 1e-3, "atol": 1e-3}
each_task = pytest.mark.parametrize("task", stored.TASKS)


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def gave(folder):
    with np.load(folder / "gave.npz") as arrays:
        return dict(arrays)


@each_task
def test_a_run_gives_the_same_outputs(folder, gave, task):
    found = stored.outputs(folder / task, folder / f"{task}.npz")
    assert_allclose(found, gave[f"{task} outputs"], **CLOSE)


@each_task
def test_a_run_predicts_the_same(folder, gave, task, tmp_path):
    found = stored.predicted(folder / task, folder / f"{task}.npz", tmp_path)
    if task in ("classify", "regress"):  # whose cells are all numbers
        assert_allclose(found.astype(float), gave[f"{task} predicted"].astype(float), **CLOSE)
    else:
        assert_array_equal(found, gave[f"{task} predicted"])


@without_report()
@each_task
def test_a_run_scores_the_same_test_split_and_resumes(folder, gave, task, tmp_path):
    run = stored.opened(folder, task, tmp_path)
    found = json.loads(succeeds("eval", run, *stored.ON_CPU))
    old = json.loads(gave[f"{task} scores"].item())
    scores = {key: value for key, value in old.items() if key.startswith("test_")}
    assert "test_loss" in scores and found["samples"] == old["samples"]
    assert {key: found[key] for key in scores} == pytest.approx(scores, rel=1e-3)
    flags = "--resume", "--epochs", 13, *stored.ON_CPU
    assert "resuming after epoch 12" in succeeds("train", "--out", run, *flags)


def test_a_saved_model_gives_the_same_outputs(folder, gave):
    assert_allclose(stored.saved_outputs(folder), gave["saved"], rtol=1e-3, atol=1e-7)
