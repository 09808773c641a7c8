"""Segmentation through the commands, and its scores against their definitions."""

import csv
import json
import shutil

import nibabel
import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.data.masks.patches import one_hot
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.segment import Segment
from sanain_fast.training.augment import Augmentation
from tests.cli.runs import call, fails, succeeds, without_report
from tests.tasks.shapes import TINY, blocks, save, write_pairs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("segment")
    write_pairs(root / "data/train")
    write_pairs(root / "data/test", "images/<b>{}.png", "masks/<b>{}.png", range(6, 9))
    out = succeeds("train", "--data", root / "data", "--out", root / "run", "--epochs", 6, *TINY)
    assert "task: segment" in out and "test Dice" in out
    return root / "run"


def test_scores_are_means_over_samples_and_classes():
    task = Segment(("0", "a", "b"))
    true = torch.tensor([[[1, 1, 0, 255]], [[1, 2, 2, 2]]])
    said = torch.tensor([[[1, 0, 0, 2]], [[1, 1, 2, 2]]])
    logits, target = 3 * one_hot(said, 3), one_hot(true, 3)
    kept = task.keep(logits, target)
    details = task.details(kept, None)
    assert details["class_dice"] == pytest.approx({"a": 2 / 3, "b": 4 / 5})
    assert details["class_iou"] == pytest.approx({"a": 1 / 2, "b": 2 / 3})
    assert task.scores(kept, None)["dice"] == pytest.approx((2 / 3 + 4 / 5) / 2)
    chances = logits.softmax(1) * (true != 255)[:, None]
    soft = (2 * (chances * target).sum((0, 2, 3)) + 1) / ((chances + target).sum((0, 2, 3)) + 1)
    expected = F.cross_entropy(logits, true, ignore_index=255) + 1 - soft[1:].mean()
    assert_close(task.loss(logits, target), expected)
    assert task.scores(kept, None)["loss"] == pytest.approx(expected.item())


@pytest.mark.parametrize("shape", [(12, 16), (8, 10, 12)])
@pytest.mark.parametrize("fill", ["zeros", "reflect"])
def test_augmentation_moves_the_mask_with_the_image(shape, fill, monkeypatch):
    monkeypatch.setattr(Segment, "relighting", 0)
    target = one_hot(torch.randint(2, (6, *shape)), 2)
    settings = Settings(pose="any", augment=1, mirrors=True, fill=fill, max_shift=1, crop=0.8)
    augment = Augmentation(settings, (1, *shape), torch.device("cpu"))
    x, moved = augment(target[:, 1:], target, Segment(("0", "1")))
    assert_close(x, moved[:, 1:])
    assert x.shape[2:] != shape


def test_it_learns_and_reports(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test_dice"] > 0.9 and metrics["class_dice"] == {"255": metrics["test_dice"]}
    for data in ((), ("--data", run.parent / "data/test")):
        assert json.loads(succeeds("eval", run, *data))["test_dice"] == metrics["test_dice"]
    page = (run / "report.html").read_text("utf-8")
    assert "Worst cases" in page and "&lt;b&gt;" in page and "images/<b>" not in page
    assert "no invariance error" in fails("invariance", run)


def test_predict_writes_the_masks_that_eval_scores(run, tmp_path):
    images = run.parent / "data/test/images"
    rows = [
        *csv.DictReader(
            succeeds("predict", run, images, "--out", tmp_path, "--variance").splitlines()
        )
    ]
    dice = []
    for row, image in zip(rows, sorted(images.iterdir()), strict=True):
        said, true = (
            np.array(Image.open(f / image.name)) for f in (tmp_path, images.parent / "masks")
        )
        dice.append(2 * (said & true).sum() / (said.sum() + true.sum()))
        assert float(row["share_255"]) == pytest.approx((said == 255).mean(), rel=1e-4)
        variance = np.array(Image.open(row["variance"]))
        assert variance.shape == true.shape and 0 <= variance.min() < variance.max() <= 0.5
    assert np.mean(dice) == pytest.approx(
        json.loads((run / "metrics.json").read_text())["test_dice"]
    )


def test_predict_loses_no_file(run, tmp_path):
    image = blocks(0)[0]
    first, _, _ = (save(tmp_path / "in" / name, image) for name in ("a.jpg", "a.png", "b/a.png"))
    np.savez(tmp_path / "in/c.npz", x=np.stack([image] * 2))
    status, _, err = call("predict", run, first.parent, "--out", out := tmp_path / "out")
    names = sorted(path.relative_to(out).as_posix() for path in out.rglob("*.*"))
    assert names == ["a.png", "b/a.png", "c_x_0.npy", "c_x_1.npy"]
    assert status == 1 and "is already that of" in err
    assert "give --overwrite" in fails("predict", run, first, "--out", out)
    succeeds("predict", run, first, "--out", out, "--overwrite")
    assert "already an input" in fails("predict", run, out / "a.png", "--out", out, "--overwrite")
    assert "is inside" in fails("predict", run, out, "--out", out / "masks")
    assert "--out FOLDER" in fails("predict", run, first)


@pytest.mark.full
def test_the_export_takes_other_sizes(run, tmp_path):
    succeeds("export", run, "--out", tmp_path)
    x = torch.randn(3, 1, 24, 56)
    expected = sf.load(run)(x).detach()
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), expected, atol=1e-4, rtol=0)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(found), expected, atol=1e-4, rtol=0)
    for sides in [(25, 56), (24, 52)]:
        with pytest.raises(Exception, match="cannot be reshaped"):
            session.run(None, {"x": torch.randn(2, 1, *sides).numpy()})


def test_other_data_must_have_the_runs_values(run, tmp_path):
    write_pairs(tmp_path, encode=lambda mask: 9 * mask)
    assert "has the value 9, but the training masks" in fails("eval", run, "--data", tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--backbone", "small"), "cannot learn --task segment; unet can"),
        (("--task", "classify", "--backbone", "unet"), "cannot learn --task classify"),
        (("--task", "regress"), "the task needs numbers"),
        (("--margin", 2), "neither --fusion nor --margin"),
        (("--patch", 5000), "--patch 5000 is over the limit"),
    ],
)
def test_flags_that_do_not_fit(run, tmp_path, flags, message):
    assert message in fails("train", "--data", run.parent / "data/train", "--out", tmp_path, *flags)


@without_report()
def test_volumes_keep_their_geometry_under_sanain(tmp_path):
    affine = np.array([[0, -1, 0, 3], [1, 0, 0, 4], [0, 0, 2, 5], [0, 0, 0, 1]])
    for folder, at in (("imagesTr", 0), ("labelsTr", 1)):
        (tmp_path / "d" / folder).mkdir(parents=True)
        for seed in range(4):
            image = nibabel.Nifti1Image(blocks(seed, (11, 12, 6))[at], affine)
            nibabel.save(image, tmp_path / "d" / folder / f"{seed}.nii.gz")
    flags = ("--epochs", 2, "--method", "sanain", "--batch-size", 4, *TINY)
    succeeds("train", "--data", tmp_path / "d", "--out", tmp_path / "run", *flags)
    scan = shutil.copy(tmp_path / "d/imagesTr/0.nii.gz", tmp_path)
    succeeds("predict", tmp_path / "run", scan, "--out", tmp_path / "out", "--variance")
    mask, variance = (nibabel.load(tmp_path / f"out/0{end}.nii.gz") for end in ("", "_variance"))
    assert np.array_equal(mask.affine, affine) and np.array_equal(variance.affine, affine)
    assert (np.asarray(mask.dataobj) == blocks(0, (11, 12, 6))[1]).mean() > 0.97
