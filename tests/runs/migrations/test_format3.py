"""Run folders of format 3 give what they gave.

Both were trained on the cutouts of `format3.npz`, which also has what each gave for them. One tells
classes, is calibrated and standardises each sample. The other gives an area, and keeps the scale.
"""

import json
import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from tests.cli.runs import FIXTURES, succeeds, without_report
from tests.tasks.shapes import save

RUNS = ("format3_classes", "format3_numbers")


def write_table(folder, images):
    rows = ["path,label,area"]
    for index, image in enumerate(images):
        name = save(folder / f"{index}.png", image).name
        rows.append(f"{name},{'ab'[index % 2]},{(image > 100).sum()}")
    (folder / "cutouts.csv").write_text("\n".join(rows))
    return folder / "cutouts.csv"


@pytest.fixture(scope="module")
def given():
    with np.load(FIXTURES / "format3.npz") as stored:
        return dict(stored)


def images_of(given):
    return [given[f"image_{index}"] for index in range(len(given["format3_classes"]))]


@pytest.mark.parametrize("name", RUNS)
def test_it_gives_the_same_outputs(given, name):
    model = sf.load(FIXTURES / name)
    x = torch.stack([model.preprocess(image) for image in images_of(given)])
    assert_close(model(x), torch.from_numpy(given[name]), rtol=1e-3, atol=1e-3)


@without_report()
@pytest.mark.parametrize("name", RUNS)
def test_it_scores_the_same_test_split_and_resumes(given, name, tmp_path):
    table = write_table(tmp_path, images_of(given))
    config = shutil.copytree(FIXTURES / name, tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace("/data/cutouts.csv", table.as_posix()))
    found = json.loads(succeeds("eval", config.parent, "--device", "cpu"))
    old = json.loads((config.parent / "metrics.json").read_text())
    assert found["test_loss"] == pytest.approx(old["test_loss"], rel=1e-3)
    flags = "--resume", "--epochs", 4, "--device", "cpu"
    assert "resuming after epoch 3" in succeeds("train", "--out", config.parent, *flags)
