"""--task objects: from masks to classes, from classes to objects, and what is told of those."""

import csv
import io
import json
import tracemalloc

import nibabel
import numpy as np
import pytest
import shapely
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops_table

import sanain_fast as sf
from sanain_fast.data.io import formats
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.scales import scale_of
from sanain_fast.data.masks import drawn, objects
from sanain_fast.data.masks.patches import one_hot
from sanain_fast.tasks import matching, measures, tiling, watershed
from sanain_fast.tasks.objects import Objects
from tests.cli.runs import call, succeeds, without_report
from tests.tasks.shapes import TINY, balls, save

SHAPES = [(61, 50), (26, 31, 29)]


def perfect_levels(numbers):
    classes = objects.classes(numbers.astype(np.int32), [1] * numbers.ndim)
    return watershed.levels(20 * one_hot(torch.from_numpy(classes)[None], 4)[0]).numpy()


def counts(true, said):
    return matching.matches(true, said, np.ones(true.shape, bool)).counts()


def test_what_counts_as_one_object():
    values = np.array([[7, 7, 0, 7, 0, 3, 9, 0, 4, 0, 5]])
    assert objects.numbered(values).tolist() == [[4, 4, 0, 4, 0, 1, 5, 0, 2, 0, 3]]  # 7 is broken
    shades = np.array([[1, 2, 0, 1, 0, 1, 1, 2]])
    assert objects.numbered(shades).tolist() == [[1, 2, 0, 3, 0, 4, 4, 5]]


def test_a_border_lies_only_between_objects():
    numbers = np.array([[0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0, 0, 0, 3]])
    assert objects.classes(numbers, [1, 1]).tolist() == [
        [0, *[1] * 4, *[2] * 4, *[1] * 4, 0, 0, 0, 3]
    ]
    assert (objects.classes(numbers, [0.5, 0.5]) == objects.BORDER).sum() == 10


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("block", [1000, 9])
def test_true_classes_give_the_true_objects_in_blocks_of_any_size(shape, block, monkeypatch):
    monkeypatch.setitem(watershed.BLOCK, len(shape), block)
    _, true = balls(0, shape, (5, 7))
    said, count = watershed.objects(perfect_levels(true), 4)
    assert count == true.max() > 4 * ndimage.label(true)[1]
    assert counts(true, said)[:5] == [count] * 5
    assert_array_equal(said > 0, true > 0)


def test_a_border_far_from_any_core_is_flooded_and_one_without_a_core_is_an_object(monkeypatch):
    monkeypatch.setitem(watershed.BLOCK, 2, 8)
    levels = np.zeros((5, 200), np.uint8)
    levels[0], levels[0, -10:], levels[2, :9], levels[4, :3] = 255, 1, 255, 1
    said, count = watershed.objects(levels, 4)
    assert count == 2 and (said[0] == 1).all() and (said[2, :9] == 2).all() and not said[4].any()


def test_finding_and_measuring_take_under_six_bytes_a_pixel(monkeypatch):
    monkeypatch.setitem(watershed.BLOCK, 2, 96)
    levels = np.tile(perfect_levels(balls(0, (125, 125), (20, 30))[1]), (8, 8))
    raster = Raster(levels[..., None], 2)
    tracemalloc.start()
    numbers, count = watershed.objects(levels, 4)
    measures.table(numbers, count, raster, scale_of(raster, None))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count > 100 and 4 < peak / levels.size < 6


@pytest.mark.full
def test_a_volume_of_touching_balls_is_counted(tmp_path):
    x, masks = map(np.stack, zip(*(balls(seed, (24,) * 3) for seed in range(12)), strict=True))
    np.savez(tmp_path / "d.npz", x=x, masks=masks)
    flags = "--epochs", 10, "--width", 0.5, "--device", "cpu"
    with without_report():
        succeeds("train", "--data", tmp_path / "d.npz", "--out", tmp_path / "run", *flags)
    volume, true = balls(99, (40, 48, 80), tries=600)  # two tiles long
    np.save(tmp_path / "a.npy", volume)
    succeeds("predict", tmp_path / "run", tmp_path / "a.npy", "--out", tmp_path / "o")
    wanted, found, matched, *_ = counts(true, np.load(tmp_path / "o/a.npy"))
    assert wanted > 50 and abs(found - wanted) <= 0.03 * wanted and matched >= 0.95 * wanted


def test_matches_by_hand():
    true = np.array([[1, 1, 1, 1, 2, 2, 2, 2, 0, 0, 3, 3, 0, 0, 0]])
    said = np.array([[5, 5, 5, 0, 1, 1, 2, 2, 0, 4, 0, 0, 0, 3, 3]])
    assert counts(true, said) == [3, 5, 2, 1, 1, 0, 0]  # the two halves of 2 are one match
    found = matching.matches(true, said, np.arange(15)[None] < 13)
    assert [each.tolist() for each in found.mistakes()] == [[3], [4]]
    kept = torch.ones(2, 16 + 7, dtype=torch.float64)
    kept[:, 16:] = torch.tensor([[3, 5, 2, 1, 1, 0, 0], [10, 9, 9, 9, 9, 9, 0]])
    scores = Objects(objects.NAMES).scores(kept, np.zeros(2))
    assert scores["f1"] == pytest.approx(22 / 27)
    assert scores["average_precision"] == pytest.approx((11 / 16 + 20 / 17 + 9 / 18) / 5)
    assert scores["count_error"] == pytest.approx(100 * (2 / 3 + 1 / 10) / 2)


def test_an_early_epoch_is_best_only_if_it_leads_by_more_than_chance():
    def best(early_f1, count):
        rows = [{"epoch": 5, "val_f1": early_f1}, {"epoch": 10, "val_f1": 0.95}]
        rows = [row | {"val_loss": 1, "val_objects": count} for row in rows]
        return min(rows, key=lambda row: Objects(objects.NAMES).rank(row, False))["epoch"]

    assert [best(0.96, 100), best(0.98, 100), best(0.96, 10_000)] == [10, 5, 5]


def test_a_patch_is_scored_by_the_objects_of_its_classes():
    _, true = balls(0, (40, 40), (5, 7))
    target = one_hot(torch.from_numpy(objects.classes(true.astype(np.int32), [1, 1]))[None], 4)
    merged = target.clone()
    merged[:, objects.INSIDE] += 2 * merged[:, objects.BORDER]
    task, count = Objects(objects.NAMES, {"least_size": 4}), int(true.max())
    kept = task.keep(20 * torch.cat([target, merged]), torch.cat([target, target]))
    assert kept[:, 16:19].tolist() == [[count] * 3, [count, ndimage.label(true)[1], 0]]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_table_is_scikit_images_in_the_files_units(shape, tmp_path, monkeypatch):
    monkeypatch.setitem(watershed.BLOCK, len(shape), 16)
    (image, numbers), sides = balls(1, shape), (2.0, 0.5, 0.25)[-len(shape) :]
    facts = {"unit": "micron", "spacing": 2, "axes": "ZYX"[-len(shape) :]}
    tifffile.imwrite(
        path := tmp_path / "a.tif", image, imagej=True, resolution=(4, 2), metadata=facts
    )
    raster = formats.read(path)
    found = measures.table(numbers, numbers.max(), raster, scale_of(raster, path))
    names = ("area", "axis_major_length", "axis_minor_length", "intensity_mean", "centroid")
    expected = regionprops_table(numbers, image, names, spacing=sides)
    own = ("area" if len(shape) == 2 else "volume", "major_axis", "minor_axis", "mean_intensity")
    for name, theirs in zip(own, names, strict=False):
        assert_allclose(found[name], expected[theirs], rtol=1e-6)
    for axis, name in enumerate("zyx"[-len(shape) :]):
        assert_allclose(found[name], expected[f"centroid-{axis}"] + sides[axis] / 2)
    assert set(found["unit"]) == {"um"}


def test_a_centre_is_in_the_patient_or_on_the_map_and_missing_values_are_left_out(tmp_path):
    values, affine = np.zeros((4, 5, 6), "f4"), np.diag([-2.0, 1, 3, 1])
    values[1, 2, 3:5], affine[:3, 3] = (7, np.nan), (10, 20, 30)
    nibabel.save(nibabel.Nifti1Image(values, affine), path := tmp_path / "a.nii")
    raster = formats.read(path)
    numbers = (raster.values[..., 0] != 0).astype(np.int32)
    text = measures.as_csv(measures.table(numbers, 1, raster, scale_of(raster, path))).decode()
    assert text.splitlines()[1] == "1,8,22,40.5,12,6.708203932,0,0,7,mm"

    save(path := tmp_path / "b.png", np.arange(36, dtype="u1").reshape(3, 4, 3))
    (tmp_path / "b.pgw").write_text("10 0 0 -10 500005 4000005")
    raster, numbers = formats.read(path), np.zeros((3, 4), np.int32)
    numbers[1, 2] = 1
    text = measures.as_csv(measures.table(numbers, 1, raster, scale_of(raster, path))).decode()
    assert text.splitlines()[1] == "1,500025,3999995,100,0,0,18,19,20,map"


def test_outlines_are_valid_and_cover_exactly_their_objects(tmp_path):
    holes = np.random.default_rng(0).random((48, 48)) < 0.1
    numbers = balls(2)[1] * ~holes
    (tmp_path / "a.geojson").write_bytes(text := measures.as_geojson(numbers))
    areas = shapely.get_parts(shapely.from_geojson(text))
    assert shapely.is_valid(areas).all()
    assert_array_equal(shapely.area(areas), np.bincount(numbers.ravel())[1:])
    back = drawn.mask(tmp_path / "a.geojson", Raster(numbers[..., None], 2), None).values[..., 0]
    assert counts(numbers, back) == [numbers.max()] * 7


def write_balls(root, encode=lambda numbers: numbers, count=10):
    for seed in range(count):
        image, numbers = balls(seed, (32, 32))
        save(root / f"images/{seed}.png", image)
        save(root / f"masks/{seed}.png", encode(numbers))
    return root


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    flags = "--epochs", 12, "--group", "C4", "--width", 0.5, "--device", "cpu"
    return root, succeeds("train", "--data", write_balls(root / "d"), "--out", root / "run", *flags)


def test_numbered_masks_train_a_model_that_tells_touching_objects_apart(trained):
    root, printed = trained
    metrics = json.loads((root / "run/metrics.json").read_text())
    assert "task: objects" in printed and "undefined" not in printed
    assert 0.9 <= metrics["test_f1"] == metrics["f1_by_iou"]["0.5"] <= 1
    assert json.loads(succeeds("eval", root / "run"))["test_f1"] == metrics["test_f1"]
    (row,) = csv.DictReader((root / "run/test-predictions.csv").open(encoding="utf-8-sig"))
    mask = np.load(root / "run/test-masks.npz")[row["sample"]]
    assert mask.max() == int(row["count"]) == metrics["found_objects"]
    other = json.loads(succeeds("eval", root / "run", "--split", "train"))
    assert 0 < other["f1_interval"][0] < other["train_f1"] <= other["f1_interval"][1] + 1e-9
    assert 'class="crop"' in (root / "run/report.html").read_text()


def test_predict_keeps_objects_whole_across_tiles(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(tiling.TILE, 2, 48)
    monkeypatch.setitem(tiling.OVERLAP, 2, 16)
    image, true = balls(99, (100, 90), tries=400)
    command = (
        "predict",
        trained[0] / "run",
        save(tmp_path / "in/a.png", image),
        "--out",
        tmp_path / "o",
    )
    (row,) = csv.DictReader(io.StringIO(succeeds(*command)))
    said, table = (
        np.array(Image.open(row["mask"])),
        np.genfromtxt(row["table"], delimiter=",", names=True),
    )
    wanted, found, matched, *_ = counts(true, said)
    assert wanted > 40 and matched >= 0.95 * max(wanted, found)
    assert (
        int(row["count"])
        == found
        == len(json.loads((tmp_path / "o/a.geojson").read_text())["features"])
    )
    assert_array_equal(table["area"], np.bincount(said.ravel())[1:])

    for each in sf.load(trained[0] / "run").predict([tmp_path / "in/a.png", image]):
        assert_array_equal(each.mask, said)
        assert each.count == found and each.geojson() == (tmp_path / "o/a.geojson").read_text()
        assert measures.as_csv(each.objects) == (tmp_path / "o/a.csv").read_bytes()

    (tmp_path / "o/a.png").unlink()
    assert "a.csv exists" in call(*command)[2] and not (tmp_path / "o/a.png").exists()


def test_none_and_very_many_objects_are_written(trained, tmp_path, monkeypatch):
    path = save(tmp_path / "in/a.png", balls(0)[0])
    monkeypatch.setattr(Objects, "found", lambda *_: (np.zeros((48, 48), np.int32), 0))
    assert succeeds("predict", trained[0] / "run", path, "--out", tmp_path / "none").endswith(
        ",0\n"
    )
    assert (tmp_path / "none/a.csv").read_text().count("\n") == 1
    many = np.arange(48 * 48, dtype=np.int32).reshape(48, 48) // 8
    monkeypatch.setattr(Objects, "found", lambda *_: (many, int(many.max())))
    monkeypatch.setattr(Objects, "mask_type", np.dtype(np.uint8))
    succeeds("predict", trained[0] / "run", path, "--out", tmp_path / "many")
    assert_array_equal(tifffile.imread(tmp_path / "many/a.tif"), many)


def test_the_flag_decides_between_objects_and_classes(tmp_path):
    def train(name, encode, *flags):
        data = write_balls(tmp_path / name, encode)
        with without_report():
            return call(
                "train", "--data", data, "--out", f"{data}-run", "--epochs", 1, *TINY, *flags
            )

    assert "test Dice" in train("a", lambda numbers: numbers, "--task", "segment")[1]
    stored = json.loads((tmp_path / "a-run/config.json").read_text())
    for key in ("separates", "outline_names"):  # which runs of 0.2.0 lack
        del stored["targets"]["legend"][key]
    (tmp_path / "a-run/config.json").write_text(json.dumps(stored))
    assert "test_dice" in succeeds("eval", tmp_path / "a-run")
    succeeds("predict", tmp_path / "a-run", tmp_path / "a/images/0.png", "--out", tmp_path / "o")
    assert np.array(Image.open(tmp_path / "o/0.png")).max() <= 1
    assert not (tmp_path / "o/0.csv").exists()

    def with_rims(numbers):
        rim = ndimage.minimum_filter(numbers, 3) != ndimage.maximum_filter(numbers, 3)
        return ((numbers > 0) * (1 + rim)).astype("u1")

    assert "are classes, since each" in train("b", with_rims, "--task", "objects")[2]
    assert "hold no object" in train("c", lambda numbers: 0 * numbers, "--task", "objects")[2]
