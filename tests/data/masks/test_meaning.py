"""A set's masks get one reading: classes, smoothed edges or objects, and what has no label."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter
from scipy import ndimage

from sanain_fast.data.dataset import Hints
from sanain_fast.data.masks.legend import UNLABELLED, Legend
from sanain_fast.data.masks.pieces import pieces
from sanain_fast.data.sources import catalogue
from tests.tasks.shapes import save

SEEDS = range(12)
GRID = np.indices((48, 48))


def disc(centre, radius):
    return (GRID[0] - centre[0]) ** 2 + (GRID[1] - centre[1]) ** 2 <= radius**2


def discs(seed, count=3, radius=5):
    """Return discs at random places, numbered from 1."""
    rng, numbers = np.random.default_rng(seed), np.zeros((48, 48), np.uint8)
    for number in range(1, count + 1):
        numbers[disc(rng.integers(radius, 48 - radius, 2), radius)] = number
    return numbers


def noisy(levels, seed):
    noise = np.random.default_rng(seed).normal(0, 6, levels.shape)
    return (30 + levels + noise).clip(0, 255).astype(np.uint8)


def write(root, masks, images=None, suffix=".tif", labels=None, **options):
    """By default, an image is equally bright wherever its mask is not 0."""
    for seed, mask in enumerate(masks):
        levels = 150 * (np.asarray(mask) != 0) if images is None else images[seed]
        save(root / f"images/{seed:02}.png", noisy(levels, seed))
        (root / "masks").mkdir(exist_ok=True)
        path = root / f"masks/{seed:02}{suffix}"
        if isinstance(mask, Image.Image):
            mask.save(path, **options)
        else:
            tifffile.imwrite(path, mask, **options)
    if labels:
        (root / "dataset.json").write_text(json.dumps({"labels": labels}))
    return root


def read(root, **hints):
    return catalogue.read(str(root), hints=Hints(targets=None, **hints))


def classes_of(data):
    """Return each pixel's class in every mask, as training and scoring get it."""
    split = catalogue.prepared(data).splits["train"]
    found = np.stack([split.whole(index)[1] for index in range(len(split))])
    counts = [[(mask == number).sum() for number in range(len(data.classes))] for mask in found]
    assert np.array_equal(split.labels, counts)
    return found


def kind(data):
    return data.facts["legend"]["kind"]


def no_data_tag(value):
    return {"extratags": [(42113, "s", 0, str(value))]}


@pytest.mark.parametrize("shape", [(40, 50), (1, 9), (12, 13, 14)])
def test_pieces_are_those_of_scipy(shape):
    values = np.random.default_rng(0).choice(3, shape, p=[0.6, 0.3, 0.1])
    expected = sum(ndimage.label(values == v)[0] * 3 + v * (values == v) for v in range(3))
    pairs = {*zip(pieces(values).flat, expected.flat, strict=True)}
    assert len(pairs) == len(np.unique(expected)) == pieces(values).max() + 1


def test_an_inverting_table_changes_no_value(tmp_path):
    masks = [(discs(seed) > 0) * np.uint8(255) for seed in SEEDS]
    data = read(write(tmp_path / "tiff", masks, photometric="miniswhite"))
    assert np.array_equal(classes_of(data), np.sign(masks))
    pictures = [Image.fromarray(mask) for mask in masks]
    for at, picture in enumerate(pictures):  # every second one is shown inverted
        picture.putpalette(np.arange(256, dtype=np.uint8)[:: (-1) ** at].repeat(3).tobytes())
    data = read(write(tmp_path / "png", pictures, masks, ".png"))
    assert data.classes == ("0", "255") and np.array_equal(classes_of(data), np.sign(masks))


def test_codes_with_a_colour_table_are_kept(tmp_path):
    codes, table = np.uint8([10, 40, 50, 80]), np.zeros((3, 256), np.uint16)
    table[:, codes] = 257 * np.array([(0, 99, 0), (250, 0, 0), (250, 0, 0), (0, 99, 200)]).T
    numbers = [discs(seed) for seed in SEEDS]
    data = read(write(tmp_path, codes[numbers], 50 * np.array(numbers), colormap=table))
    legend = data.splits["train"].legend
    assert data.classes == ("10", "40", "50", "80") and not legend.background
    assert np.array_equal(classes_of(data), numbers) and np.array_equal(legend.values(), codes)
    assert np.array_equal(legend.palette()[codes], table.T[codes] // 257)


def test_a_stray_pixel_has_no_label_and_255_stays_the_object(tmp_path):
    masks = np.array([(discs(seed) > 0) * np.uint8(255) for seed in SEEDS])
    masks[3, 0, 0] = 1
    data = read(write(tmp_path, masks))
    assert data.classes == ("0", "255") and "03.tif" in data.notes[2]
    assert np.array_equal(classes_of(data), np.where(masks == 1, UNLABELLED, masks // 255))


def test_another_programs_dataset_json_is_left_alone(tmp_path):
    masks = np.array([(discs(seed) > 0) * np.uint8(1) for seed in SEEDS])
    assert read(write(tmp_path, masks, labels=[["00.png", 0]])).classes == ("0", "1")


def test_classes_that_differ_only_in_texture_are_not_numbered_objects(tmp_path):
    masks = np.array([discs(seed, 5, 7) for seed in SEEDS])
    images = (masks > 0) * (120 + 60 * np.sin(GRID[1] * (0.6 + 0.35 * masks)))
    assert read(write(tmp_path, masks, images)).classes == tuple("012345")


@pytest.mark.parametrize(
    "slips", [np.s_[:, 0, 0], np.s_[3, :4, :4], np.s_[:4, :9, :9], np.s_[:, :4, :4]]
)
def test_255_beside_a_few_slips_is_refused_with_both_readings(tmp_path, slips):
    masks = np.array([(discs(seed) > 0) * np.uint8(255) for seed in SEEDS])
    masks[slips] = 1
    with pytest.raises(ValueError, match=r"255 may mark pixels without a label.* or be a class"):
        read(write(tmp_path, masks))
    assert read(tmp_path, unlabelled_value=1).classes == ("0", "255")
    assert read(tmp_path, unlabelled_value=255).classes == ("0", "1")


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([0, 50, 255], 3),
        ([0, 30, 60, 255], 4),
        ([0, 1, 2, 255], 3),
        ([0, 7, 15, 255], 3),
        ([10, 20, 30, 255], 3),
        ([0, 1, 2, -1], 3),
        ([0, 1, 2, 65535], 3),
    ],
)
def test_a_last_value_is_a_class_unless_it_stands_apart(tmp_path, values, classes):
    numbers = np.array([discs(seed, len(values) - 1) for seed in SEEDS])
    data = read(write(tmp_path, np.int32(values)[numbers], 50 * numbers))
    assert data.classes == tuple(map(str, values[:classes]))
    assert np.array_equal(classes_of(data), np.where(numbers < classes, numbers, UNLABELLED))


def enlarged(mask):
    return mask.resize((96, 96), Image.Resampling.NEAREST)


@pytest.mark.parametrize(
    ("smooth", "suffix", "options"),
    [
        (
            lambda mask: enlarged(mask).transform((96, 96), 0, (1, 0, 1, 0, 1, 1)).reduce(2),
            ".png",
            {},
        ),
        (
            lambda mask: mask.resize((61, 61)).resize((48, 48), Image.Resampling.BILINEAR),
            ".png",
            {},
        ),
        (lambda mask: mask.filter(ImageFilter.GaussianBlur(1.5)), ".png", {}),
        (lambda mask: mask, ".jpg", {"quality": 50}),
        (lambda mask: mask, ".jpg", {"quality": 95}),
        (lambda mask: ndimage.shift(np.float32(mask) / 255, 0.3), ".tif", {}),
        (lambda mask: ndimage.shift(np.float32(mask), 0.3, order=1), ".tif", {}),
    ],
)
def test_smoothed_edges_are_cut_at_half(tmp_path, smooth, suffix, options):
    truth = np.array([discs(seed, radius=7) > 0 for seed in SEEDS])
    masks = [smooth(Image.fromarray(mask * np.uint8(255))) for mask in truth]
    data = read(write(tmp_path, masks, 150 * truth, suffix, **options))
    top = 1 if np.max(masks[0]) < 2 else 255
    assert (kind(data), data.classes) == ("smoothed", ("0", str(top)))
    assert (classes_of(data) == (np.array(masks) >= top / 2)).mean() > 0.999


def test_one_smoothed_mask_among_many_is_cut_too(tmp_path):
    masks = [Image.fromarray((discs(seed) > 0) * np.uint8(255)) for seed in range(70)]
    masks[2] = masks[2].filter(ImageFilter.BoxBlur(1))
    data = read(write(tmp_path, masks, suffix=".png"))
    assert np.array_equal(classes_of(data), np.array(masks) > 127)
    save(tmp_path / "masks/05.png", np.sign(discs(5)))
    with pytest.raises(ValueError, match=r"objects with 255, but .*05\.png with 1"):
        read(tmp_path)


def test_evenly_spaced_greys_are_classes_in_every_mask(tmp_path):
    greys, rng = np.linspace(0, 255, 15).round().astype(np.uint8), np.random.default_rng(0)
    numbers = rng.integers(15, size=(12, 8, 8)).repeat(6, 1).repeat(6, 2)
    numbers[::2, :32] = 14  # mostly white, like a smoothed mask
    data = read(write(tmp_path, greys[numbers], 10 * numbers))
    assert len(data.classes) == 15 and np.array_equal(classes_of(data), numbers)


def test_several_smoothed_classes_are_refused(tmp_path):
    masks = [Image.fromarray(np.uint8([0, 128, 255])[discs(seed, 2, 9)]) for seed in SEEDS]
    with pytest.raises(ValueError, match=r"smoothed.* nearest neighbour"):
        read(write(tmp_path, [m.filter(ImageFilter.BoxBlur(1)) for m in masks], suffix=".png"))


def shaded(seed):
    """Return lone discs of the value 1, and some whose neighbours have 2 and 3."""
    rng, mask = np.random.default_rng(seed), np.zeros((48, 48), np.uint8)
    for row in (6, 18, 30, 42):
        start = rng.integers(5, 12)
        for number in range(rng.choice([1, 1, 2, 3])):
            mask[disc((row, start + 7 * number), 4)] = number + 1
        mask[disc((row, 41), 4)] = 1
    return mask


def chained(seed):
    """Return rows of touching discs, in which the values 1 to 3 take turns."""
    mask = np.zeros((48, 48), np.uint8)
    for at in range(15):
        mask[disc((8 + 15 * (at // 5), 5 + seed % 5 + 7 * (at % 5)), 4)] = (at + seed) % 3 + 1
    return mask


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: discs(seed, 8, 4),
        lambda seed: discs(seed, 1 + seed % 3),
        lambda seed: ndimage.label(discs(seed, 2 + seed, 2))[0],  # in reading order
        lambda seed: np.where(discs(seed, 6), discs(seed, 6) + np.int32(1000 * seed), 0),
        lambda seed: (GRID[0] // 3 * 16 + GRID[1] // 3 + 1) * (GRID % 3 > 0).all(0),
        shaded,
        chained,
    ],
)
def test_numbered_objects_train_as_one_class(tmp_path, draw):
    masks = np.array([draw(seed) for seed in SEEDS], np.uint16)
    data = read(write(tmp_path, masks))
    assert (kind(data), data.classes) == ("objects", ("background", "object"))
    assert np.array_equal(classes_of(data), masks > 0) and "number objects" in data.notes[1]


def organs(seed):
    """Return nine equal discs that keep their places, but for a shift of the whole body."""
    shift = np.random.default_rng(seed).integers(-4, 5, 2)
    return sum((at + 1) * disc(12 * (np.array(divmod(at, 3)) + 1) + shift, 4) for at in range(9))


def rimmed(seed):
    objects = discs(seed, 5) > 0
    return objects * 2 - ndimage.binary_erosion(objects)


def fields(seed):
    return np.random.default_rng(seed).integers(40, size=(8, 8)).repeat(6, 0).repeat(6, 1)


@pytest.mark.parametrize(
    ("draw", "brightness"),
    [
        (organs, None),
        (lambda seed: discs(seed, 6), 30),
        (lambda seed: np.maximum(discs(seed, 1, 9), 2 * discs(seed + 50, 1, 3)), None),
        (lambda seed: (discs(seed, 9, 3) + 2) // 3, None),  # three kinds of cell
        (rimmed, None),
        (shaded, 60),
        (chained, 60),
        (lambda seed: fields(seed) % 4, 50),
        (fields, None),
    ],
)
def test_true_classes_are_not_taken_for_objects(tmp_path, draw, brightness):
    masks = np.array([draw(seed) for seed in SEEDS], np.uint8)
    data = read(write(tmp_path, masks, brightness and brightness * masks))
    assert kind(data) == "classes" and np.array_equal(classes_of(data), masks)


def test_a_mosaic_of_like_pieces_is_refused(tmp_path):
    with pytest.raises(ValueError, match="may be classes or may number the objects"):
        read(write(tmp_path, [np.uint8(fields(seed) % 4) for seed in SEEDS]))


def test_two_like_pieces_are_refused_until_their_names_settle_it(tmp_path):
    masks = [discs(seed, 2) for seed in SEEDS]
    with pytest.raises(ValueError, match="may be classes or may number the objects"):
        read(write(tmp_path / "a", masks))
    named = write(tmp_path / "a", masks, labels={"background": 0, "cat": 1, "dog": 2})
    assert read(named).classes == ("background", "cat", "dog")
    assert kind(read(write(tmp_path / "b", masks, suffix="_masks.tif"))) == "objects"


@pytest.mark.parametrize(("dtype", "mark"), [(np.int16, -7), (np.uint8, 2), (np.float32, np.nan)])
def test_no_data_is_no_class(tmp_path, dtype, mark):
    truth = np.sign([discs(seed) for seed in SEEDS])
    masks = np.where(GRID[1] < 12, mark, truth).astype(dtype)
    data = read(write(tmp_path, masks, **no_data_tag(mark)))
    assert data.classes == ("0", "1") and "(no data): 25% of the pixels" in data.notes[2]
    assert np.array_equal(classes_of(data), np.where(GRID[1] < 12, UNLABELLED, truth))


@pytest.mark.parametrize("draw", [lambda seed: np.sign(discs(seed)), lambda seed: discs(seed, 8)])
def test_a_zero_that_is_called_no_data_stays_the_only_background(tmp_path, draw):
    masks = np.array([draw(seed) for seed in SEEDS])
    assert np.array_equal(classes_of(read(write(tmp_path, masks, **no_data_tag(0)))), masks > 0)


def test_a_dataset_json_names_what_to_ignore_and_the_background(tmp_path):
    numbers = np.array([discs(seed) for seed in SEEDS])
    labels = {"cell": 1, "background": 2, "ignore": 3}
    data = read(write(tmp_path, np.uint8([2, 1, 1, 3])[numbers], labels=labels))
    assert data.classes == ("background", "cell") and data.splits["train"].legend.background
    assert np.array_equal(classes_of(data), np.uint8([0, 1, 1, UNLABELLED])[numbers])


def test_scribbles_on_0_are_refused_until_0_is_explained(tmp_path):
    objects = np.array([discs(seed, 3, 8) > 0 for seed in SEEDS])
    inside, outside = (ndimage.binary_erosion(x, np.ones((1, 3, 3))) for x in (objects, ~objects))
    masks = ((GRID[0] % 20 == 10) * (outside + 2 * inside)).astype(np.uint8)
    with pytest.raises(ValueError, match=r"If they are scribbles .* --unlabelled-value 0"):
        read(write(tmp_path, masks, 150 * objects))
    data = read(tmp_path, unlabelled_value=0)
    assert data.classes == ("1", "2") and not data.splits["train"].legend.background
    assert np.array_equal(classes_of(data), np.uint8([UNLABELLED, 0, 1])[masks])
    # The same strokes are classes, such as veins and arteries, if the images show them.
    assert read(write(tmp_path, masks, 60 * masks)).classes == ("0", "1", "2")


def test_a_trained_legend_reads_smoothed_copies_of_its_masks(tmp_path):
    masks = [Image.fromarray((discs(seed) > 0) * np.uint8(255)) for seed in SEEDS]
    own = read(write(tmp_path / "own", masks, suffix=".png"))
    other = write(tmp_path / "other", masks, suffix=".jpg")
    hints = Hints(targets="mask", legend=Legend(**own.facts["legend"]))
    found = catalogue.read(str(other), preprocessing=own.preprocessing, hints=hints)
    assert np.array_equal(found.splits["train"].labels, own.splits["train"].labels)
