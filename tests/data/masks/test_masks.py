"""Every layout and every kind of mask gives the same classes, and a bad pair names both files."""

import json
import pickle

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from sanain_fast.data.dataset import Hints
from sanain_fast.data.masks.legend import UNLABELLED
from sanain_fast.data.sources import catalogue
from sanain_fast.tasks.segment import Segment
from tests.tasks.shapes import blocks, save, write_pairs

COLOURS = np.array([[0, 0, 0], [0, 200, 0], [250, 0, 0]], np.uint8)


def found(root, **hints):
    return catalogue.read(str(root), hints=Hints(targets=None, **hints))


def ready(root, **hints):
    return catalogue.complete(found(root, **hints), "", 0, Segment(()).strata)


def paletted(mask, colours=COLOURS[[0, 2, 1]]):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize(
    ("images", "masks", "splits"),
    [
        ("images/{}.png", "masks/{}.png", ["train"]),
        ("Images/a/{}.jpg", "labels/a/{}_mask.png", ["train"]),
        ("SPLIT/images/{}.png", "SPLIT/masks/{}.tif", ["test", "train"]),
        ("images/SPLIT/{}.png", "annotations/SPLIT/{}.png", ["test", "train"]),
        ("imagesSHORT/{}_0000.png", "labelsSHORT/{}.png", ["test", "train"]),
    ],
)
def test_layouts(tmp_path, images, masks, splits):
    for split, short, seeds in (("train", "Tr", range(3)), ("test", "Ts", range(3, 5))):
        names = (each.replace("SPLIT", split).replace("SHORT", short) for each in (images, masks))
        write_pairs(tmp_path, *names, seeds)
    data = found(tmp_path)
    assert (data.targets, sorted(data.splits), data.classes) == ("mask", splits, ("0", "255"))
    assert sum(map(len, data.splits.values())) == 5 and not data.warnings
    assert data.splits["train"].labels[0].tolist() == [231, 25]


@pytest.mark.parametrize(
    ("encode", "names", "written"),
    [
        (lambda mask: mask, ("0", "1", "2"), [0, 1, 2]),
        (lambda mask: mask.astype(np.uint16) * 1000, ("0", "1000", "2000"), [0, 1000, 2000]),
        (lambda mask: np.uint8([0, 128, 255])[mask], ("0", "128", "255"), [0, 128, 255]),
        (lambda mask: np.stack([mask] * 3, -1), ("0", "1", "2"), [0, 1, 2]),
        (COLOURS.__getitem__, ("0", "#00c800", "#fa0000"), [0, 1, 2]),
        (paletted, ("0", "1", "2"), [0, 1, 2]),
    ],
)
def test_kinds_of_mask(tmp_path, encode, names, written):
    data = ready(write_pairs(tmp_path, classes=3, encode=encode))
    split = data.splits["test"]
    scene, classes = split.whole(0)
    assert data.classes == names and split.legend.values().tolist() == written
    assert np.array_equal(classes, blocks(int(split.items[0].stem), scene.shape, 3)[1])
    if (palette := split.legend.palette()) is not None:
        stored = Image.open(split.masks[0]).convert("RGB")
        assert np.array_equal(palette[split.legend.values()[classes]], stored)


def test_palettes_that_disagree_are_read_by_colour(tmp_path):
    write_pairs(tmp_path, classes=3, encode=paletted)
    write_pairs(tmp_path, seeds=[0], classes=3, encode=lambda mask: paletted(mask, COLOURS))
    assert found(tmp_path).classes == ("0", "#00c800", "#fa0000")


def test_a_jpeg_mask_is_cut_at_half(tmp_path):
    exact = found(write_pairs(tmp_path / "a")).splits["train"].labels
    data = found(write_pairs(tmp_path / "b", masks="masks/{}.jpg"))
    assert np.array_equal(data.splits["train"].labels, exact) and "grey edges" in data.notes[1]


def test_255_beside_class_numbers_is_unlabelled(tmp_path):
    def encode(mask):
        return np.where(np.arange(mask.shape[1]) == 0, 255, mask).astype(np.uint8)

    data = ready(write_pairs(tmp_path, encode=encode))
    assert data.classes == ("0", "1")
    assert (data.splits["val"].whole(0)[1][:, 0] == UNLABELLED).all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, r"images/7\.png has no mask: there is no .*masks/7\.png"),
        (np.zeros((9, 8), np.uint8), r"images/7\.png: it is 17 x 19, .*masks/7\.png is 9 x 8"),
        (np.full((17, 19), 7, np.uint8), r"masks/7\.png, the mask of .*images/7\.png, .* value 7"),
        (np.arange(323, dtype=np.uint16).reshape(17, 19), r"images/7\.png: .*masks/7\.png has 323"),
    ],
)
def test_a_bad_mask_names_both_files(tmp_path, mask, message):
    write_pairs(tmp_path / "train")
    path = write_pairs(tmp_path / "test", seeds=[7]) / "masks/7.png"
    path.unlink() if mask is None else save(path, mask)
    with pytest.raises(ValueError, match=message):
        found(tmp_path)


def test_masks_of_two_conventions_are_refused(tmp_path):
    write_pairs(write_pairs(tmp_path), seeds=[2], encode=np.asarray)
    with pytest.raises(ValueError, match=r"0\.png marks its objects with 255, but .*2\.png with 1"):
        found(tmp_path)


def test_a_table_and_an_npz_give_masks(tmp_path):
    write_pairs(tmp_path)
    rows = "".join(f"images/{at}.png,masks/{at}.png,{at // 2}\n" for at in range(6))
    for column in ("mask", "label"):
        (tmp_path / "t.csv").write_text(f"path,{column},group\n{rows}")
        split = ready(tmp_path / "t.csv").splits["test"]
        assert len(split) == 2 and len({*split.groups}) == 1
        assert split.whole(1)[1].sum() == split.labels[1, 1] > 0
    x, y = map(np.stack, zip(*map(blocks, range(5)), strict=True))
    for key in ("y", "masks"):
        np.savez(tmp_path / "d.npz", x=x, **{key: y})
        split = ready(tmp_path / "d.npz").splits["val"]
        assert np.array_equal(split.whole(0)[1], split.items[0] > 100)


def test_patches_keep_their_masks_and_repeat(tmp_path):
    write_pairs(tmp_path)
    for folder, array in zip(("images", "masks"), blocks(9, (9, 30)), strict=True):
        save(tmp_path / folder / "thin.png", array * (255 if folder == "masks" else 1))
    data = catalogue.prepared(found(tmp_path, patch=12))
    split, indices = data.splits["train"], np.arange(28)
    x, target = split.batch(indices, (1,))
    assert x.shape == (28, 1, 12, 12) and (x[:, 0] > 1).equal(target[:, 1] > 0)
    assert target[6::7].sum((1, 2, 3)).tolist() == [9 * 12] * 4  # the padding has no class
    assert not x[:7].equal(x[7:14]) and not x.equal(split.batch(indices, (2,))[0])
    for other in (pickle.loads(pickle.dumps(split)), split.subset(np.arange(7))):
        assert all(map(torch.equal, other.batch(indices, (1,)), (x, target)))


def write_scans(root, affine, mask_affine):
    for seed in range(3):
        pair = zip(
            ("imagesTr", "labelsTr"), blocks(seed, (16, 16, 8)), (affine, mask_affine), strict=True
        )
        for folder, array, own in pair:
            (root / folder).mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, own), root / folder / f"{seed}.nii.gz")
    return root


def test_thick_slices_stay_thick_and_the_decathlon_names_its_classes(tmp_path):
    write_scans(tmp_path, *[np.diag([-1, 1, 8, 1])] * 2)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"0": "air", "1": "organ"}}))
    data = ready(tmp_path)
    assert (data.classes, data.defaults) == (("air", "organ"), {"pose": "learned"})
    scene, classes = data.splits["val"].whole(0)
    assert scene.input().shape == (1, 16, 16, 8) and classes.shape == (16, 16, 8)


def test_a_mask_that_lost_its_orientation_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"imagesTr/0\.nii\.gz: the header of .*labelsTr/0"):
        found(write_scans(tmp_path, np.diag([-1, -1, 1, 1]), np.eye(4)))


@pytest.mark.parametrize(
    ("image", "true", "second"),
    [("{}", "{}_mask", "{}"), ("{}", "{}_masks", "{}_seg"), ("{}_0000", "{}", "{}_0000")],
)
def test_an_image_with_two_masks_is_refused(tmp_path, image, true, second):
    write_pairs(tmp_path, f"images/{image}.png", f"masks/{true}.png")
    assert len(found(tmp_path).splits["train"]) == 6
    write_pairs(tmp_path, f"images/{image}.png", f"masks/{second}.png", seeds=[4])
    with pytest.raises(
        ValueError, match=r"images/4\S* has two masks, \S*masks/4\S* and \S*masks/4"
    ):
        found(tmp_path)


def test_numbered_files_are_channels_unless_each_has_a_mask(tmp_path):
    for channel in range(2):
        write_pairs(
            tmp_path / "frames", *(f"{k}/{{}}_000{channel}.png" for k in ("images", "masks"))
        )
        write_pairs(tmp_path / "cases", f"images/{{}}_000{channel}.png")
    for name, expected in (("frames", (12, 1)), ("cases", (6, 2))):
        data = found(tmp_path / name)
        assert (len(data.splits["train"]), data.preprocessing.channels) == expected
    (tmp_path / "cases/images/3_0001.png").unlink()
    with pytest.raises(ValueError, match=r"3_0000\.png lacks its channel 3_0001"):
        found(tmp_path / "cases")


def test_training_gets_a_slices_mask_where_its_header_puts_it(tmp_path):
    """The masks are stored flipped and transposed, with a header that says so."""
    flipped = np.array([[0, -2, 0, 30], [2, 0, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for seed in range(3):
        image, mask = (each[..., None] for each in blocks(seed))
        nibabel.save(
            nibabel.Nifti1Image(image, np.diag([2, 2, 2, 1])), tmp_path / f"images/{seed}.nii"
        )
        stored = mask[::-1].swapaxes(0, 1)
        nibabel.save(nibabel.Nifti1Image(stored, flipped), tmp_path / f"masks/{seed}.nii")
    x, target = ready(tmp_path).splits["train"].batch(np.arange(2))
    assert target[:, 1].sum() == 50 and (x[:, 0] > 1).equal(target[:, 1] > 0)
