"""The manual's examples run, with small stand-ins for the data that they download."""

import csv
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sanain_fast import cli
from sanain_fast.ops.core import backends
from tests import manual
from tests.manual import follow

PAGES = [
    "README.md",
    *sorted(str(p.relative_to(manual.ROOT)) for p in manual.ROOT.glob("docs/**/*.md")),
]
GUIDES = ("interface", "groups", "layers", "dense")  # whose Python needs no files


def encoded(pixels, kind):
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def eurosat(path):
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        for name, colour in {"Forest": (30, 120, 40), "River": (40, 60, 160)}.items():
            for number in [*range(1, 11), 201, 202]:
                patch = encoded(colour + rng.integers(60, size=(16, 16, 3)), "JPEG")
                archive.writestr(f"EuroSAT_RGB/{name}/{name}_{number}.jpg", patch)


def nuclei(path):
    rng, grid = np.random.default_rng(0), np.indices((32, 32))
    with zipfile.ZipFile(path, "w") as archive:
        for name in range(12):
            discs = [((grid - rng.integers(4, 28, (2, 1, 1))) ** 2).sum(0) < 25 for _ in range(2)]
            grey = 150 * np.any(discs, 0) + rng.integers(40, size=(32, 32))
            opaque = np.dstack([grey, grey, grey, np.full_like(grey, 255)])
            archive.writestr(f"{name}/images/{name}.png", encoded(opaque, "PNG"))
            for number, disc in enumerate(discs):
                archive.writestr(f"{name}/masks/{number}.png", encoded(255 * disc, "PNG"))


DOWNLOADS = {"EuroSAT_RGB.zip": eurosat, "stage1_train.zip": nuclei}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("eurosat", "net_escnn", "net"):
        sys.modules.pop(name, None)


@pytest.fixture
def patches():
    follow("docs/tutorials/classify.md", "Get the data", downloads=DOWNLOADS)


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_classify():
    follow("docs/tutorials/classify.md", downloads=DOWNLOADS)
    assert json.loads(Path("runs/land/metrics.json").read_text())["test_error"] == 0
    assert "Worst mistakes" in Path("runs/land/report.html").read_text(encoding="utf-8")
    labels = {row["path"]: row["label"] for row in rows("predictions.csv")}
    assert labels == {"new/Forest_201.jpg": "Forest", "new/River_201.jpg": "River"}


def test_segment(capsys):
    follow("docs/tutorials/segment.md", downloads=DOWNLOADS)
    assert json.loads(Path("runs/nuclei/metrics.json").read_text())["test_dice"] > 0.7
    report = Path("runs/nuclei/report.html").read_text(encoding="utf-8")
    assert "Typical cases" in report
    printed = capsys.readouterr().out
    assert printed.count("pixels of nuclei") == 5
    assert "object,x,y,area,major_axis,minor_axis,mean_intensity_1" in printed
    assert json.loads(Path("runs/objects/metrics.json").read_text())["test_f1"] > 0.5
    for image in Path("new-images").iterdir():
        assert np.unique(Image.open(Path("predicted", image.name))).tolist() == [0, 255]


def test_network(patches, capsys):
    with backends.record() as calls:
        names = follow("docs/tutorials/network.md")
    assert calls["warp_copies", "native"] and calls["steerable_conv", "native"]
    assert capsys.readouterr().out.count("accuracy 100.0%") == 4
    names["model"].load_state_dict(torch.load("network.pt"))


def test_escnn(patches, capfd):
    follow("docs/tutorials/network.md", "Load the data")
    with backends.record() as calls:
        names = follow("docs/tutorials/escnn.md")
    assert calls["steerable_conv", "native"]
    assert "escnn" not in {row.route for row in names["model"].acceleration_report}
    assert capfd.readouterr().out.count("accuracy 100.0%") == 2  # the second without escnn


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in GUIDES)])
def test_the_python_of_a_guide_runs(page):
    code = "\n".join(code for language, _, code in manual.blocks(page) if language == "python")
    with backends.record() as calls:
        exec(code, {"__name__": "example"})
    assert "native" in {backend for _, backend in calls}


def test_every_command_in_the_manual_parses():
    shell = [code for page in PAGES for kind, _, code in manual.blocks(page) if kind == "sh"]
    lines = [words for code in shell for words in manual.commands(code)]
    ours = [words[1:] for words in lines if words[0] == "sanain-fast"]
    assert len(ours) > 20
    for arguments in ours:
        cli._parser().parse_args(arguments)
