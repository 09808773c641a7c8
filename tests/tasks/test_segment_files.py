"""A segmenter on samples of two files with gaps, and where it may write its masks."""

import csv
import json

import numpy as np
import pytest
import tifffile

import sanain_fast as sf
from sanain_fast.tasks import maps
from tests.cli.runs import contents, fails, succeeds, without_report
from tests.data.saving import noise
from tests.tasks.shapes import TINY, blocks

GAP = {"extratags": [(42113, "s", 0, "-9999")]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Only the second channel shows the objects. The first three columns have no data."""
    root = tmp_path_factory.mktemp("channels")
    for folder in ("imagesTr", "labelsTr"):
        (root / "data" / folder).mkdir(parents=True)
    for seed in range(6):
        image, mask = blocks(seed)
        for channel, values in enumerate((blocks(seed + 9)[0] % 40, image)):
            values = np.where(np.arange(16) < 3, -9999, values.astype(np.int16))
            tifffile.imwrite(root / f"data/imagesTr/c{seed}_000{channel}.tif", values, **GAP)
        tifffile.imwrite(root / f"data/labelsTr/c{seed}{'_mask' if seed else ''}.tif", mask)
    with without_report():
        succeeds("train", "--data", root / "data", "--out", root / "run", "--epochs", 6, *TINY)
    return root


def test_it_learns_from_the_second_channel_and_scores_only_data(root):
    found = json.loads(succeeds("eval", root / "run"))
    assert found["test_dice"] > 0.8 and found["scored_share"] == 13 / 16


def test_either_file_gives_the_whole_sample(root):
    paths = [root / f"data/imagesTr/c1_000{channel}.tif" for channel in range(2)]
    preprocess = sf.load(root / "run").preprocess
    both = np.stack([tifffile.imread(path) for path in paths], -1)
    expected = preprocess(np.where(both == -9999, np.nan, both).astype(np.float32))
    assert all(preprocess(path).equal(expected) for path in paths)


def test_predict_writes_one_mask_a_sample_and_keeps_no_data(root, tmp_path):
    table = succeeds("predict", root / "run", root / "data/imagesTr", "--out", tmp_path)
    rows = [*csv.DictReader(table.splitlines())]
    assert sorted(contents(tmp_path)) == [f"c{seed}.tif" for seed in range(6)] and len(rows) == 6
    with tifffile.TiffFile(tmp_path / "c0.tif") as file:
        mark, mask = int(file.pages[0].tags.valueof(42113)), file.asarray()
    assert (mask[:, :3] == mark).all() and {*mask[:, 3:].flat} == {0, 1} and mark > 1
    assert float(rows[0]["share_1"]) == pytest.approx(mask[:, 3:].mean(), rel=1e-4)


def test_a_missing_channel_is_named(root, tmp_path):
    tifffile.imwrite(path := tmp_path / "new_0000.tif", blocks(0)[0])
    assert "new_0001.tif is missing" in fails(
        "predict", root / "run", path, "--out", tmp_path / "o"
    )


def test_predict_leaves_the_training_masks_alone(root):
    images, labels = root / "data/imagesTr", root / "data/labelsTr"
    before, predict = contents(labels), ("predict", root / "run", "--out", labels)
    assert "give --overwrite" in fails(*predict, images / "c0_0000.tif")
    assert "a second mask" in fails(*predict, images / "c1_0001.tif", "--overwrite")
    assert contents(labels) == before


def test_overwrite_replaces_no_input_and_a_failure_replaces_nothing(root, tmp_path):
    (tmp_path / "in/in").mkdir(parents=True)
    for name in ("in/in/a.tif", "a.tif"):
        tifffile.imwrite(tmp_path / name, np.stack([blocks(0)[0]] * 2), planarconfig="separate")
    predict = ("predict", root / "run", "--out", tmp_path, "--overwrite")
    assert "among the inputs" in fails(*predict, tmp_path / "in")
    before = (tmp_path / "a.tif").read_bytes()
    tifffile.imwrite(tmp_path / "in/a.tif", blocks(0)[0])
    assert "channels" in fails(*predict, tmp_path / "in/a.tif")
    assert (tmp_path / "a.tif").read_bytes() == before


def test_a_file_that_comes_during_the_work_is_kept(root, tmp_path, monkeypatch):
    def classes(model, scene):
        (tmp_path / "c0.tif").write_bytes(b"mine")
        return np.zeros(scene.shape, np.uint8)

    monkeypatch.setattr(maps, "classes", classes)
    image = root / "data/imagesTr/c0_0000.tif"
    assert "give --overwrite" in fails("predict", root / "run", image, "--out", tmp_path)
    assert contents(tmp_path) == {"c0.tif": b"mine"}


def test_a_run_without_a_background_finds_its_splits_again(tmp_path):
    masks = np.full((30, 8, 8), 2, np.uint8)
    masks[:, 4:], masks[:12, :2] = 3, 1  # the first class is the rarest
    np.savez(tmp_path / "d.npz", x=60 * masks + noise(masks.shape, "u1") // 8, y=masks)
    with without_report():
        flags = "--epochs", 1, *TINY
        succeeds("train", "--data", tmp_path / "d.npz", "--out", tmp_path / "run", *flags)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    found = json.loads(succeeds("eval", tmp_path / "run", "--device", "cpu"))
    assert found["test_loss"] == pytest.approx(metrics["test_loss"])
