import json
import pickle
import shutil
import tracemalloc
import zipfile
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

from sanain_fast.data import scratch
from sanain_fast.data.dataset import Hints
from sanain_fast.data.io import arrays
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources import catalogue, digits, distortions, files
from sanain_fast.runs import migrations
from tests.cli.runs import fails, spots, write_folder
from tests.data.saving import (
    assert_same,
    everything,
    noise,
    read,
    save_dicom,
    save_nifti,
    save_series,
)

X, Y = spots(20)


def refusal(source, *flags):
    return fails("train", "--data", source, "--out", source.parent / "run", *flags)


@pytest.fixture
def clean(tmp_path):
    return write_folder(tmp_path / "clean", ("a", "b"))


def test_the_digits_are_split_before_they_are_transformed():
    splits = catalogue.read("digits").splits
    assert [np.bincount(split.labels).tolist() for split in splits.values()] == [
        [n] * 10 for n in (370, 30, 100)
    ]
    assert len({item.tobytes() for split in splits.values() for item in split.items}) == 5000
    train, some = splits["train"], np.arange(8)
    first = train.batch(some, (0, 1))[0]
    assert first.shape == (8, 1, 40, 40)
    assert not first.equal(train.batch(some, (0, 2))[0])
    torch.testing.assert_close(train.batch(some[5:], (0, 1))[0], first[5:])
    assert (
        splits["test"].batch(some)[0].equal(catalogue.read("digits").splits["test"].batch(some)[0])
    )


def test_affnist_style_keeps_all_ink_in_the_frame():
    x = digits.upright().batch(np.arange(0, 5000, 50))[0]
    draws = torch.rand(len(x), 16)
    draws[:, 4:6] = draws[:, 4:6].round()  # against the edges
    area = (0.8 + 0.4 * draws[:, 2:4]).prod(1)
    moved = distortions.affnist_style(x, draws)
    torch.testing.assert_close(moved.sum((1, 2, 3)), x.sum((1, 2, 3)) * area, rtol=0.04, atol=0)
    assert moved[draws[:, 4] == 0][..., :2].amax((1, 2, 3)).min() > 0


def test_the_split_is_seeded_and_stratified(tmp_path):
    np.savez(tmp_path / "d.npz", x=spots(113)[0], y=np.repeat([0, 1, 2], [100, 10, 3]))
    splits = read(tmp_path / "d.npz").splits.values()
    assert [np.bincount(split.labels).tolist() for split in splits] == [
        [81, 8, 1],
        [9, 1, 1],
        [10, 1, 1],
    ]
    assert len({name for split in splits for name in split.names}) == 113
    prints = [catalogue.fingerprint(read(tmp_path / "d.npz", seed)) for seed in (0, 0, 1)]
    assert prints[0] == prints[1] != prints[2]


def test_a_messy_folder_reads_as_a_clean_one(clean, tmp_path):
    messy = tmp_path / "мои данные"
    for index, file in enumerate(sorted(clean.glob("*/*.png"))):
        target = (
            messy / file.parent.name / "day 1" / f"{file.stem} 写真.{['PNG', 'Tif'][index % 2]}"
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        Image.open(file).convert(["L", "RGB", "RGBA"][index % 3]).save(target)
    for stray in (
        ".DS_Store",
        "a/._x.png",
        "a/Thumbs.db",
        "b/notes.txt",
        "__MACOSX/a/x.png",
        ".ipynb_checkpoints/x.png",
        "b/.ipynb_checkpoints/x.png",
    ):
        (messy / stray).parent.mkdir(parents=True, exist_ok=True)
        (messy / stray).write_text("stray")
    (messy / "a" / "loop").symlink_to(messy / "a")
    data = read(messy)
    assert_same(data, read(clean))
    assert data.classes == ("a", "b")
    assert data.notes[0].endswith(f": 1 .txt, such as {messy / 'b/notes.txt'}")


def test_mixed_sizes_and_one_colour_image(clean):
    Image.new("RGB", (400, 100), "red").save(clean / "a" / "wide.jpg")
    assert read(clean).preprocessing.shape == (3, 8, 8)
    assert catalogue.read(str(clean), size=12).preprocessing.shape == (3, 12, 12)


def test_float_images_share_one_scale(clean, tmp_path):
    expected = read(clean)
    for file in clean.glob("*/*.png"):
        Image.fromarray(np.asarray(Image.open(file), np.float32) * 8 - 1000).save(
            file.with_suffix(".tif")
        )
        file.unlink()
    torch.testing.assert_close(everything(read(clean))[0], everything(expected)[0])


def test_given_splits_are_kept(tmp_path):
    for name, accent, count in (("Train", "é", 10), ("validation", "e\u0301", 4), ("test", "é", 6)):
        write_folder(tmp_path / name, (accent, "z"), count)
    data = read(tmp_path)
    assert [len(split) for split in data.splits.values()] == [10, 4, 6]
    assert data.classes == ("z", "é")


@pytest.mark.parametrize(
    "names",
    [
        ("training_set/{}", "Dev/{}", "test_set/{}"),
        ("TrainData/{}", "val2017/{}", "Testing Images/{}"),
        ("seg_train/seg_train/{}", "seg_valid/seg_valid/{}", "seg_test/seg_test/{}"),
        ("{}/train", "{}/val", "{}/test"),
    ],
)
def test_splits_are_known_by_their_usual_names(tmp_path, names):
    for name, count in zip(names, (10, 4, 6), strict=True):
        write_folder(tmp_path, (name.format("a"), name.format("b")), count)
    data = read(tmp_path)
    assert data.classes == ("a", "b")
    assert [len(split) for split in data.splits.values()] == [10, 4, 6]


def test_a_class_may_sound_like_a_split(tmp_path):
    assert read(write_folder(tmp_path / "1", ("train", "bus"))).classes == ("bus", "train")
    root = write_folder(tmp_path / "2", ("test tube/day", "freight_train/day"))
    assert read(root).classes == ("freight_train", "test tube")


@pytest.mark.parametrize(
    "names", [("bus/day", "train/day"), ("bus", "train/day"), ("test_set", "training_set")]
)
def test_an_ambiguous_tree_gets_a_message(tmp_path, names):
    root = write_folder(tmp_path / "data", names)
    assert f"if they are classes, give --data folder-classes:{root}" in refusal(root)
    assert read(f"folder-classes:{root}").classes == tuple(name.split("/")[0] for name in names)


def test_identical_samples_in_two_splits_are_reported(tmp_path):
    for name, count in (("train", 10), ("val", 4), ("test", 6)):
        write_folder(tmp_path / name, ("a", "b"), count)
    assert read(tmp_path).warnings == ()
    Image.open(tmp_path / "train/b/03.png").save(tmp_path / "test/b/copy.tif")
    (warning,) = read(tmp_path).warnings
    assert warning.startswith("1 of 7 test samples are identical")
    assert warning.endswith("test/b/copy.tif is train/b/03.png")


def test_volumes_of_any_format_and_voxel_size_make_one_set(tmp_path):
    coarse = np.zeros((6, 8, 5), np.int16)
    coarse[1:3, 2:7, 1:4] = 500
    fine = coarse.repeat(2, 2)
    for label in "ab":
        save_series(tmp_path / label / "patient", coarse, (1, 1, 2))
        save_nifti(tmp_path / label / "coarse.nii", coarse[::-1], (-1, 1, 2))
        save_nifti(tmp_path / label / "fine.nii", fine)
        save_nifti(tmp_path / label / "finer.nii", fine.repeat(2, 0), (0.5, 1, 1))
        save_nifti(tmp_path / label / "cropped.nii", fine[:, :, 1:-1])
    data = read(tmp_path)
    assert (data.preprocessing.shape, data.preprocessing.voxel) == ((1, 6, 8, 10), 1)
    assert (
        migrations.preprocessing(json.loads(json.dumps(asdict(data.preprocessing))))
        == data.preprocessing
    )
    inputs = {path.stem: data.preprocessing(path)[0] for path in (tmp_path / "a").iterdir()}
    expected = torch.from_numpy(fine / data.preprocessing.statistics.spread[0]).float()
    for name in ("fine", "finer", "cropped"):
        torch.testing.assert_close(inputs[name], expected)
    assert inputs["patient"].equal(inputs["coarse"])
    assert (inputs["coarse"] > expected.max() / 2).equal(expected > 0)
    with pytest.raises(ValueError, match=r"metres\.nii: .*check the unit"):
        data.preprocessing(save_nifti(tmp_path / "metres.nii", fine, (1000,) * 3))

    for path in tmp_path.glob("*/*.nii"):
        path.unlink()
    slices = read(tmp_path, read_as="images")
    assert slices.preprocessing.shape == (1, 8, 6) and len(everything(slices)[0]) == 10


def test_views_of_one_study_are_not_a_volume(tmp_path):
    for index, x in enumerate(X):
        save_dicom(tmp_path / "ab"[index % 2] / "study" / f"{index}.dcm", x, InstanceNumber=index)
    assert everything(read(tmp_path))[0].shape == (20, 1, 8, 8)


def test_samples_of_two_kinds_are_named(clean):
    np.save(clean / "a" / "odd.npy", noise((8, 8, 4), "u1"))
    assert "odd.npy has 4 channels, but" in refusal(clean)
    np.save(clean / "a" / "odd.npy", noise((8, 8, 8), "u1"))
    assert "odd.npy is a volume" in refusal(clean)
    np.save(clean / "a" / "odd.npy", noise((70, 70, 65), "u1"))
    with pytest.raises(ValueError, match=r"odd\.npy: 65 channels are over the limit"):
        read(clean, read_as="images")


@pytest.mark.parametrize("kind", ["folder", "npz"])
def test_memory_is_flat_when_the_set_is_ten_times_larger(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(arrays, "IN_MEMORY_BYTES", 1000)
    peaks = []
    for count in (10, 100):
        x, y = noise((count, 256, 256), "u2"), np.arange(count) % 2
        if kind == "npz":
            np.savez(path := tmp_path / f"{count}.npz", x=x, y=y)
        else:
            for index in range(count):
                ((path := tmp_path / str(count)) / str(y[index])).mkdir(parents=True, exist_ok=True)
                np.save(path / str(y[index]) / f"{index}.npy", x[index])
        tracemalloc.start()
        try:
            data = catalogue.complete(catalogue.read(str(path), 256), "", 0)
            assert sum(len(x) for x, _ in data.splits["train"].batches(4)) > 0.5 * count
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] - peaks[0] < x.nbytes / 3


def test_a_folder_named_like_a_source_is_ambiguous(tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path / "digits").parent)
    assert "write ./digits or digits:" in fails("train", "--data", "digits")
    assert catalogue.canonical("./digits") == f"folder:{tmp_path / 'digits'}"
    assert catalogue.canonical("digits:") == "digits"


def test_large_sets_stream(clean, tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "d.npz", x=X, y=Y)
    expected = read(clean), read(tmp_path / "d.npz")
    monkeypatch.setattr(files, "KEPT_BYTES", 1000)
    monkeypatch.setattr(arrays, "IN_MEMORY_BYTES", 1000)
    streamed, mapped = read(clean), read(tmp_path / "d.npz")
    assert streamed.splits["train"].streams and not expected[0].splits["train"].streams
    assert isinstance(mapped.splits["train"].items, scratch.Scratch)
    for data in (mapped, expected[0]):  # as for workers that are not forked
        assert_same(pickle.loads(pickle.dumps(data)), data)
    assert_same(mapped, expected[1])
    torch.testing.assert_close(everything(streamed, workers=1), everything(expected[0]))
    streamed.splits["train"].items[0].write_text("changed since")
    with pytest.raises(ValueError, match=r"^\S+png: cannot read it as a picture.*kind$"):
        everything(streamed, workers=1)


def test_faults_of_a_folder(clean):
    (clean / "a" / "bad.png").write_bytes((clean / "a" / "00.png").read_bytes()[:70])
    assert "bad.png: cannot read" in refusal(clean)
    (clean / "a" / "bad.png").unlink()
    (clean / "c").mkdir()
    (clean / "c" / ".DS_Store").touch()
    assert f"{clean / 'c'}: the class has no images" in refusal(clean)
    shutil.rmtree(clean / "c")
    assert "no images in class folders" in refusal(clean / "b")
    shutil.rmtree(clean / "b")
    assert "needs two classes, but found only 'a'" in refusal(clean)
    assert "too few samples" in refusal(write_folder(clean.parent / "few", count=4))


@pytest.mark.parametrize(
    "form",
    [
        {"train_images": X, "train_labels": Y[:, None].astype(np.uint8)},
        {"X_train": X[:, None], "Y_train": np.eye(2)[Y]},
        {"images": X[..., None] / 255, "labels": Y * 1.0},
        {"x": np.asfortranarray(X.astype(">u2") * 257), "y": Y * 7 - 3},
        {"x": X.astype(np.int64), "y": np.array(["cat", "dög"])[Y]},
        {"x": X.astype(np.float32), "y": np.array([b"a", b"b"])[Y], "x_test": X},
    ],
)
def test_each_form_of_npz_reads_as_the_clean_one(tmp_path, form):
    np.savez(tmp_path / "clean.npz", x=X, y=Y)
    np.savez_compressed(tmp_path / "form.npz", **form)
    assert_same(read(tmp_path / "form.npz"), read(tmp_path / "clean.npz"))


def test_an_npz_uses_or_names_each_of_its_arrays(tmp_path):
    parts = {
        "xtrain": X,
        "ytrain": Y,
        "x_dev": X[:4],
        "y_dev": Y[:4],
        "TestX": X[:6],
        "TestY": Y[:6],
    }
    np.savez(tmp_path / "d.npz", **parts, x_holdout=X, ages=Y)
    data = read(tmp_path / "d.npz")
    assert [len(split) for split in data.splits.values()] == [20, 4, 6]
    assert "arrays not used: x_holdout, ages" in data.notes


def test_the_groups_of_an_npz_stay_whole(tmp_path):
    x, y = spots(60)
    np.savez(tmp_path / "d.npz", x=x, y=y, groups=np.arange(60) // 3)
    patients = [
        {int(name[1:]) // 3 for name in split.names}
        for split in read(tmp_path / "d.npz").splits.values()
    ]
    assert [len(each) for each in patients] == [16, 2, 2] and len(set.union(*patients)) == 20


def test_labels_that_are_not_utf8_stay_apart(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=np.char.encode(["möwe", "müwe"], "latin-1")[Y])
    assert read(tmp_path / "d.npz").classes == (r"m\xf6we", r"m\xfcwe")


@pytest.mark.parametrize(
    ("stored", "source", "shape"),
    [
        ((9, 8, 3), "npz", (3, 9, 8)),
        ((3, 9, 8), "npz", (3, 9, 8)),
        ((7, 8, 9), "npz", (1, 7, 8, 9)),
        ((2, 7, 8, 9), "npz", (2, 7, 8, 9)),
        ((16, 16, 6), "npz-images", (6, 16, 16)),
        ((16, 16, 6), "npz-volumes", (1, 16, 16, 6)),
        ((256, 64), "npz", (1, 128, 32)),
    ],
)
def test_medmnist_keys_and_the_layout_of_masks(tmp_path, stored, source, shape):
    x, y = np.ones((4, *stored), np.uint8), Y[:4, None]
    keys = {
        f"{split}_{kind}": array
        for split in catalogue.SPLITS
        for kind, array in (("images", x), ("labels", y))
    }
    np.savez(tmp_path / "d.npz", **keys)
    data = read(f"{source}:{tmp_path / 'd.npz'}")
    assert data.preprocessing.statistics.centre == (1,) * shape[0]
    assert everything(data)[0].equal(torch.zeros(12, *shape))


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"arr_0": X, "arr_1": Y}, "found no samples among the keys"),
        ({"x": X, "images": X, "y": Y}, "both hold the train samples"),
        ({"x": X.reshape(20, 64), "y": Y}, "x must be numbers of shape"),
        ({"x": X, "y": Y[1:]}, "but there are 20 samples"),
        ({"x": X, "y": np.ones((20, 3))}, "one class"),
        ({"x": X, "y": Y / 2}, "not whole numbers"),
        ({"x": X, "y": Y.astype(object)}, "holds object values"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": X, "y": Y * 0}, "needs two classes"),
        ({"x": np.ones((20, 16, 16, 6)), "y": Y}, "say which"),
        ({"x_test": X, "y_test": Y}, "no training split"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 1}, "class 2 has no samples in y"),
        ({"x": X, "y": Y, "x_test": X[..., None].repeat(2, -1), "y_test": Y}, "has 2 channels"),
        ({"x": X, "y": Y, "groups": Y}, "too few groups"),
        ({"x": X, "y": Y, "groups": Y, "xtest": X, "ytest": Y, "groups_test": Y}, "'0' is in both"),
    ],
)
def test_faults_of_an_npz(tmp_path, form, cause):
    np.savez(tmp_path / "d.npz", **form)
    message = refusal(tmp_path / "d.npz", "--task", "classify")
    assert "d.npz" in message and cause in message


@pytest.mark.parametrize(
    ("shape", "cause"), [((2, 600, 600, 600), "over the limit"), ((10**12, 8, 8), "cut short")]
)
def test_a_header_is_refused_before_allocating(tmp_path, shape, cause):
    np.savez(tmp_path / "d.npz", y=Y)
    with zipfile.ZipFile(tmp_path / "d.npz", "a") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    assert cause in refusal(tmp_path / "d.npz")
    (tmp_path / "d.npz").write_bytes((tmp_path / "d.npz").read_bytes()[:200])
    assert "d.npz: cannot read it as an .npz" in refusal(tmp_path / "d.npz")


def test_a_folder_is_listed_for_a_run_of_format_1_as_it_was_then(tmp_path):
    write_folder(tmp_path, ("test_set/a", "training_set/b"))
    np.save(tmp_path / "test_set/a/more.npy", X[0])
    data = catalogue.read(str(tmp_path), None, Preprocessing(1, (8, 8)), hints=Hints(plain=True))
    assert data.classes == ("test_set", "training_set") and len(data.splits["train"]) == 20
