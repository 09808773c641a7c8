"""A segmenter of format 2 keeps its reading of masks, its splits, its scores and its own masks.

Its masks are white-is-zero, which it inverts. Few have an object, and its images have gaps. A new
run would treat each of these otherwise. `format2_masks.npz` has the data, and what the run gave.
"""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile

from tests.cli.runs import FIXTURES, succeeds, without_report


def write_data(root, images, masks):
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for at, (image, mask) in enumerate(zip(images, masks, strict=True)):
        tifffile.imwrite(root / f"images/{at}.tif", image, extratags=[(42113, "s", 0, "0")])
        tifffile.imwrite(root / f"masks/{at}.tif", mask, photometric="miniswhite")


@pytest.fixture(scope="module")
def given():
    with np.load(FIXTURES / "format2_masks.npz") as stored:
        return dict(stored)


@pytest.fixture
def run(tmp_path, given):
    write_data(tmp_path / "data", given["images"], given["masks"])
    config = shutil.copytree(FIXTURES / "format2_masks", tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace("/data/blocks", (tmp_path / "data").as_posix()))
    return config.parent


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_it_gives_the_same_scores(run, given, split):
    found = json.loads(succeeds("eval", run, "--split", split, "--device", "cpu"))
    for key, value in json.loads(given[f"eval_{split}"].item()).items():
        assert found[key] == pytest.approx(value, rel=1e-3)


def test_it_writes_the_same_masks(run, given, tmp_path):
    succeeds("predict", run, tmp_path / "data/images", "--out", tmp_path / "out", "--device", "cpu")
    found = [tifffile.imread(tmp_path / f"out/{at}.tif") for at in range(len(given["images"]))]
    assert np.array_equal(found, given["predicted"])


@without_report()
def test_it_resumes_as_it_did(run, given):
    before = json.loads((run / "config.json").read_text())
    succeeds("train", "--resume", "--out", run, "--epochs", 4, "--device", "cpu")
    after = json.loads((run / "config.json").read_text())
    assert all(after[key] == before[key] for key in ("classes", "targets", "fingerprint"))
    *_, last = csv.DictReader((run / "history.csv").read_text().splitlines())
    for key, value in json.loads(given["resumed"].item()).items():
        assert float(last[key]) == pytest.approx(value, rel=1e-2)
