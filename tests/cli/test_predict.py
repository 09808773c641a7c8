import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import sanain_fast as sf
from sanain_fast.runs.tables import as_text
from tests.cli.runs import FIXTURES, QUICK, call, fails, succeeds, without_report, write_folder
from tests.tasks.shapes import TINY, blocks, save

CLASSES = ("=1+1", "köln, 東京")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run whose data is gone."""
    root = tmp_path_factory.mktemp("predict")
    data = write_folder(root / "data", CLASSES, 40)
    succeeds("train", "--data", data, "--out", root / "run", "--epochs", 8, *QUICK)
    own, stored = (
        json.loads(succeeds("eval", root / "run")),
        (root / "run/metrics.json").read_text(),
    )
    assert own["test_loss"] == pytest.approx(json.loads(stored)["test_loss"], rel=1e-4)
    shutil.rmtree(data)
    return root / "run"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_gives_the_loaded_models_answers(run, tmp_path):
    found = rows(
        succeeds("predict", run, write_folder(tmp_path, CLASSES, 6), "--raw", "--variance")
    )
    assert list(found[0]) == ["path", "label", "confidence", "variance"]
    assert [row["label"] for row in found] == [CLASSES[0]] * 3 + [CLASSES[1]] * 3
    model = sf.load(run)
    for row in found:
        x = model.preprocess(row["path"])[None]
        wide = model.scale_range[1] ** 0.5
        scale = torch.tensor([[[1, wide]], [[wide, 1]]])
        copies = model.backbone(
            torch.ops.sanain_fast.warp_copies(x, scale, model.fill)[:, 0]
        ).detach()
        confidence, variance = copies.mean(0).softmax(0).max(), copies.var(0, False).mean()
        assert float(row["confidence"]) == pytest.approx(confidence.item(), abs=1e-4)
        assert float(row["variance"]) == pytest.approx(variance.item(), rel=1e-2)


def test_names_stay_text_in_a_spreadsheet(run, tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path, CLASSES, 2))
    printed = succeeds("predict", run, *CLASSES)
    assert printed.startswith("path,label,confidence\n'=1+1/00.png,'=1+1,")
    assert rows(printed)[1]["label"] == CLASSES[1]
    succeeds("predict", run, *CLASSES, "--out", "table.csv")
    assert (tmp_path / "table.csv").read_bytes() == printed.encode("utf-8-sig")
    for name in ("=A1", "+1", "-x", "@sum", "\t=1", " =1", "007", "1-2", "1e5", "SEPT2", "TRUE"):
        assert as_text(name) == "'" + name
    for name in ("cat", "0", "42", "007.png", "3d", "a=b", "marker 1"):
        assert as_text(name) == name


def test_a_bad_file_is_named_and_the_rest_are_classified(run, tmp_path):
    write_folder(tmp_path, CLASSES, 2)
    (tmp_path / "a.png").write_bytes(b"")
    status, out, err = call("predict", run, tmp_path / "gone.png", tmp_path)
    assert (status, len(rows(out))) == (1, 2)
    assert "gone.png: No such file" in err.splitlines()[0]
    assert "a.png: the file is empty" in err.splitlines()[1]


def test_a_table_stands_for_its_files(run, tmp_path):
    files = sorted(write_folder(tmp_path / "new", CLASSES, 4).rglob("*.png"), reverse=True)
    lines = [f"{at};{file.relative_to(tmp_path)}" for at, file in enumerate(files)]
    (table := tmp_path / "t.csv").write_text("\n".join(["id;Path", *lines]), "utf-8")
    expected = succeeds("predict", run, *files)
    assert succeeds("predict", run, table) == expected

    table.write_text("\n".join(["id;scan", *lines, "9;gone.png"]), "utf-8")
    assert "no column is named 'path', only 'id', 'scan'" in fails("predict", run, table)
    config = shutil.copytree(run, tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace('"path_column": null', '"path_column": "scan"'))
    for command in ((run, table, "--path-column", "scan"), (config.parent, table)):
        status, out, err = call("predict", *command)
        assert (status, out) == (1, expected) and "t.csv: line 6: there is no file" in err


@without_report()
def test_the_masks_of_a_table_keep_its_subfolders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, masks = map(np.stack, zip(*(blocks(seed, (8, 8)) for seed in range(12)), strict=True))
    np.savez("d.npz", x=x, masks=masks)
    succeeds("train", "--data", "d.npz", "--out", "run", "--epochs", 1, *TINY, *QUICK)
    for patient in ("a", "b"):
        save(tmp_path / "scans" / patient / "scan.png", x[0])
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/t.csv").write_text(f"path\n../scans/a/scan.png\n{tmp_path}/scans/b/scan.png")
    found = rows(succeeds("predict", "run", "lists/t.csv", "--out", "masks"))
    assert [row["mask"] for row in found] == ["masks/a/scan.png", "masks/b/scan.png"]


def test_arrays_and_images_agree(run, tmp_path):
    file = write_folder(tmp_path, CLASSES, 2) / CLASSES[0] / "00.png"
    pixels = np.asarray(Image.open(file))
    np.save(tmp_path / "unit.npy", pixels[None] / 255)
    np.save(tmp_path / "wide.npy", pixels * 1.0)
    found = rows(succeeds("predict", run, file, tmp_path / "unit.npy", tmp_path / "wide.npy"))
    assert [row["confidence"] for row in found] == [found[0]["confidence"]] * 3
    stored = FIXTURES / "format1"  # has no statistics
    assert "wide.npy: float64 values" in fails("predict", stored, tmp_path / "wide.npy")


def test_eval_matches_classes_by_name(run, tmp_path):
    data = write_folder(tmp_path, CLASSES, 6)
    shutil.rmtree(data / CLASSES[0])
    found = json.loads(succeeds("eval", run, "--data", data))
    assert (found["samples"], found["test_error"], found["class_error"]) == (3, 0, {CLASSES[1]: 0})
    (data / CLASSES[1]).rename(data / CLASSES[0])
    assert json.loads(succeeds("eval", run, "--data", data))["test_error"] == 100
    (data / CLASSES[0]).rename(data / "new")
    assert "not trained on the class 'new'" in fails("eval", run, "--data", data)
    assert "data: no such file" in fails("eval", run)


ALONE = """
import sys, numpy, onnxruntime, torch
sys.modules["sanain_fast"] = None  # importing it would now fail
folder = sys.argv[1]
about = {"classes": ""}
program = torch.export.load(f"{folder}/model.pt2", extra_files=about).module()
session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
assert session.get_modelmeta().custom_metadata_map["classes"] == about["classes"]
x, expected = torch.load(f"{folder}/expected.pt")
for size in (1, 2, 7):
    for y in (program(x[:size]).detach(), session.run(["logits"], {"x": x[:size].numpy()})[0]):
        numpy.testing.assert_allclose(y, expected[:size], rtol=0, atol=1e-4)
print(about["classes"])
"""


def test_exports_run_without_the_package_at_any_batch_size(run, tmp_path):
    succeeds("export", run, "--out", tmp_path)
    x = torch.rand(7, 1, 8, 8)
    torch.save((x, sf.load(run)(x).detach()), tmp_path / "expected.pt")
    result = subprocess.run([sys.executable, "-c", ALONE, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == list(CLASSES)
