"""The one reader behind train, eval, predict and preprocess."""

import csv
import json
import os
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image

import sanain_fast as sf
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources.unlabelled import Inputs
from tests.cli.runs import QUICK, call, spots, succeeds
from tests.data.saving import noise, save_dicom, save_nifti, save_series

X, Y = spots(40)
FLAGS = ("--label-column", "Diagnosis", "--group-column", "Patient", "--no-data", -9999)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on 8 bits in 16, from a table."""
    root = tmp_path_factory.mktemp("commands")
    lines = ["Path;Diagnosis;Patient"]
    for index, (x, y) in enumerate(zip(X, Y, strict=True)):
        tifffile.imwrite(root / f"{index}.tif", x.astype(np.uint16))
        lines.append(f"{index}.tif;{'ab'[y]};{index // 4}")
    (root / "t.csv").write_text("\n".join(lines))
    model = ("--method", "backbone", "--backbone", "net-k", "--learning-rate", 0.02, "--epochs", 3)
    succeeds("train", "--data", root / "t.csv", *FLAGS, *model, *QUICK, "--out", root / "run")
    return root / "run"


def predicted(*arguments):
    status, out, err = call("predict", *arguments, "--raw")
    return status, list(csv.DictReader(out.splitlines())), err.splitlines()


def test_the_same_pixels_in_every_form_give_the_same_prediction(run, tmp_path):
    x = X[0]
    for suffix in ("png", "bmp", "pgm", "gif", "webp"):
        Image.fromarray(x).save(tmp_path / f"a.{suffix}", lossless=True)
    Image.fromarray(x).convert("RGBA").save(tmp_path / "rgba.png")
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(np.dstack([x] * 3).astype("u2")))
    for dtype in ("u1", "u2", "i2", "i4", "f4", "f8"):
        tifffile.imwrite(tmp_path / f"{dtype}.tif", x.astype(dtype), compression="lzw")
        fits.writeto(tmp_path / f"{dtype}.fits", x.astype(dtype))
        save_nifti(tmp_path / f"{dtype}.nii.gz", x.astype(dtype))
        np.save(tmp_path / f"{dtype}.npy", x.astype(dtype))
    tifffile.imwrite(tmp_path / "white.tif", 255 - x, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "planar.tif", [x] * 3, photometric="rgb", planarconfig="separate")
    save_dicom(tmp_path / "a.dcm", x)
    save_dicom(tmp_path / "IM1", 2 * x.astype("i2") + 10, RescaleSlope=0.5, RescaleIntercept=-5)
    model, files = sf.load(run), list(tmp_path.iterdir())
    expected = model.preprocess(x)
    assert [path.name for path in files if not model.preprocess(path).equal(expected)] == []

    np.savez(tmp_path / "a.npz", x=x[None])
    status, rows, remarks = predicted(run, tmp_path)
    assert (status, len(rows), remarks) == (0, len(files) + 1, [])
    confidence = f"{model(expected[None]).softmax(1).max():.4f}"
    assert {(row["label"], row["confidence"]) for row in rows} == {("a", confidence)}


def test_the_same_volume_in_every_form_gives_the_same_input(tmp_path):
    x = noise((6, 7, 8), "u2")
    save_series(tmp_path / "series", x)
    save_nifti(tmp_path / "a.nii", x)
    fits.writeto(tmp_path / "a.fits", x)
    np.save(tmp_path / "a.npy", x)
    tifffile.imwrite(tmp_path / "a.tif", x, imagej=True, metadata={"axes": "ZYX"})
    read = Preprocessing(1, (8, 8, 8))
    found = [each for _, each in Inputs([tmp_path], read, pytest.fail)]
    assert len(found) == 5 and all(each.equal(read(x)) for each in found)


def test_eval_rebuilds_the_splits_and_takes_other_columns(run):
    stored = json.loads((run / "metrics.json").read_text())
    own = json.loads(succeeds("eval", run))
    assert own["samples"] == 4 and own["test_loss"] == pytest.approx(stored["test_loss"], rel=1e-4)
    (table := run.parent / "other.csv").write_text("file,diagnosis\n0.tif,a\n1.tif,b\n2.tif,b\n")
    other = json.loads(succeeds("eval", run, "--data", table, "--path-column", "file"))
    assert other["class_error"] == {"a": 0, "b": 50}


def test_eval_and_predict_name_both_scales_and_count_gaps(run, tmp_path):
    x = X[:2] / 255
    x[0, 0, :3] = np.nan, -9999, -3.4e38
    np.savez(tmp_path / "d.npz", x=x, y=["a", "b"])
    for arguments in (("predict", run), ("eval", run, "--data")):
        status, _, err = call(*arguments, tmp_path / "d.npz")
        assert status == 0 and "values left out: 3" in err
        warning = err.splitlines()[-1]
        assert warning.startswith("sanain-fast: warning: 2 of 2 samples are far")
        assert f"to {np.nanmax(x[0]):g}, where training had 0 to 249" in warning


def test_predict_counts_what_it_skips_and_passes_an_unreadable_folder(run, tmp_path, monkeypatch):
    for name in ("locked", "open"):
        (tmp_path / name).mkdir()
        shutil.copy(run.parent / "0.tif", tmp_path / name)
    for name in ("a.heic", "b.HEIC", "c.avif"):
        (tmp_path / name).write_text("photo")
    listdir = os.listdir

    def guarded(path):  # permissions do not bind root
        if path == tmp_path / "locked":
            raise PermissionError(13, "Permission denied", str(path))
        return listdir(path)

    monkeypatch.setattr(os, "listdir", guarded)
    status, rows, (error, warning) = predicted(run, tmp_path)
    assert (status, [row["path"] for row in rows]) == (1, [str(tmp_path / "open" / "0.tif")])
    assert error.endswith("locked: Permission denied") and "2 .heic, 1 .avif" in warning


@pytest.mark.parametrize(
    ("shape", "channels", "in_npy", "in_npz"),
    [
        ((3, 16, 16), 1, 3, 3),
        ((3, 16, 16), 3, 1, 3),
        ((16, 16, 3), 1, 1, 1),
        ((16, 16, 3), 3, 1, 1),
        ((1, 16, 16), 1, 1, 1),
        ((5, 16, 16, 3), 3, 5, 5),
        ((16, 16, 5), 1, 0, 0),
    ],
)
def test_the_runs_channels_say_how_many_samples_an_array_holds(
    tmp_path, shape, channels, in_npy, in_npz
):
    np.save(tmp_path / "a.npy", noise(shape, "u1"))
    np.savez(tmp_path / "a.npz", x=noise(shape, "u1"))
    for name, count in (("a.npy", in_npy), ("a.npz", in_npz)):
        faults = []
        found = list(Inputs([tmp_path / name], Preprocessing(channels, (16, 16)), faults.append))
        assert len(found) == count
        assert ["has 5 channels" in str(fault) for fault in faults] == [True] * (count == 0)
