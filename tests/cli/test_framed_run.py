"""A run with `--frame`, from its files to its predictions."""

import csv
import io
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.scales import scale_of
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.nn.frame.locating import outline
from sanain_fast.runs import calibration, poses, run_folder
from tests.cli.runs import QUICK, fails, succeeds, write_npz
from tests.tasks.shapes import save


def ellipse(sides, x, y, length, width, degrees, hole=0.0):
    """Return a dark one on white. Its centre counts from the picture's corner."""
    down, right = np.indices(sides) + 0.5 - np.reshape((y, x), (2, 1, 1))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    radius = 2 * np.hypot((right * cos - down * sin) / length, (right * sin + down * cos) / width)
    return np.uint8(230 - 180 * ((radius < 1) & (radius >= hole)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It tells discs from rings, of any size and stretch, in files of mixed sizes."""
    root, rng = tmp_path_factory.mktemp("framed"), np.random.default_rng(0)
    for index in range(60):
        sides, length = rng.integers(36, 48, 2), rng.uniform(12, 26)
        shape = *rng.uniform(15, 21, 2), length, length / rng.uniform(1, 2), rng.uniform(0, 180)
        image = ellipse(sides, *shape, hole=0.6 * (index % 2))
        save(root / "data" / ("disc", "ring")[index % 2] / f"{index}.png", image)
    flags = "--frame", "affine", "--frame-side", 12, "--frame-head", "--frame-share", 1, "--mirrors"
    flags += "--pose", "any", "--width", 0.25, "--epochs", 6, "--size", 48, *QUICK
    succeeds("train", "--data", root / "data", "--out", root / "run", *flags)
    return root / "run"


def test_it_knows_objects_of_a_size_and_stretch_that_it_never_saw(run):
    shapes = [(20, 26, 38, 12, 70), (10, 36, 13, 11, 0)]
    images = [ellipse((48, 48), *shape, hole) for shape in shapes for hole in (0, 0.6)]
    assert [each.label for each in sf.load(run).predict(images)] == ["disc", "ring"] * 2


def test_the_report_shows_inputs_beside_their_frames(run):
    page = (run / "report.html").read_text()
    assert page.count('alt="frame"') == 6 and "Learned range" not in page


def test_it_is_exact_under_turns_and_mirrors_and_its_head_is_calibrated(run):
    model, x = sf.load(run), run_folder.read_config(run).split("test")[0].batch(np.arange(4))[0]
    assert_close(model(x.rot90(1, (2, 3)).flip(3)), model(x), rtol=1e-3, atol=1e-3)
    raw = run_folder.read_config(run).method().model.eval()
    raw.load_state_dict(model.state_dict())
    assert raw.frame.head.last.weight.any() and calibration.of(model)["scale"] != 1
    assert_close(model(x), calibration.applied(calibration.of(model), raw(x)))


def test_the_pose_is_given_in_the_pixels_of_each_file(run, tmp_path):
    """The first is padded, the second trimmed and the third shrunk."""
    cases = [
        ((31, 40), 22, 14, 24, 12, 30),
        ((90, 121), 90.5, 30, 30, 10, 120),
        ((200, 170), 80, 110, 150, 60, 75),
    ]
    for index, case in enumerate(cases):
        save(tmp_path / f"{index}.png", ellipse(*case))
    save(tmp_path / "empty.png", np.full((40, 40), 230, np.uint8))
    *rows, empty = csv.DictReader(io.StringIO(succeeds("predict", run, tmp_path, "--pose")))
    for row, (_, x, y, length, width, degrees) in zip(rows, cases, strict=True):
        assert [float(row[key]) for key in "xy"] == pytest.approx([x, y], abs=0.3)
        assert float(row["size"]) == pytest.approx(math.sqrt(length * width), rel=0.04)
        assert float(row["elongation"]) == pytest.approx(length / width, rel=0.05)
        assert float(row["angle"]) == pytest.approx(degrees, abs=1.5) and row["unit"] == "pixel"
    assert empty["x"] == empty["size"] == "" and empty["label"]
    (said,) = sf.load(run).predict(tmp_path / "0.png", pose=True)
    assert said.frame["size"] == pytest.approx(float(rows[0]["size"]))


def test_the_pose_follows_a_turn_between_those_of_the_group(run):
    model = sf.load(run)

    def pose(degrees):
        across = ellipse((48, 48), 24, 24, 30, 8, degrees)
        cross = np.minimum(across, ellipse((48, 48), 24, 24, 30, 8, degrees + 90))
        return float(model.predict(cross, pose=True)[0].pose.removesuffix("°"))

    assert (pose(20) - pose(5)) % 45 == pytest.approx(15, abs=3)


def test_a_volume_is_described_in_millimetres():
    z, y, x = np.indices((12, 30, 30)) * np.reshape((2, 1, 1), (3, 1, 1, 1))
    inside = ((z - 11) / 10) ** 2 + ((y - 12) / 5) ** 2 + ((x - 18) / 5) ** 2 < 1
    raster = Raster(np.float32(inside)[..., None], 3, spacing=(2.0, 1.0, 1.0))
    read = Preprocessing(1, (32, 32, 32), voxel=1.0, spacing=(1.0, 1.0, 1.0), margin=1)
    volume, placement = read.placed(raster)
    centre, covariance = (each[0].double().numpy() for each in outline(volume[None]))
    found = poses.described(centre, covariance, placement, scale_of(raster, None))
    assert [found[key] for key in "xyz"] == pytest.approx([18.5, 12.5, 12], abs=0.1)
    assert found["size"] == pytest.approx(2000 ** (1 / 3), rel=0.1) and found["unit"] == "mm"
    assert (found["elongation"], found["axis_z"]) == pytest.approx((2, 1), rel=0.1)


@pytest.mark.full
@pytest.mark.parametrize("form", ["torch", "onnx"])
def test_it_exports(run, tmp_path, form):
    succeeds("export", run, "--format", form, "--out", tmp_path)
    path = tmp_path / run_folder.EXPORTS[form]
    x = run_folder.read_config(run).split("test")[0].batch(np.arange(3))[0]
    if form == "torch":
        found = torch.export.load(path).module()(x)
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        found = torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    assert_close(found, sf.load(run)(x), rtol=1e-2, atol=1e-2)


def test_init_keeps_the_frame_of_a_run_that_followed_a_recipe(tmp_path, no_reports):
    flags = "--data", write_npz(tmp_path / "d.npz"), "--epochs", 1, *QUICK
    framed = "--recipe", "paper", "--width", 0.25, "--frame", "size", "--frame-side", 8
    succeeds("train", *flags, *framed, "--out", tmp_path / "first")
    succeeds("train", *flags, "--init", tmp_path / "first", "--out", tmp_path / "second")
    first, second = (sf.load(tmp_path / name).frame for name in ("first", "second"))
    assert (second.share, second.side, second.reach) == (0, 8, first.reach)


def test_a_number_is_not_learned_in_a_frame(tmp_path):
    flags = "--task", "regress", "--frame", "size", "--out", tmp_path / "run", *QUICK
    said = fails("train", "--data", write_npz(tmp_path / "d.npz"), *flags)
    assert "--frame size hides an object's place, size and angle" in said
