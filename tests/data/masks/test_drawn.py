"""ImageJ's ROIs, GeoJSON and LabelMe's files as masks."""

import base64
import io
import json

import numpy as np
import pytest
import roifile
from numpy.testing import assert_array_equal
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi

from sanain_fast.data.dataset import Hints
from sanain_fast.data.io import formats
from sanain_fast.data.masks import drawn
from sanain_fast.data.sources import catalogue
from tests.cli.runs import succeeds, without_report
from tests.tasks.shapes import TINY, save

SIDES = (16, 24)
ROWS, COLUMNS = np.indices(SIDES) + 0.5
LARGE, SMALL = (2, 1, 12, 9), (12, 3, 16, 8)  # left, top, right and bottom. They touch.


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def inside(left, top, right, bottom):
    return (left < COLUMNS) & (right > COLUMNS) & (top < ROWS) & (bottom > ROWS)


def roi(kind, box, **more):
    return ImagejRoi(
        roitype=kind, **dict(zip(("left", "top", "right", "bottom"), box, strict=True)), **more
    )


def as_imagej(path, shapes):
    rois = [ImagejRoi.frompoints(ring(*box), name=str(box)) for _, box in shapes]
    roifile.roiwrite(path.with_name(f"{path.name}_RoiSet.zip"), rois)


def feature(name, *rings):
    properties = {"objectType": "annotation"} | ({"classification": {"name": name}} if name else {})
    return {"geometry": {"type": "Polygon", "coordinates": rings}, "properties": properties}


def as_geojson(path, shapes):
    features = [feature(name, ring(*box)) for name, box in shapes]
    path.with_suffix(".png.geojson").write_text(json.dumps({"features": features}))


def as_labelme(path, shapes):
    shapes = [{"label": name, "points": ring(*box)[:-1]} for name, box in shapes]
    content = {"shapes": shapes, "imageHeight": SIDES[0], "imageWidth": SIDES[1]}
    path.with_suffix(".json").write_text(json.dumps(content))


def written(root, write, shapes, images="images", masks="masks"):
    (root / masks).mkdir(parents=True, exist_ok=True)
    for seed in range(4):
        save(
            root / images / f"{seed}.png", np.random.default_rng(seed).integers(0, 99, SIDES, "u1")
        )
        write(root / masks / str(seed), shapes)
    return root


def read(root, separate=None):
    data = catalogue.read(str(root), hints=Hints(targets=None, separate=separate))
    return data, catalogue.prepared(data).splits["train"]


def filled(folder, name, content):
    image = formats.read(save(folder / "image.png", np.zeros(SIDES, "u1")))
    if name.endswith("json"):
        (folder / name).write_text(json.dumps(content))
    else:
        roifile.roiwrite(folder / name, content, mode="w")
    return drawn.mask(folder / name, image, None).values[..., 0]


@pytest.mark.parametrize("write", [as_imagej, as_geojson, as_labelme])
@pytest.mark.parametrize("folders", [("images", "masks"), (".", "."), ("train", "train")])
def test_outlines_of_one_class_are_objects(tmp_path, write, folders):
    data, split = read(written(tmp_path, write, [("cell", SMALL), ("cell", LARGE)], *folders))
    assert data.facts["legend"]["separates"] and len(split) == 4
    assert_array_equal(split.objects(0)[1], inside(*LARGE) + 2 * inside(*SMALL))


@pytest.mark.parametrize("write", [as_geojson, as_labelme])
def test_several_names_are_classes_and_the_smaller_outline_lies_on_top(tmp_path, write):
    core, unknown = (4, 3, 7, 6), (18, 10, 22, 14)
    shapes = [("core", core), ("tumour", LARGE), ("Ignore*", unknown), ("_background_", SMALL)]
    data, split = read(written(tmp_path, write, shapes))
    assert data.classes == ("background", "core", "tumour")
    expected = 2 * inside(*LARGE) - inside(*core) + 255 * inside(*unknown)
    assert_array_equal(split.whole(0)[1], expected)
    assert read(tmp_path, separate=True)[1].objects(0)[1].max() == 2


def test_a_run_keeps_its_outlines_names(tmp_path):
    data = written(tmp_path / "d", as_labelme, [("b", LARGE), ("a", SMALL)])
    with without_report():
        succeeds("train", "--data", data, "--out", tmp_path / "run", "--epochs", 1, *TINY)
    other = written(tmp_path / "e", as_geojson, [("b", LARGE)])
    assert json.loads(succeeds("eval", tmp_path / "run", "--data", other))["absent_classes"] == [
        "a"
    ]


def test_imagejs_shapes(tmp_path):
    assert_array_equal(filled(tmp_path, "a.roi", roi(ROI_TYPE.RECT, LARGE)), inside(*LARGE))
    oval = ((COLUMNS - 7) / 5) ** 2 + ((ROWS - 5) / 4) ** 2 < 1
    assert_array_equal(filled(tmp_path, "a.roi", roi(ROI_TYPE.OVAL, LARGE)), oval)
    path, hole = [], (4, 3, 7, 6)
    for box in (LARGE, hole):
        for at, point in enumerate(ring(*box)[:-1]):
            path += [min(at, 1), *point]
        path.append(4)
    joined = roi(ROI_TYPE.RECT, LARGE, multi_coordinates=np.float32(path), shape_roi_size=len(path))
    assert_array_equal(filled(tmp_path, "a.zip", [joined]), inside(*LARGE) & ~inside(*hole))
    with pytest.raises(ValueError, match=r"a\.roi: .*line, which encloses no area"):
        filled(tmp_path, "a.roi", roi(ROI_TYPE.LINE, LARGE))


def test_labelmes_shapes(tmp_path):
    Image.fromarray(np.eye(3, dtype=bool)).save(file := io.BytesIO(), "PNG")
    brushed = base64.b64encode(file.getvalue()).decode()
    shapes = [
        {"shape_type": "rectangle", "points": [[12, 9], [2, 1]], "group_id": 0},
        {"shape_type": "circle", "points": [[19, 5], [19, 8]], "group_id": 0},
        {"shape_type": "mask", "points": [[4, 11], [6, 13]], "mask": brushed},
    ]
    expected = (inside(*LARGE) | (np.hypot(COLUMNS - 19, ROWS - 5) < 3)).astype(int)
    expected[11:14, 4:7] = 2 * np.eye(3)
    content = {"shapes": [{"label": "a", **each} for each in shapes]}
    assert_array_equal(filled(tmp_path, "a.json", content), expected)


def test_geojson_lies_on_its_images_map_unless_it_is_qupaths(tmp_path):
    (tmp_path / "image.pgw").write_text("10 0 0 -10 500005 3999995")
    on_map = [[500_000 + 10 * x, 4_000_000 - 10 * y] for x, y in ring(*LARGE)]
    plain = {"type": "Polygon", "coordinates": [on_map]}
    assert_array_equal(filled(tmp_path, "a.geojson", plain), inside(*LARGE))
    assert_array_equal(filled(tmp_path, "a.geojson", [feature(None, ring(*LARGE))]), inside(*LARGE))
    with pytest.raises(ValueError, match="must be those of its map"):
        filled(tmp_path, "a.geojson", plain | {"coordinates": [ring(*LARGE)]})


@pytest.mark.parametrize(
    "content, cause",
    [
        ({"shapes": [], "imageHeight": 24, "imageWidth": 16}, "drawn on an image of 24 x 16"),
        ({"shapes": [{"label": "a"}]}, "a shape lacks its 'points'"),
        ({"images": []}, "neither GeoJSON nor"),
        ({"type": "Point", "coordinates": [1, 2]}, "point, which encloses no area"),
        ([feature(None, ring(30, 0, 40, 5))], "lie outside the image"),
        ([feature(None, ring(0.1, 0.1, 0.3, 0.3))], "cover no pixel"),
        ([feature(None, ring(*box)) for box in (LARGE, SMALL, (0, 0, 20, 12))], "encloses 2"),
    ],
)
def test_what_is_refused(tmp_path, content, cause):
    with pytest.raises(ValueError, match=rf"a\.json: .*{cause}"):
        filled(tmp_path, "a.json", content)


def test_json_beside_masks_that_are_pictures_is_not_read(tmp_path):
    written(tmp_path, lambda path, _: path.with_suffix(".json").write_text("{}"), [])
    for seed in range(4):
        save(tmp_path / f"masks/{seed}.png", inside(*LARGE))
    assert_array_equal(read(tmp_path)[1].whole(0)[1], inside(*LARGE))
